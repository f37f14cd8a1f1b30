package state

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// churn puts new values without end, and reads some of them. It skips the rig's
// audit of each entry, which would take longer than all else.
type churn struct {
	*rig
	client *actor
	random *rand.Rand
	puts   int
}

func newChurn(t *testing.T, segments int, each uint64) *churn {
	r := newRig(t)
	r.leader.config.LeaseTTL = 10 * time.Millisecond
	c := &churn{rig: r, client: r.open(""), random: rand.New(rand.NewPCG(1, 1))}
	for i := range segments {
		r.mount(c.client, fmt.Sprint("s", i), "", each)
	}
	return c
}

func (c *churn) send(change *wire.Change) *wire.Outcome {
	c.client.sequence++
	change.Sequence = c.client.sequence
	p := c.plan()
	outcome, err := p.Change(c.client.Session, change, nil)
	c.must(err)
	c.apply(p, p.Entry())
	return outcome
}

func (c *churn) put(size uint64) {
	c.now, c.puts = c.now.Add(time.Millisecond), c.puts+1
	key := fmt.Sprint(c.puts)
	outcome := c.send(&wire.Change{Reserve: &wire.Reserve{Keys: keys(key), Sizes: []uint64{size}}})
	if status := wire.Status(outcome.Reserved[0]); status != wire.Status_STATUS_OK {
		c.t.Fatalf("put %d, of %d bytes, gave %v", c.puts, size, status)
	}
	c.send(&wire.Change{Commit: commitOf(key, grantsOf(outcome)[0])})
	// Reads take eviction out of the order of puts, which is what scatters the holes.
	_, _, err := c.lookUp(c.client, fmt.Sprint(c.puts-c.random.IntN(c.leader.objects.Len())), wire.Lookup_PURPOSE_READ)
	c.must(err)
}

// fill is the share of the pool that holds values.
func (c *churn) fill() float64 {
	stats := c.leader.Stats()
	return float64(stats.Used-c.leader.Totals().Reserved) / float64(stats.Capacity)
}

func TestThePoolStaysFullUnderChurn(t *testing.T) {
	const mib, pool = 1 << 20, 1 << 30
	sizes := map[string]func(*rand.Rand) uint64{
		"one size":    func(*rand.Rand) uint64 { return 3*mib + 1000 },
		"log-uniform": func(r *rand.Rand) uint64 { return uint64(256 * math.Exp2(16*r.Float64())) },
		"uniform":     func(r *rand.Rand) uint64 { return 256 + r.Uint64N(16*mib-255) },
		// The hardest for an allocator: the large must be made of what the small leave.
		"mostly small": func(r *rand.Rand) uint64 {
			if r.IntN(100) == 0 {
				return 16 * mib
			}
			return 256 + r.Uint64N(256<<10)
		},
	}
	for name, size := range sizes {
		for _, segments := range []int{1, 16} {
			c := newChurn(t, segments, pool/uint64(segments))
			sum, samples, lowest := 0.0, 0.0, 1.0
			for written := uint64(0); written < 5*pool/2; {
				n := size(c.random)
				c.put(n)
				if written += n; written > 3*pool/2 {
					fill := c.fill()
					sum, samples, lowest = sum+fill, samples+1, min(lowest, fill)
				}
			}
			c.check()
			t.Logf("%-12s in %2d segments: %.3f, at least %.3f", name, segments, sum/samples, lowest)
			// Stashes may take another 0.5%. One victim alone may be 1.6% of this pool.
			if sum/samples < 0.985 || lowest < 0.97 {
				t.Errorf("%s in %d segments: values fill %.3f of the pool, and at times %.3f", name, segments, sum/samples, lowest)
			}
		}
	}
}

func TestWatermarks(t *testing.T) {
	for _, c := range []struct {
		watermark, ratio float64
		puts, left       int
	}{
		{0, 0, 120, 100},
		{0.9, 0.25, 90, 90},
		{0.9, 0.25, 91, 65},
		{0.75, 0, 120, 75},
		{0, 0.25, 100, 100},
		{0, 0.25, 101, 75},
	} {
		pool := newChurn(t, 2, 50*64)
		pool.leader.config.EvictionHighWatermark, pool.leader.config.EvictionRatio = c.watermark, c.ratio
		for range c.puts {
			pool.put(64)
		}
		pool.pass(time.Second, []*actor{pool.client})
		if left := pool.leader.Stats().Keys; left != c.left {
			t.Errorf("%+v: %d values are left", c, left)
		}
	}
}

func (c *churn) putPinned(key string, size uint64) {
	commit := commitOf(key, grantsOf(c.send(&wire.Change{Reserve: &wire.Reserve{Keys: keys(key), Sizes: []uint64{size}}}))[0])
	commit.HardPin = true
	c.send(&wire.Change{Commit: commit})
}

func TestAValueFitsBetweenPins(t *testing.T) {
	const holes = 200
	c := newChurn(t, 1, 2*holes*64)
	for i := range holes {
		c.putPinned(fmt.Sprint("pinned", i), 64)
		c.put(64)
	}
	c.pass(time.Second, []*actor{c.client})
	c.put(holes * 64)
	if c.check(); c.leader.Stats().Keys != holes+1 {
		t.Errorf("%d values are left", c.leader.Stats().Keys)
	}
}

func TestRefusalsAreCountedByCause(t *testing.T) {
	c := newChurn(t, 0, 0)
	refuse := func(size uint64, lastTry bool, want Refusals) {
		t.Helper()
		c.send(&wire.Change{Reserve: &wire.Reserve{Sizes: []uint64{size}}}) // A stash is no put.
		c.send(&wire.Change{Reserve: &wire.Reserve{Keys: keys("refused"), Sizes: []uint64{size}, LastTry: lastTry}})
		if got := c.leader.Stats().Refused; got != want {
			t.Fatalf("the refusals are %+v, want %+v", got, want)
		}
		c.leader.counts.Refused = Refusals{}
	}
	refuse(64, false, Refusals{NoHolder: 1})
	c.mount(c.client, "s", "", 128)
	refuse(129, false, Refusals{TooLarge: 1})
	c.putPinned("pinned", 64)
	refuse(65, false, Refusals{Pinned: 1})

	c.leader.config.LeaseTTL = 3 * time.Second
	c.put(64)
	_, _, err := c.lookUp(c.client, "1", wire.Lookup_PURPOSE_EXISTS)
	c.must(err)
	refuse(64, false, Refusals{Leased: 1})

	c.pass(3*time.Second, []*actor{c.client})
	c.send(&wire.Change{Reserve: &wire.Reserve{Keys: keys("unfinished"), Sizes: []uint64{64}}})
	refuse(64, false, Refusals{})
	refuse(64, true, Refusals{Writing: 1})
}
