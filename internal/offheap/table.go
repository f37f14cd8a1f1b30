// This file has Table, which finds ids by hash, for owners that keep the keys themselves.
//
// A search costs one cache miss as a rule, and no step takes longer as the table
// grows: it is a directory of open-addressed parts, which split one at a time
// (extendible hashing). It holds no pointer per id for the collector to trace.
//
// Searches may run side by side, but a change must run alone.

package offheap

import (
	"math/bits"
	"math/rand/v2"
	"slices"
)

const (
	minSlots = 8
	// A hash's low partBits choose the slot, and its high bits the part. A part
	// doubles until it has all of the former, and again once it has all of the latter.
	partBits = 14
	maxDepth = 32 - partBits
)

// A slot is empty if its id is 0. Invariant: no empty slot lies between an id
// and the slot that its hash chooses. See TestTableMatchesASet.
type slot struct{ hash, id uint32 }

type part struct {
	slots []slot
	count int
	depth uint8 // how many high bits its hashes share
}

// Table holds ids above 0. Several may have one hash.
type Table struct {
	parts  []*part
	depth  uint8
	count  int
	memory Memory
}

// NewTable returns a table with room for about n ids.
func NewTable(n int) *Table {
	size := min(max(minSlots, 1<<bits.Len(uint(n+n/2))), 1<<partBits)
	return &Table{parts: []*part{{slots: make([]slot, size)}}}
}

var seed = rand.Uint64()

// Hash is a hash for keys that are numbers.
func Hash(n uint64) uint32 {
	high, low := bits.Mul64(n^seed, 0x9e3779b97f4a7c15)
	return uint32((high ^ low) * 0xd6e8feb86659fd93 >> 32)
}

// Len is the number of ids.
func (t *Table) Len() int { return t.count }

func (t *Table) partOf(hash uint32) *part { return t.parts[uint64(hash)<<t.depth>>32] }

// Search goes through the ids of one hash. It is void once the table changes.
type Search struct {
	slots    []slot
	hash, at uint32
}

// Search starts a search.
func (t *Table) Search(hash uint32) Search { return Search{t.partOf(hash).slots, hash, hash} }

// Next returns the next id, or 0.
func (s *Search) Next() uint32 {
	for {
		here := s.slots[s.at&uint32(len(s.slots)-1)]
		if s.at++; here.hash == s.hash || here.id == 0 {
			return here.id
		}
	}
}

// Prefetch starts to load what a search will read first.
func (t *Table) Prefetch(hash uint32) {
	slots := t.partOf(hash).slots
	Prefetch(&slots[hash&uint32(len(slots)-1)])
}

// Add adds an id.
func (t *Table) Add(hash, id uint32) {
	p := t.partOf(hash)
	for ; 4*p.count >= 3*len(p.slots); p = t.partOf(hash) {
		t.enlarge(p, hash)
	}
	p.add(slot{hash, id})
	t.count++
}

func (p *part) add(s slot) {
	at, mask := s.hash, uint32(len(p.slots)-1)
	for p.slots[at&mask].id != 0 {
		at++
	}
	p.slots[at&mask] = s
	p.count++
}

// Remove removes an id that was added with this hash.
func (t *Table) Remove(hash, id uint32) {
	p := t.partOf(hash)
	slots, hole, mask := p.slots, hash, uint32(len(p.slots)-1)
	for ; slots[hole&mask].id != id; hole++ {
		if slots[hole&mask].id == 0 {
			panic("offheap: the id to remove is not there")
		}
	}
	for at := hole + 1; slots[at&mask].id != 0; at++ {
		if next := slots[at&mask]; (at-next.hash)&mask >= at-hole {
			slots[hole&mask], hole = next, at
		}
	}
	slots[hole&mask] = slot{}
	p.count--
	t.count--
}

// enlarge doubles or splits the part of that hash.
func (t *Table) enlarge(p *part, hash uint32) {
	old := p.slots
	if len(old) < 1<<partBits || p.depth == maxDepth {
		p.slots = make([]slot, 2*len(old))
	} else {
		old = slices.Clone(old)
		clear(p.slots)
		t.addSibling(p, hash)
	}
	p.count = 0
	for _, s := range old {
		if s.id != 0 {
			t.partOf(s.hash).add(s)
		}
	}
}

// addSibling gives the upper half of a part's hashes to a new part.
func (t *Table) addSibling(p *part, hash uint32) {
	if p.depth == t.depth {
		doubled := make([]*part, 2*len(t.parts))
		for i := range doubled {
			doubled[i] = t.parts[i/2]
		}
		t.parts, t.depth = doubled, t.depth+1
	}
	width := uint64(1) << (t.depth - p.depth)
	first := uint64(hash) << t.depth >> 32 &^ (width - 1)
	p.depth++
	sibling := &part{slots: Make[slot](&t.memory, len(p.slots)), depth: p.depth}
	for i := first + width/2; i < first+width; i++ {
		t.parts[i] = sibling
	}
}
