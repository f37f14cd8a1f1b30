package replicated

import "github.com/mooncake/mooncake/internal/wire"

// census keeps the totals over all objects that would otherwise take a walk of the index.
type census struct {
	onDisk map[wire.SegmentID]uint64 // bytes
	// pinEnds counts soft pins by the Unix second in which they end, from pinsFrom on.
	pinEnds  map[uint64]int
	pinsFrom uint64
	pinned   int
	// These count the objects that list such a copy.
	inMemory, spilled int
}

func newCensus() census {
	return census{onDisk: map[wire.SegmentID]uint64{}, pinEnds: map[uint64]int{}, pinsFrom: 1}
}

// count adds an object, or with a sign of -1 takes it away. The zero object counts for nothing.
func (c *census) count(o *wire.Object, sign int) {
	if len(o.Replicas) > 0 {
		c.inMemory += sign
	}
	if o.Spilled() {
		c.spilled += sign
		c.onDisk[o.OnDisk.Disk] += uint64(sign) * o.OnDisk.Size
		if c.onDisk[o.OnDisk.Disk] == 0 {
			delete(c.onDisk, o.OnDisk.Disk)
		}
	}
	if end := o.SoftPinEnd / 1000; end >= c.pinsFrom {
		c.pinned += sign
		c.pinEnds[end] += sign
		if c.pinEnds[end] == 0 {
			delete(c.pinEnds, end)
		}
	}
}

// KeysByTier counts the keys that have a replica in memory, and those that have a copy on disk.
func (v *View) KeysByTier() (inMemory, onDisk int) { return v.census.inMemory, v.census.spilled }

// BytesOnDisk is the size of the values that have a copy on that disk.
func (v *View) BytesOnDisk(disk wire.SegmentID) uint64 { return v.census.onDisk[disk] }

// SoftPinned returns the number of values whose soft pins last beyond that time, to the second.
func (s *State) SoftPinned(unixMilli uint64) int {
	c, until := &s.census, unixMilli/1000
	drop := func(end uint64) {
		c.pinned -= c.pinEnds[end]
		delete(c.pinEnds, end)
	}
	// After a long gap, going through the map is quicker than going through the seconds.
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
