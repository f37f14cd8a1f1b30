// This file holds the counts that clients keep of their calls, and that the
// master adds up. They are plain integers, so their owner locks them.

package observe

import (
	"math/bits"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// Paths names each wire.Traffic_Path.
var Paths = [...]string{"own", "shm", "rdma", "tcp", "disk"}

// Bytes is what clients have read from holders and written to them.
type Bytes struct{ Read, Written uint64 }

// Traffic is the bytes of each of Paths.
type Traffic [len(Paths)]Bytes

// Add leaves out a path that only a later release knows.
func (t *Traffic) Add(moved *wire.Traffic) {
	if path := int(moved.Path); path >= 0 && path < len(t) {
		t[path].Read += moved.Read
		t[path].Written += moved.Written
	}
}

// Total adds up the paths.
func (t *Traffic) Total() (total Bytes) {
	for _, path := range t {
		total.Read, total.Written = total.Read+path.Read, total.Written+path.Written
	}
	return total
}

// Durations is a histogram with the buckets of wire.Durations.
type Durations struct {
	Buckets [26]uint64
	Sum     time.Duration
}

// Bound is the longest duration that bucket i takes, unless it is the last.
func Bound(i int) time.Duration { return time.Microsecond << i }

// Note counts one duration.
func (h *Durations) Note(d time.Duration) {
	h.Buckets[min(bits.Len64(uint64(max(0, d-1)/time.Microsecond)), len(h.Buckets)-1)]++
	h.Sum += d
}

// Take empties the histogram into a message, which is nil if it was empty.
func (h *Durations) Take() *wire.Durations {
	taken := *h
	if *h = (Durations{}); taken == *h {
		return nil
	}
	return &wire.Durations{Buckets: taken.Buckets[:], SumNs: uint64(taken.Sum)}
}

func (h *Durations) add(more *wire.Durations) {
	for i, n := range more.GetBuckets() {
		h.Buckets[min(i, len(h.Buckets)-1)] += n
	}
	h.Sum += time.Duration(more.GetSumNs())
}

// Counts is a sum of reports; wire.Report describes its fields.
type Counts struct {
	Hits, Misses, GetErrors, DiskHits uint64
	Puts, PutErrors                   uint64
	GetTimes, PutTimes                Durations
	RDMAFallbacks                     uint64
	Traffic                           Traffic
}

// Gets is the number of keys that gets have asked for.
func (c *Counts) Gets() uint64 { return c.Hits + c.Misses + c.GetErrors }

// Add adds a report.
func (c *Counts) Add(r *wire.Report) {
	c.Hits += r.Hits
	c.Misses += r.Misses
	c.GetErrors += r.GetErrors
	c.DiskHits += min(r.DiskHits, r.Hits)
	c.Puts += r.Puts
	c.PutErrors += r.PutErrors
	c.RDMAFallbacks += r.RdmaFallbacks
	c.GetTimes.add(r.GetTimes)
	c.PutTimes.add(r.PutTimes)
	for _, moved := range r.Traffic {
		c.Traffic.Add(moved)
	}
}
