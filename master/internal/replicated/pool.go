// This file keeps running totals and indexes of the mounted segments, so that no request has to go
// through all of them.

package replicated

import (
	"math"
	"slices"
	"sort"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/wire"
)

// pool is derived from the segments, and is not stored. Every change of a segment's free space is
// reported to took or gave.
type pool struct {
	ring  []*Segment // by id
	room  []uint64   // see View.Room
	named byName[*Segment]

	hosts     []*Host
	hostNamed map[string]*Host
	// size and free cover the segments that are not draining.
	size, free uint64
	draining   int
	// gaps is set while the ring still lists segments that the entry being applied has dropped.
	gaps bool
}

func newPool() pool { return pool{named: byName[*Segment]{}, hostNamed: map[string]*Host{}} }

// byName lists items by a name that several may share, in the order in which they were added.
type byName[T comparable] map[string][]T

func (x byName[T]) add(name string, item T) { x[name] = append(x[name], item) }

func (x byName[T]) remove(name string, item T) {
	if x[name] = without(x[name], item); len(x[name]) == 0 {
		delete(x, name)
	}
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}

// Segments lists the mounted segments by id.
func (v *View) Segments() []*Segment { return v.pool.ring }

// SegmentsNamed lists those with that address, by id.
func (v *View) SegmentsNamed(name string) []*Segment { return v.pool.named[name] }

// Space returns the size and the free bytes of the segments that are not draining.
func (v *View) Space() (size, free uint64) { return v.pool.size, v.pool.free }

// AnyDraining reports whether a segment is being emptied.
func (v *View) AnyDraining() bool { return v.pool.draining > 0 }

// Room has a note for each of Segments, in which the leader may write how much would fit there. A note
// goes back to the largest number whenever its segment gains free space, so it is never too low. In
// a full pool, a search for space then reads one short array instead of every segment.
func (v *View) Room() []uint64 { return v.pool.room }

// withSegment adds to a list that is in the order of the ids.
func withSegment(list []*Segment, seg *Segment) []*Segment {
	return slices.Insert(list, placeIn(list, seg), seg)
}

func placeIn(list []*Segment, seg *Segment) int {
	return sort.Search(len(list), func(i int) bool { return list[i].Id > seg.Id })
}

// add takes a segment whose free space is known. Only one that has been taken up has an id below another's.
func (p *pool) add(seg *Segment) {
	at := placeIn(p.ring, seg)
	p.ring, p.room = slices.Insert(p.ring, at, seg), slices.Insert(p.room, at, math.MaxUint64)
	for i, moved := range p.ring[at:] {
		if moved == seg || moved.place >= 0 {
			moved.place = at + i
		}
	}
	p.named[seg.Address] = withSegment(p.named[seg.Address], seg)
	p.joinHost(seg)
	p.count(seg, 1)
}

// count adds a segment to the totals, or with a sign of -1 takes it out.
func (p *pool) count(seg *Segment, sign int) {
	if seg.Draining() {
		p.draining += sign
	} else {
		size, free := uint64(sign)*seg.Size, uint64(sign)*seg.Available()
		p.size, p.free, seg.host.size, seg.host.free = p.size+size, p.free+free, seg.host.size+size, seg.host.free+free
	}
}

// remove leaves the ring to closeGaps, so that an entry which drops thousands of segments moves the others only once.
func (p *pool) remove(seg *Segment) {
	p.named.remove(seg.Address, seg)
	p.count(seg, -1)
	p.leaveHost(seg)
	seg.place, p.gaps = -1, true
}

func (p *pool) closeGaps() {
	if !p.gaps {
		return
	}
	p.gaps, p.ring = false, slices.DeleteFunc(p.ring, func(seg *Segment) bool { return seg.place < 0 })
	for i, seg := range p.ring {
		seg.place, p.room[i] = i, p.room[seg.place]
	}
	p.room = p.room[:len(p.ring)]
}

func (p *pool) took(seg *Segment, bytes uint64) {
	if !seg.Draining() {
		p.free, seg.host.free = p.free-bytes, seg.host.free-bytes
	}
}

func (p *pool) gave(seg *Segment, bytes uint64) {
	p.took(seg, -bytes)
	p.room[seg.place] = math.MaxUint64
}

// Trial lets a plan try allocations, to see what would fit. Apply takes them all back
// before it does anything else, so they never become part of the state.
type Trial struct {
	pool    *pool
	journal allocator.Journal
	steps   []trialStep // one for each change in the journal
}

type trialStep struct {
	seg   *Segment
	bytes uint64
	freed bool
}

// Trial returns the state's one trial. While it has changes, the segments' free space shows them.
func (v *View) Trial() *Trial { return &v.trial }

// Allocate takes an extent of 1 to seg.Largest() bytes.
func (t *Trial) Allocate(seg *Segment, length uint64) wire.Extent {
	r, ok := t.journal.Allocate(seg.space, length)
	if ok {
		t.steps = append(t.steps, trialStep{seg, r.Length, false})
		t.pool.took(seg, r.Length)
	}
	return wire.Extent{Segment: seg.Id, Offset: r.Offset, Length: r.Length}
}

// Free gives back an extent of seg.
func (t *Trial) Free(seg *Segment, e wire.Extent) {
	t.journal.Free(seg.space, rangeOf(e))
	t.steps = append(t.steps, trialStep{seg, e.Length, true})
	t.pool.gave(seg, e.Length)
}

// Mark names the trial's present point. The first is 0.
func (t *Trial) Mark() int { return t.journal.Mark() }

// Rewind undoes every change made since mark.
func (t *Trial) Rewind(mark int) {
	t.journal.Rewind(mark)
	for _, step := range t.steps[mark:] {
		if step.freed {
			t.pool.took(step.seg, step.bytes)
		} else {
			t.pool.gave(step.seg, step.bytes)
		}
	}
	t.steps = slices.Delete(t.steps, mark, len(t.steps))
}

func rangeOf(e wire.Extent) allocator.Range {
	return allocator.Range{Offset: e.Offset, Length: e.Length}
}
