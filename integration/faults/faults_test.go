package faults

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

var (
	seedFlag   = flag.Uint64("seed", 0, "seed of the first round; 0 picks one")
	faultsFlag = flag.Int("faults", 24, "faults in all, shared between the paths")
	pathFlag   = flag.String("path", "tcp,shm", "data paths: tcp, shm, or in the Soft-RoCE guest rdma")
)

// roundFaults bounds the faults that one cluster meets, and with them the size
// of its histories and the space that its pinned values take.
const roundFaults = 50

// profile fits a round to a path.
type profile struct {
	Path                 engine.Path
	Clients, Threads     int
	SegmentSize, Largest int
	ClientTTL            time.Duration
	// Pause is the least time between a thread's calls.
	Pause time.Duration
}

var profiles = map[string]profile{
	"tcp": {engine.PathTCP, 3, 3, 8 << 20, 2 << 20, 2 * time.Second, time.Millisecond},
	"shm": {engine.PathSharedMemory, 3, 3, 8 << 20, 2 << 20, 2 * time.Second, time.Millisecond},
	// The guest is emulated.
	"rdma": {engine.PathRDMA, 2, 2, 1 << 20, 256 << 10, 3 * time.Second, 30 * time.Millisecond},
}

func TestMain(m *testing.M) {
	proctest.Main(m, map[string]proctest.WorkerFunc{"member": proctest.Handle(new(worker).answer)})
}

func TestFaults(t *testing.T) {
	seed, paths := *seedFlag, strings.Split(*pathFlag, ",")
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	perPath := (*faultsFlag + len(paths) - 1) / len(paths)
	if perPath < 1 || slices.ContainsFunc(paths, func(path string) bool { return profiles[path].Path == "" }) {
		t.Fatal("give -faults above 0, and for -path a list of tcp, shm and rdma")
	}
	total := tally{}
	defer func(first uint64) { t.Logf("in all, from seed %d:\n%v", first, total) }(seed)
	for left := perPath; left > 0; left -= roundFaults {
		for _, path := range paths {
			name := fmt.Sprintf("%s,seed=%d", path, seed)
			if !t.Run(name, func(t *testing.T) { round(t, profiles[path], seed, min(left, roundFaults), total) }) {
				t.Fatalf("for the same faults again: -path=%s -seed=%d -faults=%d", path, seed, min(left, roundFaults))
			}
			seed++
		}
	}
}

func round(t *testing.T, p profile, seed uint64, faults int, total tally) {
	c := startCluster(t, p, seed, total)
	c.awaitProgress()
	c.checkPaths()
	c.inflict(faults)
	// Whatever happened, the store must come back by itself.
	c.awaitProgress()
	history := c.finish()

	pins := checkPins(history)
	ordered := history
	if c.keeps() {
		ordered = workload.WithoutMisses(history)
	}
	problems := slices.Concat(workload.CheckOutcomes(history), pins.lost, workload.CheckLinearizable(ordered))
	for _, problem := range problems[:min(len(problems), 5)] {
		t.Error(problem)
	}
	if pins.binding == 0 {
		t.Error("no read of a pinned value could have shown a loss")
	}
	for _, r := range history {
		if r.Op != workload.Steady {
			total[fmt.Sprintf("calls: %s, %s", r.Op, r.Outcome)]++
		}
	}
	total["checks: problems"] += len(problems)
	total["checks: pinned puts acknowledged"] += pins.acknowledged
	total["checks: pinned values gone with their holders"] += pins.excused
	total["checks: pinned reads that had to hit"] += pins.binding
}

// tally counts events that are named "group: event".
type tally map[string]int

func (t tally) String() string {
	var text strings.Builder
	groups := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		group, _, _ := strings.Cut(name, ":")
		groups[group] += t[name]
		fmt.Fprintf(&text, "%9d %s\n", t[name], name)
	}
	fmt.Fprintf(&text, "%d faults, %d calls", groups["faults"], groups["calls"])
	return text.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
