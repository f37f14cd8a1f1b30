package state

import (
	"container/heap"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/master/internal/index"
)

// parking holds eviction candidates that cannot go yet, soonest first. Left in
// the policy's line, they would be stepped over again by every put.
type parking struct {
	objects *index.Index[slot]
	items   []parked
}

type parked struct {
	id    index.ID
	until clock.Time
}

func (p *parking) first() parked {
	if len(p.items) == 0 {
		return parked{}
	}
	return p.items[0]
}

func (s *State) park(in *parking, id index.ID, until clock.Time) {
	s.objects.Extra(id).parkedPinned = in == &s.pinned
	heap.Push(in, parked{id, until})
}

// unpark takes an object out of its parking, if it is in one.
func (s *State) unpark(id index.ID) {
	switch slot := s.objects.Extra(id); {
	case slot.parkedAt == 0:
	case slot.parkedPinned:
		heap.Remove(&s.pinned, int(slot.parkedAt-1))
	default:
		heap.Remove(&s.leased, int(slot.parkedAt-1))
	}
}

func (p *parking) Len() int           { return len(p.items) }
func (p *parking) Less(i, j int) bool { return p.items[i].until < p.items[j].until }

func (p *parking) Swap(i, j int) {
	p.items[i], p.items[j] = p.items[j], p.items[i]
	p.objects.Extra(p.items[i].id).parkedAt = uint32(i + 1)
	p.objects.Extra(p.items[j].id).parkedAt = uint32(j + 1)
}

func (p *parking) Push(item any) {
	p.items = append(p.items, item.(parked))
	p.objects.Extra(item.(parked).id).parkedAt = uint32(len(p.items))
}

func (p *parking) Pop() any {
	last := len(p.items) - 1
	p.objects.Extra(p.items[last].id).parkedAt = 0
	p.items = p.items[:last]
	return nil
}
