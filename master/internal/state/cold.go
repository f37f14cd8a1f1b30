// This file lets a put evict on the host where it wants space, under a policy that ranks the whole pool.
//
// The put takes candidates from the policy until it has enough on that host. Those on other hosts are cold: they wait
// in a list for each host, in the policy's order, and are the first to go when a put wants space there. They can be
// read meanwhile, which returns them to the policy. A host whose list is long has room, as if that were free space.

package state

import (
	"math"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// inColdList is the ParkedAt of an object in one of the lists.
const inColdList = math.MinInt32

// coldLists are not told when an object is read or removed. Its item stays, and counts, until its turn comes.
type coldLists struct {
	byHost map[*host]*coldList
	bytes  uint64
	// heldBack has the candidates whose segments are away. To evict them would make no room.
	heldBack map[wire.SegmentID][]coldItem
}

type coldList struct {
	items []coldItem
	bytes uint64
}

type coldItem struct {
	id    index.ID
	size  uint64
	since sys.Time
}

func (c *coldLists) bytesOn(h *host) uint64 {
	if list := c.byHost[h]; list != nil {
		return list.bytes
	}
	return 0
}

// addCold lists a candidate that has been taken from the policy.
func (r *ranking) addCold(h *host, item coldItem) {
	list := obtain(r.cold.byHost, h)
	list.items, list.bytes, r.cold.bytes = append(list.items, item), list.bytes+item.size, r.cold.bytes+item.size
	r.objects.Extra(item.id).ParkedAt = inColdList
}

// takeCold takes the first item of a host's list, which is not empty. It returns None if that object is no longer cold.
func (r *ranking) takeCold(h *host) index.ID {
	list := r.cold.byHost[h]
	item := list.items[0]
	list.items, list.bytes, r.cold.bytes = list.items[1:], list.bytes-item.size, r.cold.bytes-item.size
	if len(list.items) == 0 {
		delete(r.cold.byHost, h)
	}
	return r.stillCold(item)
}

// stillCold is for an item that has left its list.
func (r *ranking) stillCold(item coldItem) index.ID {
	if !r.objects.InUse(item.id) || r.objects.Extra(item.id).ParkedAt != inColdList {
		return index.None
	}
	if r.unpark(item.id); r.objects.Extra(item.id).ReadAt > item.since {
		r.policy().Return(item.id) // The policy has it back already, unless it missed that lookup.
		return index.None
	}
	return item.id
}

// holdBack keeps an object out of line until any of those segments is no longer away.
func (r *ranking) holdBack(away []wire.SegmentID, item coldItem) {
	for _, seg := range away {
		r.cold.heldBack[seg] = append(r.cold.heldBack[seg], item)
	}
	r.objects.Extra(item.id).ParkedAt = inColdList
}

// returnHeldBack gives the policy back at most so many objects whose segments are no longer away, and returns their number.
func (l *Leader) returnHeldBack(most int) (n int) {
	for seg, items := range l.ranking.cold.heldBack {
		for ; len(items) > 0 && n < most && l.Away(seg) == nil; n++ {
			if id := l.ranking.stillCold(items[len(items)-1]); id != index.None {
				l.ranking.policy().Return(id)
			}
			items = items[:len(items)-1]
		}
		if l.ranking.cold.heldBack[seg] = items; len(items) == 0 {
			delete(l.ranking.cold.heldBack, seg)
		}
	}
	return n
}

// returnCold gives the policy back a bounded number of the objects that wait on hosts where no put can go.
// Those would count as room, and some have replicas elsewhere.
func (l *Leader) returnCold() {
	effort := planEffort - l.returnHeldBack(planEffort)
	for h, list := range l.ranking.cold.byHost {
		if l.openHost(h, nil) {
			continue
		}
		for ; len(list.items) > 0 && effort > 0; effort-- {
			if id := l.ranking.takeCold(h); id != index.None {
				l.ranking.policy().Return(id)
			}
		}
	}
}

// coldHost returns the host whose list has the next candidate for the replica being placed, or nil if the policy has.
func (pl *placer) coldHost() *host {
	usable := func(h *host) bool { return pl.ranking.cold.byHost[h] != nil && pl.anyEligible(h) }
	switch {
	case pl.ranking.cold.bytes == 0:
		return nil
	case pl.confined() && pl.ranking.cold.byHost[pl.host] == nil:
		return nil
	case pl.confined():
		return pl.host
	case !pl.noCold && !usable(pl.lastCold):
		pl.lastCold = pl.roomiest(usable)
		pl.noCold = pl.lastCold == nil
	}
	return pl.lastCold
}
