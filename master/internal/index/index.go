// Package index maps keys to encoded objects, compactly.
//
// A master may hold 100 million keys, so the index has no pointer per key for
// the garbage collector to trace, and no step that takes longer as it grows.
//
// Any number of goroutines may read an Index while none changes it.
package index

import (
	"bytes"
	"hash/maphash"
	"iter"

	"github.com/mooncake/mooncake/internal/offheap"
)

// ID names an entry for as long as it exists. IDs are dense, start at 1, are
// reused, and differ between masters.
type ID = uint32

// None is the ID of no entry.
const None ID = 0

// stride is the number of keys between one stage of Anticipate's prefetching and the next.
const stride = 4

type entry[T any] struct {
	at          address // of the key, followed by the value; while unused, the next unused ID
	keyLength   uint32  // 0 while unused
	valueLength uint32
	extra       T
}

// Index holds a key, a value and a T, which must be free of pointers, per entry.
type Index[T any] struct{ entries[T] }

type entries[T any] struct {
	seed   maphash.Seed
	byHash *offheap.Table
	arena  arena
	byID   offheap.Array[entry[T]]
	end    ID
	unused ID
}

// New returns an empty index.
func New[T any]() *Index[T] {
	x := &Index[T]{entries[T]{seed: maphash.MakeSeed(), byHash: offheap.NewTable(0), end: 1}}
	x.byID.Grow(None)
	return x
}

// Len is the number of entries.
func (x *entries[T]) Len() int { return x.byHash.Len() }

// End is above every ID in use.
func (x *entries[T]) End() ID { return x.end }

// InUse reports whether an ID from 1 to End-1 names an entry.
func (x *entries[T]) InUse(id ID) bool { return x.byID.At(id).keyLength != 0 }

// Hash is the hash that Find and Insert take.
func (x *entries[T]) Hash(key []byte) uint64 { return maphash.Bytes(x.seed, key) }

// Find returns the entry of key, or None.
func (x *entries[T]) Find(key []byte, hash uint64) ID {
	for search := x.byHash.Search(uint32(hash)); ; {
		if id := search.Next(); id == None || bytes.Equal(x.Key(id), key) {
			return id
		}
	}
}

// Lookahead is what Anticipate remembers from one key of a batch to the next.
type Lookahead [4 * stride]ID

// Anticipate prefetches memory for a batch of keys. Call it before the Find of hashes[i], for each i in turn.
// Find waits for three loads, one after another: the hash table, the entry and the key. Anticipate starts each
// of them some keys ahead.
//
// It returns the first entry that had the hash hashes[i] when it looked, some calls ago, or None.
func (x *entries[T]) Anticipate(likely *Lookahead, hashes []uint64, i int) ID {
	if i == 0 {
		for early := -3 * stride; early < 0; early++ {
			x.anticipate(likely, hashes, early)
		}
	}
	x.anticipate(likely, hashes, i)
	return likely[uint(i)%uint(len(likely))]
}

func (x *entries[T]) anticipate(likely *Lookahead, hashes []uint64, i int) {
	n, ring := uint(len(hashes)), uint(len(likely))
	if at := uint(i + 3*stride); at < n {
		x.byHash.Prefetch(uint32(hashes[at]))
	}
	if at := uint(i + 2*stride); at < n {
		search := x.byHash.Search(uint32(hashes[at]))
		likely[at%ring] = search.Next()
		offheap.Prefetch(x.byID.At(likely[at%ring]))
	}
	if at := uint(i + stride); at < n {
		if e := x.byID.At(likely[at%ring]); e.keyLength != 0 {
			offheap.PrefetchBytes(x.arena.bytes(e.at, e.keyLength+e.valueLength))
		}
	}
}

// Key returns an entry's key, valid until the entry changes.
func (x *entries[T]) Key(id ID) []byte {
	e := x.byID.At(id)
	return x.arena.bytes(e.at, e.keyLength)
}

// Value returns an entry's value, valid until the entry changes.
func (x *entries[T]) Value(id ID) []byte {
	e := x.byID.At(id)
	return x.arena.bytes(e.at, e.keyLength+e.valueLength)[e.keyLength:]
}

// Extra returns an entry's T, which starts as zero.
func (x *entries[T]) Extra(id ID) *T { return &x.byID.At(id).extra }

// All yields the IDs that are in use.
func (x *entries[T]) All() iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for id := ID(1); id < x.end; id++ {
			if x.InUse(id) && !yield(id) {
				return
			}
		}
	}
}

// Reader has the methods of an index that add, change and delete nothing.
type Reader[T any] struct{ *entries[T] }

// Reader returns the index without the means to change it.
func (x *Index[T]) Reader() Reader[T] { return Reader[T]{&x.entries} }

// Insert adds a key, which is not empty and not present.
func (x *Index[T]) Insert(key []byte, hash uint64, value []byte) ID {
	id := x.unused
	if id == None {
		id = x.end
		x.end++
		x.byID.Grow(id)
	}
	e := x.byID.At(id)
	x.unused = ID(e.at)
	*e = entry[T]{at: x.arena.store(key, value), keyLength: uint32(len(key)), valueLength: uint32(len(value))}
	x.byHash.Add(uint32(hash), id)
	return id
}

// SetValue replaces an entry's value.
func (x *Index[T]) SetValue(id ID, value []byte) {
	e := x.byID.At(id)
	at := x.arena.store(x.Key(id), value)
	x.arena.release(e.at, e.keyLength+e.valueLength)
	e.at, e.valueLength = at, uint32(len(value))
}

// Delete removes an entry.
func (x *Index[T]) Delete(id ID) {
	e := x.byID.At(id)
	x.byHash.Remove(uint32(x.Hash(x.Key(id))), id)
	x.arena.release(e.at, e.keyLength+e.valueLength)
	*e = entry[T]{at: address(x.unused)}
	x.unused = id
}
