package state

import (
	"container/heap"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// siding has the candidates that were taken from the policy and could not be evicted.
type siding struct {
	leased parking // those that wait for a value lease to end
	pinned parking // those that wait for a soft pin to end
	cold   coldLists
}

func (r *ranking) newSiding() siding {
	return siding{parking{objects: r.objects, sign: 1}, parking{objects: r.objects, sign: -1}, coldLists{byHost: map[*host]*coldList{}}}
}

// sidingOf is for use under quotas.
func (r *ranking) sidingOf(t *tenant) *siding {
	s := r.sidings[t]
	if s == nil {
		s = new(r.newSiding())
		r.sidings[t] = s
	}
	return s
}

// sidingFor returns the siding in which an object waits, if it does.
func (r *ranking) sidingFor(id index.ID) *siding {
	if r.sidings == nil {
		return &r.siding
	}
	return r.sidingOf(r.view.TenantOf(r.objects.Key(id)))
}

// parking holds eviction candidates that cannot go yet, soonest first. Left in
// the policy's queue, they would be stepped over again by every put.
type parking struct {
	objects index.Reader[replicated.Slot]
	items   []parked
	sign    int32 // 1 or -1; an object's ParkedAt is sign * (its index in items + 1)
}

type parked struct {
	id    index.ID
	until sys.Time
}

func (p *parking) first() parked {
	if len(p.items) == 0 {
		return parked{}
	}
	return p.items[0]
}

func (p *parking) park(id index.ID, until sys.Time) { heap.Push(p, parked{id, until}) }

// unpark takes an object out of its parking, if it is in one.
func (r *ranking) unpark(id index.ID) {
	switch at := int(r.objects.Extra(id).ParkedAt); {
	case at == inColdList:
		r.objects.Extra(id).ParkedAt = 0
	case at > 0:
		heap.Remove(&r.sidingFor(id).leased, at-1)
	case at < 0:
		heap.Remove(&r.sidingFor(id).pinned, -at-1)
	}
}

func (p *parking) note(i int) { p.objects.Extra(p.items[i].id).ParkedAt = p.sign * int32(i+1) }

func (p *parking) Len() int           { return len(p.items) }
func (p *parking) Less(i, j int) bool { return p.items[i].until < p.items[j].until }

func (p *parking) Swap(i, j int) {
	p.items[i], p.items[j] = p.items[j], p.items[i]
	p.note(i)
	p.note(j)
}

func (p *parking) Push(item any) {
	p.items = append(p.items, item.(parked))
	p.note(len(p.items) - 1)
}

func (p *parking) Pop() any {
	last := len(p.items) - 1
	p.objects.Extra(p.items[last].id).ParkedAt = 0
	p.items = p.items[:last]
	return nil
}
