// Package sizing estimates the prefix hit ratio that larger and smaller pools would have, from a sample of the keys.
//
// It models LRU. A pool under LRU has a key exactly if the values used since, with its own, fit in it. Their size is
// the key's distance, so one order of use answers for every size of pool. A block is of use only if all before it are
// there, so the greatest distance so far in a check counts. The sample is a fixed share of the hashes, and distances
// within it are scaled up by that share.
//
// Only the misses are estimated from the sample, and the number of keys checked is exact. A key that every prompt
// has would otherwise sway the result, by whether or not it fell in the sample.
package sizing

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// The largest pool would hold between half and all of aimedKeys of the sample.
	aimedKeys = maxKeys / 2
	// Distances are counted in so many bands for each doubling.
	bandsPerDoubling = 32
	never            = 64 * bandsPerDoubling
	// halfLife is how soon checks count for half as much.
	halfLife = time.Hour
	// minEvidence is how many sampled keys must have been checked for an estimate.
	minEvidence = 200
)

// scales are the sizes that are estimated, as multiples of the present pool.
var scales = [...]float64{0.25, 0.5, 1, 2, 4, 8}

// Cause is why a key is missing.
type Cause uint8

// Evicted is the zero value, since it is what a key is taken to have met unless the sample is told otherwise.
const (
	Evicted Cause = iota
	Lost
	Removed
	neverStored
	causes
)

// Key is one key of a lookup. If Lost is set, it has a value whose holders are gone or out of reach.
type Key struct {
	Hash          uint64
	Present, Lost bool
}

// Sample follows some of a pool's keys. Follows, Use and Check may run side by side, and all else must run alone.
type Sample struct {
	shift          int // one key in 1<<shift is followed
	pool, meanSize uint64
	// These are exact. They are added to recent before that is read.
	checked, leading atomic.Uint64

	mu      sys.Mutex
	order   order
	missing [causes]uint64
	recent  recent
}

// recent has the counts that fade.
type recent struct {
	checked, leading, evidence float64
	// byDistance has the keys checked, scaled up, by the least pool that would have had them and all before them.
	byDistance *[never + 1]float64
}

// Follows reports whether a key is in the sample.
func (s *Sample) Follows(hash uint64) bool { return bits.LeadingZeros64(hash) >= s.shift }

// Fit tells the sample the size of the pool and what its keys take, from which it chooses its share.
func (s *Sample) Fit(pool, used uint64, keys int) {
	if keys == 0 || used < uint64(keys) {
		return
	}
	s.pool, s.meanSize = pool, used/uint64(keys)
	switch shift := bits.Len64(pool / s.meanSize / (aimedKeys / uint64(scales[len(scales)-1]))); {
	case shift > s.shift:
		s.shift = shift
		s.order.compact(s.Follows)
	case shift < s.shift-1:
		// The past of the keys that would join is not known, so all start over.
		s.settle()
		s.shift, s.order, s.recent = shift, order{}, recent{}
	}
}

// Stored notes the put of a key that is followed. Its size is that of all its replicas.
func (s *Sample) Stored(hash, size uint64) { s.order.use(hash, size) }

// Gone notes why a key went. No larger pool would have it, unless it was evicted.
func (s *Sample) Gone(hash uint64, cause Cause) {
	if s.Follows(hash) && cause != Evicted {
		s.order.vacate(hash, cause)
	}
}

// Check notes an existence check of so many keys, of which the first leading were found. keys has those that are followed.
func (s *Sample) Check(keys []Key, checked, leading int) {
	s.checked.Add(uint64(checked))
	s.leading.Add(uint64(leading))
	if len(keys) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recent.byDistance == nil {
		s.recent.byDistance = new([never + 1]float64)
	}
	band, weight := 0, uint64(1)<<s.shift
	var farthest uint64
	for _, key := range keys {
		e, between := s.order.find(key.Hash)
		cause, distance := e.cause, between<<s.shift+e.size
		if key.Lost {
			cause = Lost
		} else if cause == neverStored && key.Present {
			cause, distance = Evicted, s.pool-s.pool/bandsPerDoubling // It was put before the sample began, and this pool has it.
		}
		if cause != Evicted {
			band, farthest = never, math.MaxUint64
		} else if distance > farthest {
			band, farthest = int(bandOf(float64(distance))), distance
		}
		if s.recent.byDistance[band] += float64(weight); !key.Present {
			s.missing[cause] += weight
		}
	}
	s.recent.evidence += float64(len(keys))
	s.use(keys)
}

// Use notes a read.
func (s *Sample) Use(keys []Key) {
	if len(keys) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.use(keys)
	}
}

// use also moves the keys that were evicted, since a larger pool would have had them.
func (s *Sample) use(keys []Key) {
	for _, key := range keys {
		if !key.Lost && !s.order.renew(key.Hash) && key.Present {
			s.order.use(key.Hash, s.meanSize)
		}
	}
}

func bandOf(distance float64) float64 {
	return min(bandsPerDoubling*math.Log2(max(1, distance)), never-1)
}

func (s *Sample) settle() {
	s.recent.checked += float64(s.checked.Swap(0))
	s.recent.leading += float64(s.leading.Swap(0))
}

// Age lets time pass.
func (s *Sample) Age(d time.Duration) {
	s.settle()
	r, keep := &s.recent, math.Exp2(-d.Seconds()/halfLife.Seconds())
	// Fading stops in an idle pool, whose last estimate is still the best.
	if r.evidence*keep < 2*minEvidence {
		return
	}
	r.checked, r.leading, r.evidence = r.checked*keep, r.leading*keep, r.evidence*keep
	for i, n := range r.byDistance {
		if r.byDistance[i] = n * keep; n < 1e-9 { // Arithmetic on subnormal numbers is slow.
			r.byDistance[i] = 0
		}
	}
}

// Estimate gives the figures for a pool that now has that size.
func (s *Sample) Estimate(pool uint64) *wire.Sizing {
	s.settle()
	r := &s.recent
	sizing := &wire.Sizing{Policy: eviction.LRU, Measured: r.leading / max(1, r.checked), SampleRate: math.Ldexp(1, -s.shift),
		NeverStored: s.missing[neverStored], Evicted: s.missing[Evicted], Lost: s.missing[Lost], Removed: s.missing[Removed]}
	if r.evidence < minEvidence || pool == 0 {
		return sizing
	}
	for _, scale := range scales {
		band, part := math.Modf(bandOf(scale * float64(pool)))
		misses := (1 - part) * r.byDistance[int(band)]
		for _, n := range r.byDistance[int(band)+1:] {
			misses += n
		}
		sizing.Points = append(sizing.Points, &wire.Sizing_Point{Scale: scale, Bytes: uint64(scale * float64(pool)), HitRatio: max(0, 1-misses/r.checked)})
	}
	return sizing
}
