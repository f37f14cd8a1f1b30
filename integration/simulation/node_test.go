//go:build simulation

package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/master"
)

const (
	mainPort = ":50051"
	httpPort = ":9003"
	// drainTimeout is how long a holder that is told to stop moves its values away.
	drainTimeout = 3 * time.Second
)

// node is a host with one process at a time. Only the test's goroutine starts and ends those.
type node struct {
	*testutil.Host
	cluster  *cluster
	name, ip string
	main     func(*process)

	current   *process
	nextDisk  disk
	boots     int
	hasFolder atomic.Bool
	clock     *atomic.Pointer[clock] // a new one for each boot
	diskFault atomic.Pointer[diskFault]
}

// address is that of the master or the holder on this node, and so the name of the holder's segment.
func (n *node) address() string { return n.ip + mainPort }

func (n *node) newProcess() *process {
	n.cluster.lives++
	p := &process{node: n, number: n.cluster.lives, bootID: fmt.Sprint(n.name, "-", n.boots), disk: n.nextDisk, clock: n.clock,
		ended: make(chan struct{})}
	p.life, p.end = context.WithCancel(context.Background())
	n.current = p
	return p
}

func (n *node) start() {
	earlier := n.current
	p := n.newProcess()
	n.cluster.running.Go(func() {
		defer close(p.ended)
		if n.hasFolder.Load() {
			<-earlier.ended // It has the tier's folder or the segment's file locked.
		}
		p.enter()
		n.main(p)
	})
}

// stop is SIGTERM. It does not wait.
func (n *node) stop() { n.current.end() }

// kill is SIGKILL.
func (n *node) kill() { n.crash(100) }

// cutPower ends the process without a word to its peers, and loses writes that were not synced.
// The host is silent until restore is called.
func (n *node) cutPower(percentKept int) (restore func()) {
	restore = n.isolate()
	n.crash(percentKept)
	n.boots++
	n.startClock(time.Second, n.clock.Load().rate)
	return restore
}

func (n *node) startClock(at time.Duration, rate float64) {
	n.clock = new(atomic.Pointer[clock])
	n.clock.Store(&clock{sys.Time(at), time.Now(), rate})
}

func (n *node) crash(percentKept int) {
	synctest.Wait()
	p := n.current
	if p.dead.Swap(true) {
		return
	}
	n.CloseAll()
	if p.disk.log != nil {
		var err error
		n.nextDisk, err = p.disk.copyTo(n.cluster.newFolder(), percentKept, rand.New(rand.NewPCG(n.cluster.seed, uint64(p.number))))
		n.cluster.check(err)
	}
	n.cluster.observer.died(p)
	p.pauses.Store(nil)
	p.thaw()
	p.end()
}

// replaceDisk gives a master's next process an empty data folder.
func (n *node) replaceDisk() {
	var err error
	n.nextDisk, err = newDisk(n.cluster.newFolder())
	n.cluster.check(err)
}

// freeze is SIGSTOP, except that a thread runs on until it reads the clock, takes a lock or uses the network.
func (n *node) freeze() (thaw func()) {
	thawed := make(chan struct{})
	n.current.thawed.Store(&thawed)
	n.SetFrozen(true)
	return n.current.thaw
}

func (p *process) thaw() {
	if thawed := p.thawed.Swap(nil); thawed != nil {
		p.SetFrozen(false)
		close(*thawed)
	}
}

// slowDisk makes each write to a master's log take delay. With 0 the writes hang.
func (n *node) slowDisk(delay time.Duration) (heal func()) {
	fault := &diskFault{delay, make(chan struct{})}
	n.diskFault.Store(fault)
	return func() {
		n.diskFault.Store(nil)
		close(fault.healed)
	}
}

func (n *node) setClockRate(rate float64) {
	n.clock.Store(&clock{n.clock.Load().now(), time.Now(), rate})
}

func (n *node) isolate() (heal func()) {
	return n.cluster.Impair(testutil.Impairment{On: between(n, nil), Cut: true})
}

// from matches the way from a to b. A nil node stands for all.
func from(a, b *node) func(from, to *testutil.Host) bool {
	return func(from, to *testutil.Host) bool { return (a == nil || a.Host == from) && (b == nil || b.Host == to) }
}

// between matches both ways.
func between(a, b *node) func(from, to *testutil.Host) bool {
	there := from(a, b)
	return func(x, y *testutil.Host) bool { return there(x, y) || there(y, x) }
}

// get asks a master's HTTP port, from its own host. The status is 0 if it does not answer within 5 s.
func (n *node) get(path string) (status int, body string) {
	web := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}}
	response, err := web.Get("http://" + n.ip + httpPort + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (p *process) runMaster() {
	config := master.DefaultConfig()
	config.Address, config.HTTPAddress, config.DataDir, config.Logger = p.address(), p.ip+httpPort, p.disk.dir, p.logger()
	if len(p.cluster.masters) > 1 {
		config.Peers = p.cluster.addresses()
	}
	if p.cluster.tuneMaster != nil {
		p.cluster.tuneMaster(&config)
	}
	m, err := master.Start(config)
	if err == nil {
		select {
		case <-p.life.Done():
		case <-m.Failed():
		}
		err = m.Close()
	}
	if err != nil && !p.dead.Load() {
		p.cluster.problem("%s has failed: %v", p.name, err)
	}
}

func (p *process) clientConfig() client.Config {
	return client.Config{Masters: p.cluster.addresses(), Engine: engine.Config{Host: p.address()}, Logger: p.logger()}
}

// runClient joins, does the cluster's work until the process is to end, and leaves as mooncake_client does.
func (p *process) runClient(segmentSize int64) {
	config := p.clientConfig()
	config.SegmentSize = segmentSize
	if p.cluster.tuneClient != nil {
		p.cluster.tuneClient(p.node, &config)
	}
	p.hasFolder.Store(config.DiskPath != "" || config.SegmentDir != "")
	c, err := client.Open(p.life, config)
	for errors.Is(err, client.ErrUnavailable) && p.life.Err() == nil {
		c, err = client.Open(p.life, config)
	}
	if err != nil {
		if p.life.Err() == nil {
			p.cluster.problem("%s cannot join: %v", p.name, err)
		}
		return
	}
	defer c.Close()
	p.client.Store(c)
	defer context.AfterFunc(p.cluster.over, p.end)()
	if p.cluster.work != nil {
		p.cluster.work(p, c)
	}
	<-p.life.Done()
	if segmentSize > 0 && !p.dead.Load() && p.cluster.over.Err() == nil {
		defer p.cluster.observer.drains(p)()
		if c.Keeps() {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		_, _ = c.DrainWith(ctx, c.Name(), client.DrainOptions{Disk: config.DiskPath != ""}) // What it has not moved by then is lost.
	}
}

func (p *process) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// Write takes a line of the process's log.
func (p *process) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if serves := strings.Contains(text, "serving as the leader"); serves || strings.Contains(text, "no longer the leader") {
		p.leads.Store(serves)
	}
	if !p.dead.Load() {
		p.cluster.note("%s: %s", p.name, text)
	}
	return len(line), nil
}
