package allocator

import (
	"math/bits"

	"github.com/mooncake/mooncake/internal/offheap"
)

// Free blocks are listed by size class: a power of two, cut into steps. Two
// bitmaps find the next class that has a block, as in TLSF.
const (
	stepBits = 4
	steps    = 1 << stepBits
	// ownClassTries bounds the search in a request's own class, whose blocks may
	// be too short. Without it, a hole of exactly the wanted size would stay unused.
	ownClassTries = 4
)

type blockID = uint32

const none blockID = 0

type block struct {
	Range
	prev, next blockID
}

// blocks is the set of free blocks, found by size and by either edge.
type blocks struct {
	all             []block // all[none] is scratch space
	unused          blockID
	byOffset, byEnd *offheap.Table
	heads           [64][steps]blockID
	powersInUse     uint64
	stepsInUse      [64]uint16
}

func newBlocks() blocks {
	return blocks{all: make([]block, 1), byOffset: offheap.NewTable(0), byEnd: offheap.NewTable(0)}
}

func classOf(n uint64) (power, step int) {
	if n < steps {
		return 0, int(n)
	}
	shift := bits.Len64(n) - 1 - stepBits
	return shift + 1, int(n>>shift) - steps
}

func (b *blocks) at(id blockID) Range { return b.all[id].Range }

// starting returns the block that starts at offset, or none.
func (b *blocks) starting(offset uint64) blockID {
	for search := b.byOffset.Search(offheap.Hash(offset)); ; {
		if id := search.Next(); id == none || b.all[id].Offset == offset {
			return id
		}
	}
}

// ending returns the block that ends at offset, or none.
func (b *blocks) ending(offset uint64) blockID {
	for search := b.byEnd.Search(offheap.Hash(offset)); ; {
		if id := search.Next(); id == none || b.all[id].End() == offset {
			return id
		}
	}
}

func (b *blocks) add(r Range) {
	id := b.unused
	if id == none {
		id = blockID(len(b.all))
		b.all = append(b.all, block{})
	}
	b.unused = b.all[id].next
	b.list(id, r)
	b.byOffset.Add(offheap.Hash(r.Offset), id)
	b.byEnd.Add(offheap.Hash(r.End()), id)
}

// resize moves one edge of a block, which costs half of removing and adding it.
func (b *blocks) resize(id blockID, r Range) {
	old := b.unlist(id)
	b.list(id, r)
	if old.Offset != r.Offset {
		b.byOffset.Remove(offheap.Hash(old.Offset), id)
		b.byOffset.Add(offheap.Hash(r.Offset), id)
	} else {
		b.byEnd.Remove(offheap.Hash(old.End()), id)
		b.byEnd.Add(offheap.Hash(r.End()), id)
	}
}

// list puts a block in its size class.
func (b *blocks) list(id blockID, r Range) {
	power, step := classOf(r.Length)
	head := &b.heads[power][step]
	b.all[id] = block{Range: r, next: *head}
	b.all[*head].prev = id
	*head = id
	b.powersInUse |= 1 << power
	b.stepsInUse[power] |= 1 << step
}

func (b *blocks) unlist(id blockID) Range {
	gone := b.all[id]
	power, step := classOf(gone.Length)
	b.all[gone.next].prev = gone.prev
	if gone.prev != none {
		b.all[gone.prev].next = gone.next
	} else if b.heads[power][step] = gone.next; gone.next == none {
		if b.stepsInUse[power] &^= 1 << step; b.stepsInUse[power] == 0 {
			b.powersInUse &^= 1 << power
		}
	}
	return gone.Range
}

func (b *blocks) remove(id blockID) Range {
	gone := b.unlist(id)
	b.byOffset.Remove(offheap.Hash(gone.Offset), id)
	b.byEnd.Remove(offheap.Hash(gone.End()), id)
	b.all[id] = block{next: b.unused}
	b.unused = id
	return gone
}

// fit finds a block of at least n bytes, from the smallest class that it can.
func (b *blocks) fit(n uint64) blockID {
	power, step := classOf(n)
	for id, try := b.heads[power][step], 0; id != none && try < ownClassTries; id, try = b.all[id].next, try+1 {
		if b.all[id].Length >= n {
			return id
		}
	}
	longer := b.stepsInUse[power] >> (step + 1) << (step + 1)
	if longer == 0 {
		powers := b.powersInUse >> (power + 1) << (power + 1)
		if powers == 0 {
			return none
		}
		power = bits.TrailingZeros64(powers)
		longer = b.stepsInUse[power]
	}
	return b.heads[power][bits.TrailingZeros16(longer)]
}

func (b *blocks) largest() Range {
	if b.powersInUse == 0 {
		return Range{}
	}
	power := bits.Len64(b.powersInUse) - 1
	return b.at(b.heads[power][bits.Len16(b.stepsInUse[power])-1])
}

// around finds the block that holds all of r, which is not empty. It may start at likely.
func (b *blocks) around(r Range, likely uint64) blockID {
	holds := func(id blockID) bool { return b.all[id].Offset <= r.Offset && r.End() <= b.all[id].End() }
	if id := b.starting(r.Offset); holds(id) {
		return id
	}
	if id := b.ending(r.End()); holds(id) {
		return id
	}
	if id := b.starting(likely); holds(id) {
		return id
	}
	for id := range blockID(len(b.all)) {
		if holds(id) {
			return id
		}
	}
	return none
}
