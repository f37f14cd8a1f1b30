//go:build simulation

package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/workload"
	"github.com/mooncake/mooncake/master"
	"github.com/mooncake/mooncake/segment"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "seed of the first run; 0 picks one")
	faultsFlag = flag.Int("faults", 200, "go on to further seeds until this many faults have struck")
	timeFlag   = flag.Duration("for", 0, "start no further seed after this much real time")
)

func TestRandomFaults(t *testing.T) {
	first, began := cmp.Or(*seedFlag, 1+rand.Uint64N(1e9)), time.Now()
	var seeds atomic.Uint64
	var planned atomic.Int64
	total := tally{counts: map[string]int{}}
	var workers sync.WaitGroup
	for range flag.Lookup("test.parallel").Value.(flag.Getter).Get().(int) {
		workers.Go(func() {
			for !t.Failed() && (*timeFlag == 0 || time.Since(began) < *timeFlag) && planned.Load() < int64(*faultsFlag) {
				r := newRun(first + seeds.Add(1) - 1)
				planned.Add(int64(r.faults))
				t.Run(fmt.Sprint("seed=", r.seed), func(t *testing.T) { r.play(t, &total) })
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds from %d, in %v:\n%v", seeds.Load(), first, time.Since(began).Round(time.Second), &total)
}

// run is what one seed decides. Each run has only some kinds of fault, and its own pace, since a
// bug often needs several faults of one kind, and none of those that would hide it.
type run struct {
	layout
	rng   *rand.Rand
	kinds []kind
	// faults is how many strike. A calm run has one at a time, and lets the cluster recover.
	faults       int
	calm         bool
	gap, lasting span

	clientTTL, leaseTTL time.Duration
	keys, largest       int
	withTier, withKept  bool
	// think is the longest time between a thread's calls.
	think time.Duration

	// far is how long the first caller's requests take to reach a holder. Its reads use up much of their window.
	far time.Duration

	struck  []*fault
	journal journal
}

// fault is one that has struck.
type fault struct {
	kind
	node     *node
	from, to sys.Time
	heal     func()
}

func newRun(seed uint64) *run {
	rng := rand.New(rand.NewPCG(seed, 0))
	r := &run{rng: rng, faults: 100, gap: span{0, pick(rng, 200*ms, 400*ms, 1200*ms)}, lasting: span{0, pick(rng, 500*ms, 1500*ms, 4000*ms)},
		clientTTL: pick(rng, time.Second, 3*time.Second, 10*time.Second), leaseTTL: pick(rng, 50*ms, 500*ms, 500*ms, 2000*ms),
		keys: pick(rng, 2, 4, 16, 128), largest: pick(rng, 4<<10, 64<<10, 400<<10), think: pick(rng, 100*ms, 300*ms),
		far: pick(rng, 0, 200*ms, 400*ms)}
	suits := func(kind) bool { return true }
	switch rng.IntN(5) {
	case 0:
		r.calm, r.faults, r.clientTTL, r.think = true, 5, master.DefaultConfig().ClientTTL, time.Second
		r.gap, r.lasting = span{aftermath, aftermath}, span{r.clientTTL + time.Second, r.clientTTL + 4*time.Second}
		suits = func(k kind) bool { return k.reach != everyone }
	case 1:
		// Races between calls need a leader that stays, and keys that many threads want at once.
		r.faults, r.keys, r.largest, r.gap = 40, pick(rng, 2, 4, 8), 4<<10, span{0, 3 * time.Second}
		r.kinds = slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !k.pauses() })
	}
	for oneIn := pick(rng, 1, 3, 6); r.kinds == nil; {
		for _, k := range kinds {
			if rng.IntN(oneIn) == 0 && suits(k) {
				r.kinds = append(r.kinds, k)
			}
		}
	}
	syncAlways := rng.IntN(2) == 0
	r.withTier = rng.IntN(8) == 0
	r.layout = layout{seed: seed, masterCount: pick(rng, 1, 3, 3, 3, 3, 5), holderCount: 2 + rng.IntN(3), callerCount: 1 + rng.IntN(2),
		segmentSize: segment.MinSize, work: r.work,
		tuneMaster: func(c *master.Config) {
			c.ClientTTL, c.LeaseTTL, c.SnapshotAfter, c.SyncAlways = r.clientTTL, r.leaseTTL, 256<<10, syncAlways
			c.OffloadTTL = aftermath // Space that is set aside in a segment stays so while that is away.
		},
		tuneClient: func(n *node, c *client.Config) {
			// Checksums would hide wrong bytes behind a second replica, so most puts have none.
			if c.Checksum = n.name == "holder0"; r.withTier && (n.name == "holder1" || n.name == "holder2") {
				c.DiskPath = filepath.Join(n.cluster.dir, "tier-"+n.name)
			}
			if r.withKept && n.name != "holder2" {
				c.SegmentDir = filepath.Join(n.cluster.dir, "segments-"+n.name)
			}
		}}
	r.limits = map[string]int{"peers": pick(rng, 0, 0, 1, 2), "links": pick(rng, 0, 0, 0, 2), "head start": pick(rng, 0, 2)}
	r.withKept = rng.IntN(4) == 0
	r.journal.begun = map[uint64]workload.Record{}
	return r
}

func (r *run) play(t *testing.T, total *tally) {
	var probes []sys.Time
	c := simulate(t, r.layout, func(_ *testing.T, c *cluster) {
		c.note("%d masters, client_ttl %v, lease %v, %d keys of up to %d bytes, limits %v",
			r.masterCount, r.clientTTL, r.leaseTTL, r.keys, r.largest, r.limits)
		for _, h := range c.holders {
			c.Impair(testutil.Impairment{On: from(c.callers[0], h), Delay: r.far})
		}
		stopProbing := c.probe(&probes)
		r.strike(c)
		stopProbing()
		r.recover(c)
	})
	if t.Failed() {
		return
	}
	history := r.journal.history()
	problems := slices.Concat(workload.CheckOutcomes(history), r.checkWindows(c, history), r.checkOrder(history),
		r.checkPins(c, history), r.checkProgress(probes), r.checkExpiries(c), r.checkDurations(history))
	if c.t = t; problems != nil {
		c.report(problems)
	}
	for _, f := range r.struck {
		total.add("faults: "+f.name, 1)
	}
	for _, call := range history {
		total.add(fmt.Sprintf("calls: %s, %s", call.Op, call.Outcome), 1)
	}
	total.add("checks: states compared", c.observer.compared)
	total.add("checks: extents poisoned", c.observer.poisoned)
	total.add("seconds: virtual", int(probes[len(probes)-1].Sub(0).Seconds()))
}

// strike starts the faults, and ends each in its time.
func (r *run) strike(c *cluster) {
	var active []*fault // in the order of their ends
	healUntil := func(end sys.Time) {
		for ; len(active) > 0 && active[0].to <= end; active = active[1:] {
			f := active[0]
			time.Sleep(f.to.Sub(c.now()))
			c.note("HEAL %s: %s", f.node.name, f.name)
			f.heal()
			f.to = c.now()
		}
	}
	for next := c.now(); len(r.struck) < r.faults; {
		next = max(next, c.now()).Add(r.gap.draw(r.rng))
		healUntil(next)
		time.Sleep(next.Sub(c.now()))

		// Each fault has a source of its own, so that what it draws cannot shift the later ones.
		rng := rand.New(rand.NewPCG(r.rng.Uint64(), 0))
		f := &fault{kind: pick(rng, r.kinds...), from: c.now()}
		f.node, f.to = c.victim(f.strikes, rng), f.from.Add(r.lasting.draw(rng))
		if f.pauses() {
			f.to = f.to.Add(4 * time.Second)
		}
		other := c.victim(anyone, rng)
		if f.exclusive && slices.ContainsFunc(active, func(a *fault) bool { return a.exclusive && a.node == f.node }) {
			continue
		}
		c.note("FAULT %s: %s (%s)", f.node.name, f.name, other.name)
		f.heal = f.begin(f.node, other, rng)
		r.struck, active = append(r.struck, f), append(active, f)
		slices.SortStableFunc(active, func(a, b *fault) int { return cmp.Compare(a.to, b.to) })
		if r.calm {
			next = f.to
		}
	}
	healUntil(c.now().Add(patience))
}

// victim is the leader about as often as any holder or caller.
func (c *cluster) victim(among role, rng *rand.Rand) *node {
	var choices []*node
	if among&masters != 0 {
		leader := cmp.Or(c.leader(), c.masters[0])
		choices = append(choices, leader, leader, pick(rng, c.masters...))
	}
	if among&holders != 0 {
		choices = append(choices, pick(rng, c.holders...), pick(rng, c.holders...))
	}
	if among&callers != 0 {
		choices = append(choices, pick(rng, c.callers...))
	}
	return pick(rng, choices...)
}

// tally counts events that are named "group: event".
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(event string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[event] += n
}

func (t *tally) String() string {
	var text strings.Builder
	groups := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		group, _, _ := strings.Cut(name, ":")
		groups[group] += t.counts[name]
		fmt.Fprintf(&text, "%9d %s\n", t.counts[name], name)
	}
	fmt.Fprintf(&text, "%d faults, %d calls", groups["faults"], groups["calls"])
	return text.String()
}
