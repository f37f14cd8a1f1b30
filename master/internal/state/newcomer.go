package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
)

// A newcomer is a segment that joins a full pool. It has the only free space, and so would take every write:
// one NIC would carry all puts, and losing it would lose all the newest values. So until it is full itself it
// takes only a share of the writes, and the other segments go on evicting.
const (
	// A pool or a segment counts as full when less than 1/fullShare of it is free.
	fullShare = 10
	// A value larger than 1/heldShare of the other segments may go to a newcomer beyond its share, since
	// making room for it elsewhere would evict too much.
	heldShare = 16
)

type newcomer struct {
	*segment
	// placedBefore is the part of member.placed in which it has no share: what was placed before it was mounted,
	// or while it was not open. placedHere counts the bytes that it has taken.
	placedBefore, placedHere uint64
}

func (n *newcomer) full() bool { return n.Available() < n.Size/fullShare }

// noteMounted makes a new segment a newcomer if the pool is full without it.
func (m *member) noteMounted(added *segment) {
	size, free := m.Space()
	size, free = size-added.Size, free-added.Available()
	for _, n := range m.newcomers {
		if !n.Draining() {
			size, free = size-n.Size, free-n.Available()
		}
	}
	if free < size/fullShare {
		m.newcomers[added.Id] = &newcomer{segment: added, placedBefore: m.placed}
	}
}

// sortNewcomers finds the newcomers that a request may use. It forgets those that filled under another leader.
func (pl *placer) sortNewcomers() {
	for id, n := range pl.newcomers {
		switch {
		case n.full():
			delete(pl.newcomers, id)
		case pl.open(n.segment, pl.request.Avoid):
			pl.openNewcomers, pl.newcomerSize = append(pl.openNewcomers, n), pl.newcomerSize+n.Size
		default:
			pl.closedNewcomers = append(pl.closedNewcomers, n)
		}
	}
}

// overShare reports whether a newcomer has had its part of the writes. That is twice its share
// of the pool, but never all of them.
func (pl *placer) overShare(seg *segment) bool {
	n := pl.newcomers[seg.Id]
	if n == nil || slices.Contains(pl.preferred, seg) {
		return false
	}
	share := float64(seg.Size) / float64(pl.capacity)
	return float64(n.placedHere) > min(2*share, (1+share)/2)*float64(pl.placed-n.placedBefore)
}

// crowdsNewcomer reports whether a host has a newcomer that has had its part of the writes.
func (pl *placer) crowdsNewcomer(h *host) bool {
	return pl.newcomerSize > 0 && slices.ContainsFunc(h.Segments(), pl.overShare)
}

// newcomerSpace returns the free space of the open newcomers.
func (pl *placer) newcomerSpace() (free uint64) {
	for _, n := range pl.openNewcomers {
		free += n.Available()
	}
	return free
}

// notePlaced adds a replica to the newcomers' counts. One that it has filled stops being a newcomer.
func (pl *placer) notePlaced(replica wire.Replica) {
	for _, e := range replica.Extents {
		pl.placed += e.Length
		for _, n := range pl.closedNewcomers {
			n.placedBefore += e.Length
		}
		if pl.newcomerSize == 0 {
			continue
		}
		if n := pl.newcomers[e.Segment]; n != nil {
			if n.placedHere += e.Length; n.full() {
				delete(pl.newcomers, n.Id)
				pl.openNewcomers = slices.DeleteFunc(pl.openNewcomers, func(other *newcomer) bool { return other == n })
				pl.newcomerSize -= n.Size
			}
		}
	}
}
