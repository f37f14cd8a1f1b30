// Package allocator decides where in a segment an object's bytes go. It is a
// building block of the master, not a stable API.
//
// It deals in offsets and never touches the memory, which is on another host.
// It tracks free blocks only, so an allocation costs it no memory, and it never
// rounds a size up, so objects of one size fill a segment to the last that fits.
// The log records the offsets it chose, so its strategy can change between
// releases without changing what a replay means.
//
// An Allocator is not safe for concurrent use; its owner serialises calls.
package allocator

import (
	"cmp"
	"fmt"
	"slices"
)

// Sizes that are a multiple of alignment come from the front of a block and
// others from its back, so that odd sizes do not shift the rest off cache lines.
const alignment = 64

// Range is a span of a segment.
type Range struct{ Offset, Length uint64 }

// End is the first offset past r.
func (r Range) End() uint64 { return r.Offset + r.Length }

// Allocator manages the offsets of one segment.
//
// Invariant: no two free blocks touch. The blocks therefore depend only on
// which bytes are free, so a follower that replays the leader's choices finds
// each in constant time: at the edge of a block, or where it has just freed.
// See TestLeaderFollowerAndRebuildAgree.
type Allocator struct {
	size, available uint64
	blocks          blocks
	lastFreed       uint64 // the offset of the block that the last Free ended in
}

// New returns an allocator for size bytes, all free.
func New(size uint64) *Allocator {
	a := &Allocator{size: size, blocks: newBlocks()}
	a.free(Range{0, size})
	return a
}

// Rebuild returns an allocator in which exactly the given ranges are in use. It
// sorts them in place, and fails if they overlap or leave the segment.
func Rebuild(size uint64, used []Range) (*Allocator, error) {
	slices.SortFunc(used, func(x, y Range) int { return cmp.Compare(x.Offset, y.Offset) })
	a := &Allocator{size: size, blocks: newBlocks()}
	var next uint64
	for _, r := range used {
		if r.Offset < next || !a.contains(r) {
			return nil, fmt.Errorf("range %v overlaps another or leaves a segment of %d bytes", r, size)
		}
		a.free(Range{next, r.Offset - next})
		next = r.End()
	}
	a.free(Range{next, size - next})
	return a, nil
}

// Size is the length of the segment.
func (a *Allocator) Size() uint64 { return a.size }

// Available is the number of free bytes.
func (a *Allocator) Available() uint64 { return a.available }

// Largest is the length of a free block within a sixteenth of the longest.
// Allocating that many bytes succeeds, unless it is zero.
func (a *Allocator) Largest() uint64 { return a.blocks.largest().Length }

// Allocate takes n contiguous bytes, n > 0.
func (a *Allocator) Allocate(n uint64) (Range, bool) {
	id := a.blocks.fit(n)
	if id == none {
		return Range{}, false
	}
	block := a.blocks.at(id)
	r := Range{block.Offset, n}
	if n%alignment != 0 {
		r.Offset = block.End() - n
	}
	a.carve(id, r)
	return r, true
}

// Claim takes a range that another allocator chose, and fails unless all of it
// is free. It takes constant time for any choice that Allocate can make and
// for the range that was freed last, and otherwise searches.
func (a *Allocator) Claim(r Range) error {
	if a.contains(r) {
		if id := a.blocks.around(r, a.lastFreed); id != none {
			a.carve(id, r)
			return nil
		}
	}
	return fmt.Errorf("range %v is not free in a segment of %d bytes", r, a.size)
}

// Free returns a range that is in use.
func (a *Allocator) Free(r Range) { a.lastFreed = a.free(r) }

func (a *Allocator) contains(r Range) bool {
	return r.Length > 0 && r.Length <= a.size && r.Offset <= a.size-r.Length
}

// free returns the offset of the block that r became part of.
func (a *Allocator) free(r Range) uint64 {
	if r.Length == 0 {
		return r.Offset
	}
	a.available += r.Length
	before, after := a.blocks.ending(r.Offset), a.blocks.starting(r.End())
	if before != none && after != none {
		r.Length, after = r.Length+a.blocks.remove(after).Length, none
	}
	switch {
	case before != none:
		r = Range{a.blocks.at(before).Offset, a.blocks.at(before).Length + r.Length}
		a.blocks.resize(before, r)
	case after != none:
		r.Length += a.blocks.at(after).Length
		a.blocks.resize(after, r)
	default:
		a.blocks.add(r)
	}
	return r.Offset
}

// carve takes r out of the free block that holds it.
func (a *Allocator) carve(id blockID, r Range) {
	block := a.blocks.at(id)
	front, back := Range{block.Offset, r.Offset - block.Offset}, Range{r.End(), block.End() - r.End()}
	switch {
	case front.Length > 0:
		if a.blocks.resize(id, front); back.Length > 0 {
			a.blocks.add(back)
		}
	case back.Length > 0:
		a.blocks.resize(id, back)
	default:
		a.blocks.remove(id)
	}
	a.available -= r.Length
}
