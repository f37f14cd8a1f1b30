package allocator

// Journal makes changes to any number of allocators and takes them back, each
// in constant time. The leader plans with one, and leaves the real changes to
// the log. The allocators must see no other change before the rewind.
type Journal struct{ changes []change }

type change struct {
	in    *Allocator
	r     Range
	freed bool
	block uint64 // if freed: the offset of the block that r joined
}

// Allocate is a.Allocate, recorded.
func (j *Journal) Allocate(a *Allocator, n uint64) (Range, bool) {
	r, ok := a.Allocate(n)
	if ok {
		j.changes = append(j.changes, change{in: a, r: r})
	}
	return r, ok
}

// Free is a.Free, recorded.
func (j *Journal) Free(a *Allocator, r Range) {
	j.changes = append(j.changes, change{in: a, r: r, freed: true, block: a.free(r)})
}

// Mark names the present state, for Rewind. The first mark is 0.
func (j *Journal) Mark() int { return len(j.changes) }

// Rewind undoes every change made since mark.
func (j *Journal) Rewind(mark int) {
	for i := len(j.changes) - 1; i >= mark; i-- {
		if c := j.changes[i]; c.freed {
			c.in.carve(c.in.blocks.starting(c.block), c.r)
		} else {
			c.in.free(c.r)
		}
	}
	clear(j.changes[mark:])
	j.changes = j.changes[:mark]
}
