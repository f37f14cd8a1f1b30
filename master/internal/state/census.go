package state

import "github.com/mooncake/mooncake/internal/object"

// census keeps the totals over all objects that would otherwise take a walk of the index.
type census struct {
	onDisk map[object.SegmentID]uint64 // bytes
	// pinEnds counts soft pins by the Unix second in which they end, from pinsFrom on.
	pinEnds  map[uint64]int
	pinsFrom uint64
	pinned   int
}

func newCensus() census {
	return census{onDisk: map[object.SegmentID]uint64{}, pinEnds: map[uint64]int{}, pinsFrom: 1}
}

// count adds an object, or with a sign of -1 takes it away. The zero object counts for nothing.
func (c *census) count(o *object.Object, sign int) {
	if o.Spilled() {
		if c.onDisk[o.OnDisk.Disk] += uint64(sign) * o.OnDisk.Size; c.onDisk[o.OnDisk.Disk] == 0 {
			delete(c.onDisk, o.OnDisk.Disk)
		}
	}
	if end := o.SoftPinEnd / 1000; end >= c.pinsFrom {
		c.pinned += sign
		if c.pinEnds[end] += sign; c.pinEnds[end] == 0 {
			delete(c.pinEnds, end)
		}
	}
}

// SoftPinned returns the number of values whose soft pins last, to the second.
func (s *State) SoftPinned(now Now) int {
	c, until := &s.census, now.UnixMilli/1000
	drop := func(end uint64) {
		c.pinned -= c.pinEnds[end]
		delete(c.pinEnds, end)
	}
	if until > c.pinsFrom+uint64(len(c.pinEnds)) {
		for end := range c.pinEnds {
			if end < until {
				drop(end)
			}
		}
		c.pinsFrom = until
	}
	for ; c.pinsFrom < until; c.pinsFrom++ {
		drop(c.pinsFrom)
	}
	return c.pinned
}
