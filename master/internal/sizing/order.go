package sizing

// maxKeys bounds the keys that outlast a compaction. There is room for as many uses again until the next.
const maxKeys = 1 << 15

// order has keys in the order of their last use. A use appends an entry, and leaves the key's earlier one empty.
type order struct {
	entries []entry
	placeOf map[uint64]int32
	// sums is a Fenwick tree over the sizes of the entries, and total their sum.
	sums  []uint64
	total uint64
}

type entry struct {
	hash  uint64
	size  uint64 // 0 unless cause is Evicted
	cause Cause
	moved bool
}

// find returns a key's entry, and the size of the keys that have been used since.
func (o *order) find(hash uint64) (_ entry, between uint64) {
	place, known := o.placeOf[hash]
	if !known {
		return entry{cause: neverStored}, 0
	}
	between = o.total
	for i := place + 1; i > 0; i &= i - 1 {
		between -= o.sums[i-1]
	}
	return o.entries[place], between
}

func (o *order) resize(place int32, size uint64) {
	change := size - o.entries[place].size
	o.entries[place].size, o.total = size, o.total+change
	for i := int(place); i < len(o.sums); i |= i + 1 {
		o.sums[i] += change
	}
}

// use makes a key the last one used.
func (o *order) use(hash, size uint64) {
	if place, known := o.placeOf[hash]; known {
		o.resize(place, 0)
		o.entries[place].moved = true
	}
	if len(o.entries) == len(o.sums) {
		o.compact(func(uint64) bool { return true })
	}
	place := int32(len(o.entries))
	o.entries, o.placeOf[hash] = append(o.entries, entry{hash: hash}), place
	o.resize(place, size)
}

// renew is use for a key that a large enough pool would have. It reports false for any other.
func (o *order) renew(hash uint64) bool {
	place, known := o.placeOf[hash]
	if known = known && o.entries[place].cause == Evicted; known {
		o.use(hash, o.entries[place].size)
	}
	return known
}

// vacate notes that a key takes no space in any pool.
func (o *order) vacate(hash uint64, cause Cause) {
	if place, known := o.placeOf[hash]; known {
		o.resize(place, 0)
		o.entries[place].cause = cause
	}
}

// compact keeps the last maxKeys keys that are wanted.
func (o *order) compact(wanted func(hash uint64) bool) {
	kept := o.entries[:0]
	for _, e := range o.entries {
		if !e.moved && wanted(e.hash) {
			kept = append(kept, e)
		}
	}
	kept = kept[:copy(kept, kept[max(0, len(kept)-maxKeys):])]
	*o = order{entries: kept, placeOf: make(map[uint64]int32, len(kept)), sums: make([]uint64, max(64, 2*len(kept)))}
	for i, e := range kept {
		o.placeOf[e.hash], o.sums[i], o.total = int32(i), e.size, o.total+e.size
	}
	for i, sum := range o.sums {
		if parent := i | (i + 1); parent < len(o.sums) {
			o.sums[parent] += sum
		}
	}
}
