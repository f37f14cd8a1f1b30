// This file lets a put evict on the host where it wants space, under a policy that ranks the whole pool.
//
// The put takes candidates from the policy until it has enough on that host. Those on other hosts are cold: they wait
// in a list for each host, in the policy's order, and are the first to go when a put wants space there. They can be
// read meanwhile, which returns them to the policy. A host whose list is long has room, as if that were free space.
//
// Under quotas each tenant has such lists, and its candidates also go cold when another tenant is to give (shares.go).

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
}

type coldList struct {
	sifted, items []coldItem // in that order
	bytes         uint64
}

func (list *coldList) len() int { return len(list.sifted) + len(list.items) }

func (c *coldLists) count(list *coldList, bytes uint64) {
	list.bytes, c.bytes = list.bytes+bytes, c.bytes+bytes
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
	cold := &r.sidingFor(item.id).cold
	list := obtain(cold.byHost, h)
	if r.sidings != nil {
		r.sift(cold, list)
		r.sift(cold, list)
	}
	list.items = append(list.items, item)
	cold.count(list, item.size)
	r.objects.Extra(item.id).ParkedAt = inColdList
}

// sift drops the next item of a list if that is no longer cold. A tenant that never gives takes nothing from its
// lists, while each of its values goes cold again after each read. Two steps for each new item keep them short.
func (r *ranking) sift(cold *coldLists, list *coldList) {
	if len(list.items) == 0 {
		list.sifted, list.items = nil, list.sifted
	}
	if len(list.items) == 0 {
		return
	}
	item := list.items[0]
	if list.items = list.items[1:]; r.stillCold(item) == index.None {
		cold.count(list, -item.size)
	} else {
		list.sifted, r.objects.Extra(item.id).ParkedAt = append(list.sifted, item), inColdList
	}
}

// takeCold takes the first item of a host's list, which is not empty. It returns None if that object is no longer cold.
func (r *ranking) takeCold(cold *coldLists, h *host) index.ID {
	list := cold.byHost[h]
	from := &list.items
	if len(list.sifted) > 0 {
		from = &list.sifted
	}
	item := (*from)[0]
	*from = (*from)[1:]
	if cold.count(list, -item.size); list.len() == 0 {
		delete(cold.byHost, h)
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
		r.heldBack[seg] = append(r.heldBack[seg], item)
	}
	r.objects.Extra(item.id).ParkedAt = inColdList
}

// returnHeldBack gives the policy back at most so many objects whose segments are no longer away, and returns their number.
func (l *Leader) returnHeldBack(most int) (n int) {
	for seg, items := range l.ranking.heldBack {
		for ; len(items) > 0 && n < most && l.Away(seg) == nil; n++ {
			if id := l.ranking.stillCold(items[len(items)-1]); id != index.None {
				l.ranking.policy().Return(id)
			}
			items = items[:len(items)-1]
		}
		if l.ranking.heldBack[seg] = items; len(items) == 0 {
			delete(l.ranking.heldBack, seg)
		}
	}
	return n
}

// returnCold gives the policy back a bounded number of the objects that wait on hosts where no put can go.
// Those would count as room, and some have replicas elsewhere.
func (l *Leader) returnCold() {
	effort := l.returnColdOf(&l.ranking.cold, planEffort-l.returnHeldBack(planEffort))
	for t, s := range l.ranking.sidings {
		if effort = l.returnColdOf(&s.cold, effort); t.Keys() == 0 {
			delete(l.ranking.sidings, t)
		}
	}
}

func (l *Leader) returnColdOf(cold *coldLists, effort int) (left int) {
	for h, list := range cold.byHost {
		if l.openHost(h, nil) {
			continue
		}
		for ; list.len() > 0 && effort > 0; effort-- {
			if id := l.ranking.takeCold(cold, h); id != index.None {
				l.ranking.policy().Return(id)
			}
		}
	}
	return effort
}

// coldHost returns the host whose list has the next candidate for the replica being placed, or nil if the policy has.
func (pl *placer) coldHost() *host {
	usable := func(h *host) bool {
		return pl.siding.cold.byHost[h] != nil && (pl.shedding != nil || pl.anyEligible(h))
	}
	switch {
	case pl.siding.cold.bytes == 0:
		return nil
	case pl.confined() && pl.siding.cold.byHost[pl.host] == nil:
		return nil
	case pl.confined():
		return pl.host
	case !pl.noCold && !usable(pl.lastCold):
		pl.lastCold = pl.roomiest(usable)
		pl.noCold = pl.lastCold == nil
	}
	return pl.lastCold
}
