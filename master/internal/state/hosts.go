// This file chooses the one host that takes the values of a call.
//
// A block is of use only if every block before it is there, for every rank. If calls were spread over all hosts, the
// loss of one would cut nearly every chain near its start. So a call goes to the host of the chain that it continues
// (chains.go), or else to its writer's usual host (writers.go).
//
// A host that is wanted more than others keeps its values for a shorter time, which costs hits. That shows in the
// others' room, which is their free space and their cold values (cold.go). Once room is too large a share of the pool,
// a host that has none takes no more calls.

package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
)

// depth limits how far a call may evict ahead of the policy's order to stay on its host. Both numbers are compared
// with the share of the pool that is room. From start on, a host without room does not take the call. From finish
// on, a call that has begun there goes on elsewhere.
type depth struct{ start, finish float64 }

// New chains give way first, since that cuts none. TestALostHostLeavesMostPrefixes shows what these trade.
var (
	forNewChain     = depth{0.03, 0.05}
	forUnknownChain = depth{0.12, 0.20}
	forKnownChain   = depth{0.18, 0.25}
)

// A pool that is turning over counts as full while less than 1/holeShare of it is free. A call then
// evicts on its host, and leaves the holes elsewhere to the calls that go there.
const holeShare = 50

// confinement is the part of a placer that keeps a call on one host.
type confinement struct {
	host   *host // if set, the first replica of each value goes there
	depth  depth
	writer *writer
	// need is the sum of the sizes that are yet to be placed, and smallest the least of all.
	need, smallest uint64
	// fruitless counts the hosts that the call has left since it last placed a value.
	fruitless int
}

// openHost reports whether new replicas may go on any segment of a host.
func (l *Leader) openHost(h *host, avoid []wire.SegmentID) bool {
	return slices.ContainsFunc(h.Segments(), func(seg *segment) bool { return l.open(seg, avoid) })
}

// confined reports whether the replica being placed must go on pl.host.
func (pl *placer) confined() bool { return pl.host != nil && len(pl.taken) == 0 }

// chooseHost confines a call, unless the pool has only one host. It reports false for a stash that is to be refused.
func (pl *placer) chooseHost(keys *finder) bool {
	if pl.fitHints(); len(pl.Hosts()) < 2 {
		return true
	}
	w := pl.writerOf(pl.session)
	pl.writer, w.wroteAt = w, pl.now.Time
	if len(pl.preferred) > 0 && pl.takes(pl.preferred[0].AtHost(), pl.need, forKnownChain) {
		pl.host, pl.depth = pl.preferred[0].AtHost(), forKnownChain
		return true
	}
	if pl.stash && w.steeredAt != 0 && pl.now.Sub(w.steeredAt) < steeredFor {
		return false
	}
	usual, chain := pl.usualHost(), pl.hostOfChain(keys)
	if w.trusted = max(0, w.trusted-1); chain != nil {
		w.trusted = trustedCalls
	}
	if chain != nil && pl.takes(chain, pl.need, forKnownChain) {
		pl.host, pl.depth = chain, forKnownChain
	} else {
		pl.host, pl.depth = usual, w.depth()
	}
	if pl.host != usual {
		w.steeredAt = pl.now.Time
	} else {
		w.visitLeft -= min(w.visitLeft, pl.need)
	}
	return true
}

// moveOn is for a call whose host has no room for the next value. It tries the roomiest other. If that has none
// either, the rest of the call may go anywhere. A copy has its segment, and only loses its limit of depth.
func (pl *placer) moveOn() {
	if pl.fruitless++; pl.fruitless == 2 || pl.only != nil {
		pl.host = nil
		return
	}
	pl.visitRoomiest(pl.need)
	pl.host, pl.depth = pl.writer.visited, pl.writer.depth()
}

// takes reports whether a host has the room needed, or may make it.
func (pl *placer) takes(h *host, need uint64, d depth) bool {
	return pl.openHost(h, pl.request.Avoid) && (pl.room(h) >= need || pl.full() && need <= h.Size()/2 && pl.poolRoomShare() < d.start)
}

// full reports whether a call may evict on its host. Until then, it goes where space is free.
func (pl *placer) full() bool {
	free := pl.free - pl.newcomerSpace()
	return free < pl.smallest || free < pl.capacity/holeShare && pl.evictedAt != 0 && pl.now.Sub(pl.evictedAt) <= turningOver
}

func (pl *placer) room(h *host) uint64 {
	if pl.full() {
		return h.Free() + pl.siding.cold.bytesOn(h)
	}
	return h.Free()
}

func (pl *placer) roomShare(h *host) float64 { return float64(pl.room(h)) / float64(max(1, h.Size())) }

// poolRoomShare counts a giver's cold values as a share of what it holds, so that a small tenant evicts no
// further ahead of its order than a large one.
func (pl *placer) poolRoomShare() float64 {
	share, whole := float64(pl.free)/float64(max(1, pl.capacity)), pl.capacity
	if pl.giver != nil {
		whole = pl.giver.Held()
	}
	if pl.full() {
		share += float64(pl.siding.cold.bytes) / float64(max(1, whole))
	}
	return share
}

// roomiest returns the matching host that has the largest share of room, or nil. Equals take turns.
func (pl *placer) roomiest(match func(*host) bool) (best *host) {
	hosts, most := pl.Hosts(), -1.0
	pl.nextHost++
	for i := range hosts {
		h := hosts[(pl.nextHost+i)%len(hosts)]
		if share := pl.roomShare(h); share > most && match(h) {
			best, most = h, share
		}
	}
	return best
}

// apart says how unlikely two segments are to be lost together. It counts one if they advertise
// different addresses, and one if they are on different machines.
func apart(a, b *segment) int {
	return int(wire.Flag(a.AtHost() != b.AtHost()) + wire.Flag(a.Host != b.Host))
}

// farApart is the most that apart returns.
const farApart = 2
