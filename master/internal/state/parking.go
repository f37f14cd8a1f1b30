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
	sign    int32 // of parkedAt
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

func (p *parking) park(id index.ID, until clock.Time) { heap.Push(p, parked{id, until}) }

// unpark takes an object out of its parking, if it is in one.
func (s *State) unpark(id index.ID) {
	switch at := int(s.objects.Extra(id).parkedAt); {
	case at > 0:
		heap.Remove(&s.leased, at-1)
	case at < 0:
		heap.Remove(&s.pinned, -at-1)
	}
}

func (p *parking) note(i int) { p.objects.Extra(p.items[i].id).parkedAt = p.sign * int32(i+1) }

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
	p.objects.Extra(p.items[last].id).parkedAt = 0
	p.items = p.items[:last]
	return nil
}
