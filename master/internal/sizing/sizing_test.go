package sizing

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/eviction"
)

const blockSize = 1000

// prompts are turns of conversations that share one system prompt. The blocks are their own hashes.
func prompts(turns, atATime int) (all [][]uint64) {
	random, open := rand.New(rand.NewPCG(1, 1)), make([][]uint64, atATime)
	system := []uint64{1, random.Uint64()} // The first is in every sample.
	for range turns {
		p := &open[random.IntN(1+random.IntN(atATime))]
		if *p == nil || random.IntN(6) == 0 {
			*p = slices.Clone(system)
		}
		for range 1 + random.IntN(12) {
			*p = append(*p, random.Uint64())
		}
		all = append(all, *p)
	}
	return all
}

// replay returns the prefix hit ratio of a pool under LRU, and tells a sample of all that happens.
func replay(prompts [][]uint64, blocks int, s *Sample) float64 {
	policy, _ := eviction.New(eviction.LRU)
	pool, hits, asked := eviction.NewPool(policy, int64(blocks)), 0, 0
	s.Fit(uint64(blocks*blockSize), blockSize, 1)
	for _, p := range prompts {
		present := pool.Look(p, eviction.Check)
		leading := slices.Index(append(present, false), false)
		pool.Look(p[:leading], eviction.Read)
		pool.Put(p, func(uint64) int64 { return 1 })
		hits, asked = hits+leading, asked+len(p)
		var checked, read []Key
		for i, hash := range p {
			if s.Follows(hash) {
				if checked = append(checked, Key{Hash: hash, Present: present[i]}); i < leading {
					read = checked
				}
			}
		}
		s.Check(checked, len(p), leading)
		s.Use(read)
		for _, key := range checked {
			if !key.Present {
				s.Stored(key.Hash, blockSize)
			}
		}
	}
	return float64(hits) / float64(asked)
}

func TestTheEstimateIsNearAFullReplay(t *testing.T) {
	const blocks = 8000
	all, s := prompts(8000, 1000), &Sample{}
	measured := replay(all, blocks, s)
	estimate := s.Estimate(blocks * blockSize)
	if estimate.SampleRate > 0.25 || math.Abs(estimate.Measured-measured) > 1e-9 || len(estimate.Points) != len(scales) {
		t.Fatalf("the pool reached %v, and the estimate is %v", measured, estimate)
	}
	for _, p := range estimate.Points {
		if want := replay(all, int(p.Scale*blocks), &Sample{shift: 64}); math.Abs(p.HitRatio-want) > 0.03 {
			t.Errorf("at %v times the pool the estimate is %.3f, want %.3f", p.Scale, p.HitRatio, want)
		}
	}
}

func TestMissesHaveTheirCauses(t *testing.T) {
	s := &Sample{}
	for hash := range uint64(4) {
		s.Stored(hash, blockSize)
	}
	s.Gone(1, Lost)
	s.Gone(2, Removed)
	s.Check([]Key{{Hash: 0}, {Hash: 1}, {Hash: 2}, {Hash: 3, Lost: true}, {Hash: 9}, {Hash: 10, Present: true}}, 6, 0)
	if e := s.Estimate(blockSize); e.Evicted != 1 || e.Lost != 2 || e.Removed != 1 || e.NeverStored != 1 || e.Points != nil {
		t.Errorf("the estimate is %v", e)
	}
}

func TestTheSampleIsBoundedAndFollowsThePool(t *testing.T) {
	s, random := &Sample{}, rand.New(rand.NewPCG(1, 1))
	for range 5 * maxKeys {
		s.Stored(random.Uint64(), blockSize)
	}
	if len(s.order.entries) > 2*maxKeys || len(s.order.placeOf) > 2*maxKeys {
		t.Errorf("it has %d entries", len(s.order.entries))
	}
	// A small value warms a pool up, and large ones follow.
	if s.Fit(1<<40, 4<<10, 1); s.shift < 16 || len(s.order.entries) > 10 {
		t.Errorf("the shift is %d, with %d entries", s.shift, len(s.order.entries))
	}
	if s.Fit(1<<40, 1<<30, 1); s.shift != 0 {
		t.Errorf("the shift is %d", s.shift)
	}
}

func TestOldTrafficFadesButAnIdlePoolKeepsItsEstimate(t *testing.T) {
	s := &Sample{}
	s.Stored(1, blockSize)
	for range 10_000 {
		s.Check([]Key{{Hash: 2}}, 1, 0)
	}
	for range 100 {
		s.Age(time.Hour)
	}
	if e := s.Estimate(100 * blockSize); e.Points == nil || e.Points[0].HitRatio > 0.001 {
		t.Fatalf("the estimate is %v", e)
	}
	for range 10_000 {
		s.Check([]Key{{Hash: 1, Present: true}}, 1, 1)
	}
	if e := s.Estimate(100 * blockSize); e.Points[0].HitRatio < 0.9 {
		t.Errorf("the estimate is %v", e)
	}
}
