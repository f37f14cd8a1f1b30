package offheap

import (
	"math/rand/v2"
	"testing"
)

func has(t *Table, hash, id uint32) bool {
	for search := t.Search(hash); ; {
		if next := search.Next(); next == id || next == 0 {
			return next == id
		}
	}
}

func TestTableMatchesASet(t *testing.T) {
	for name, test := range map[string]struct {
		ids  uint32
		hash func(id uint32) uint32
	}{
		"mixed":                   {150_000, func(id uint32) uint32 { return id * 0x9e3779b1 }},
		"shared and wrapping":     {2_000, func(id uint32) uint32 { return -(id / 8) }},
		"alike in the high bits":  {30_000, func(id uint32) uint32 { return id % (1 << partBits) }},
		"skewed in the high bits": {100_000, func(id uint32) uint32 { return id * 0x9e3779b1 >> (id % 4) }},
	} {
		t.Run(name, func(t *testing.T) {
			table, want, random := NewTable(0), map[uint32]bool{}, rand.New(rand.NewPCG(1, 1))
			for range 3 * test.ids / 2 {
				id := 1 + random.Uint32N(test.ids)
				if want[id] {
					table.Remove(test.hash(id), id)
					delete(want, id)
				} else {
					table.Add(test.hash(id), id)
					want[id] = true
				}
			}
			for id := uint32(1); id <= test.ids; id += 7 {
				if has(table, test.hash(id), id) != want[id] {
					t.Fatalf("id %d: present should be %v", id, want[id])
				}
			}
			if table.Len() != len(want) {
				t.Fatalf("Len is %d, want %d", table.Len(), len(want))
			}
		})
	}
}
