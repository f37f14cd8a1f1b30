//go:build simulation

package simulation

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/master"
)

const (
	ms = time.Millisecond
	// latency is that of a sound network, one way.
	latency = 100 * time.Microsecond
	// patience is the virtual time for which a test waits for what must happen.
	patience = 2 * time.Minute
	// stuckAfter is the real time after which a run counts as stuck.
	stuckAfter = 5 * time.Minute
)

// layout describes a cluster. Whatever it does not tune has the users' defaults.
type layout struct {
	// Each caller is a client without a segment.
	masterCount, holderCount, callerCount int
	segmentSize                           int64
	tuneMaster                            func(*master.Config)
	tuneClient                            func(*node, *client.Config)
	// work runs in each process of a holder or a caller, and returns once p.life has ended.
	work func(p *process, c *client.Client)
	seed uint64
	// limits lowers how many "peers" a client keeps connected, the "fan-out" of its calls, the slices from which a get
	// has a "head start", and how many "links" a holder keeps.
	limits map[string]int
	// oneMachine gives all nodes one boot id, as containers have.
	oneMachine bool
	// inTurn leaves it to the test to start the nodes.
	inTurn bool
}

// cluster is the nodes of one run. The test's goroutine is a process too, on the node home.
type cluster struct {
	layout
	*testutil.Network
	t                         *testing.T
	masters, holders, callers []*node
	home                      *node
	observer                  *observer

	began   time.Time
	dir     string
	folders int
	hosts   int
	lives   int
	running sync.WaitGroup
	over    context.Context

	mu       sync.Mutex
	story    []string
	problems []string
	labels   []unsafe.Pointer
}

// simulate starts a cluster, waits until it is whole, and runs test. If that fails, it prints the
// cluster's story: the faults and all logs. Throughout, the observer checks the masters' states
// and poisons freed space.
func simulate(t *testing.T, l layout, test func(*testing.T, *cluster)) *cluster {
	dir, err := os.MkdirTemp("/dev/shm", "mooncake-simulation-")
	must(t, err)
	defer os.RemoveAll(dir)
	c := &cluster{layout: l, dir: dir}
	defer time.AfterFunc(stuckAfter, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		panic(t.Name() + " is stuck: a goroutine spins, or waits for a lock that is not from package sys")
	}).Stop()
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		c.t, c.Network, c.began, c.observer = t, network, time.Now(), newObserver(c)
		var end context.CancelFunc
		c.over, end = context.WithCancel(context.Background())
		t.Cleanup(func() {
			end()
			c.close()
		})
		c.start()
		test(t, c)
	})
	for _, key := range c.labels {
		processes.Delete(key)
	}
	return c
}

func (c *cluster) start() {
	c.Impair(testutil.Impairment{On: from(nil, nil), Delay: latency})
	c.home = c.newNode("home", nil)
	c.home.newProcess().enter()
	for i := range c.masterCount {
		c.masters = append(c.masters, c.newNode(fmt.Sprint("master", i), (*process).runMaster))
		c.masters[i].replaceDisk()
	}
	for i := range c.holderCount {
		c.holders = append(c.holders, c.newNode(fmt.Sprint("holder", i), func(p *process) { p.runClient(c.segmentSize) }))
	}
	for i := range c.callerCount {
		c.callers = append(c.callers, c.newNode(fmt.Sprint("caller", i), func(p *process) { p.runClient(0) }))
	}
	if c.inTurn {
		return
	}
	for _, n := range c.nodes() {
		n.start()
	}
	c.awaitWhole()
}

func (c *cluster) newNode(name string, main func(*process)) *node {
	c.hosts++
	n := &node{cluster: c, name: name, ip: fmt.Sprint("127.0.1.", c.hosts), main: main}
	n.Host = c.Host(n.ip)
	n.startClock(time.Duration(c.hosts)*time.Hour, 1)
	n.newProcess().dead.Store(true)
	return n
}

func (c *cluster) newFolder() string {
	c.folders++
	return filepath.Join(c.dir, fmt.Sprint(c.folders))
}

func (c *cluster) nodes() []*node { return slices.Concat(c.masters, c.holders, c.callers) }

// addresses lists the masters.
func (c *cluster) addresses() (all []string) {
	for _, m := range c.masters {
		all = append(all, m.address())
	}
	return all
}

// leader returns nil during an election.
func (c *cluster) leader() *node {
	for _, m := range c.masters {
		if m.current.leads.Load() && !m.current.dead.Load() {
			return m
		}
	}
	return nil
}

// followers lists the masters other than leader().
func (c *cluster) followers() []*node {
	return slices.DeleteFunc(slices.Clone(c.masters), func(m *node) bool { return m == c.leader() })
}

// open returns a client on the node home, for the test's own calls.
func (c *cluster) open(tune ...func(*client.Config)) *client.Client {
	config := c.home.current.clientConfig()
	config.Engine.Host = c.home.ip + ":0"
	for _, change := range tune {
		change(&config)
	}
	opened, err := client.Open(c.t.Context(), config)
	must(c.t, err)
	c.t.Cleanup(func() { _ = opened.Close() })
	return opened
}

// await returns how long it took for done to report true.
func (c *cluster) await(what string, done func() bool) time.Duration {
	c.t.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(50 * ms) {
		if time.Since(start) > patience {
			c.t.Fatalf("waited %v in vain until %s", patience, what)
		}
	}
	return time.Since(start)
}

func (c *cluster) awaitWhole() {
	c.t.Helper()
	for _, m := range c.masters {
		c.await(m.name+" is ready", m.ready)
	}
	for _, n := range slices.Concat(c.holders, c.callers) {
		c.await(n.name+" has joined", func() bool { return n.current.client.Load() != nil })
	}
}

func (n *node) ready() bool {
	status, _ := n.get("/ready")
	return status == 200
}

func (c *cluster) close() {
	if c.t.Failed() || len(c.problems) > 0 {
		c.report(nil)
	}
	for _, n := range c.nodes() {
		n.kill()
	}
	c.running.Wait()
}

// report fails the test with the problems so far and some more, and prints the story.
func (c *cluster) report(more []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Log("\n" + strings.Join(c.story, "\n"))
	problems := slices.Concat(c.problems, more)
	for _, problem := range problems[:min(len(problems), 5)] {
		c.t.Error(problem)
	}
	c.story, c.problems = nil, nil
}

// now is the true time since the start.
func (c *cluster) now() sys.Time { return sys.Time(time.Since(c.began)) }

func (c *cluster) locked(step func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	step()
}

// note adds a line to the story.
func (c *cluster) note(format string, args ...any) {
	line := fmt.Sprintf("%.3f ", c.now().Sub(0).Seconds()) + fmt.Sprintf(format, args...)
	c.locked(func() { c.story = append(c.story, line) })
}

// logged reports whether a node has logged a line with text.
func (c *cluster) logged(n *node, text string) (found bool) {
	c.locked(func() {
		found = slices.ContainsFunc(c.story, func(line string) bool {
			return strings.Contains(line, " "+n.name+": ") && strings.Contains(line, text)
		})
	})
	return found
}

// problem fails the test, from any goroutine.
func (c *cluster) problem(format string, args ...any) {
	c.note("PROBLEM: "+format, args...)
	c.locked(func() { c.problems = append(c.problems, fmt.Sprintf(format, args...)) })
}

func (c *cluster) check(err error) {
	if err != nil {
		c.problem("%v", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
