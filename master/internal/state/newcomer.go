package state

import "slices"

// A segment that joins a full pool has the only free space, and would take every
// write: one NIC for all puts, and all the newest values lost together with it.
// So until it is full itself it takes a bounded share, and the rest evict as before.
const (
	// fullShare is the part of a pool or segment (a tenth) below which free space counts as none.
	fullShare = 10
	// Values above this part of the other segments are not held to the share,
	// since making room for one there would evict too much.
	heldShare = 16
)

// newcomer is the soft state of such a segment, in bytes since it was mounted.
type newcomer struct{ placedAnywhere, placedHere uint64 }

func (s *State) full() bool {
	var capacity, free uint64
	for _, seg := range s.ring {
		if seg.newcomer == nil {
			capacity, free = capacity+seg.Size, free+seg.space.Available()
		}
	}
	return free < capacity/fullShare
}

// overShare allows twice the segment's share of the pool, and less than all.
func (pl *placer) overShare(seg *segment) bool {
	if !pl.sharing || seg.newcomer == nil || slices.Contains(pl.preferred, seg) {
		return false
	}
	share := float64(seg.Size) / float64(pl.capacity)
	return float64(seg.newcomer.placedHere) > min(2*share, (1+share)/2)*float64(seg.newcomer.placedAnywhere)
}

// heldBack returns the size and the free space of the newcomers.
func (pl *placer) heldBack() (size, free uint64) {
	for _, seg := range pl.newcomers {
		size, free = size+seg.Size, free+seg.space.Available()
	}
	return size, free
}

// notePlaced counts the replica that was placed last.
func (pl *placer) notePlaced(size uint64) {
	here := pl.taken[len(pl.taken)-1]
	pl.newcomers = slices.DeleteFunc(pl.newcomers, func(seg *segment) bool {
		if seg.newcomer.placedAnywhere += size; seg == here {
			seg.newcomer.placedHere += size
		}
		if seg.space.Available() < seg.Size/fullShare {
			seg.newcomer = nil
		}
		return seg.newcomer == nil
	})
}
