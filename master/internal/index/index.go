// Package index maps keys to encoded objects, compactly.
//
// A master may hold 100 million keys, so the index has no pointer per key for
// the garbage collector to trace, and no step that takes longer as it grows.
//
// An Index is not safe for concurrent use.
package index

import (
	"bytes"
	"hash/maphash"

	"github.com/mooncake/mooncake/internal/paged"
	"github.com/mooncake/mooncake/internal/prefetch"
	"github.com/mooncake/mooncake/internal/table"
)

// ID names an entry for as long as it exists. IDs are dense, start at 1, are
// reused, and differ between masters.
type ID = uint32

// None is the ID of no entry.
const None ID = 0

// stride is how many keys apart Anticipate starts the loads for one.
const stride = 4

type entry[T any] struct {
	at          address // of the key, followed by the value; while unused, the next unused ID
	keyLength   uint32  // 0 while unused
	valueLength uint32
	extra       T
}

// Index holds a key, a value and a T, which must be free of pointers, per entry.
type Index[T any] struct {
	seed    maphash.Seed
	byHash  *table.Table
	arena   arena
	entries paged.Array[entry[T]]
	end     ID
	unused  ID
	likely  [4 * stride]ID // see Anticipate
}

// New returns an empty index.
func New[T any]() *Index[T] {
	x := &Index[T]{seed: maphash.MakeSeed(), byHash: table.New(0), end: 1}
	x.entries.Grow(None)
	return x
}

// Len is the number of entries.
func (x *Index[T]) Len() int { return x.byHash.Len() }

// End is above every ID in use.
func (x *Index[T]) End() ID { return x.end }

// InUse reports whether an ID from 1 to End-1 names an entry.
func (x *Index[T]) InUse(id ID) bool { return x.entries.At(id).keyLength != 0 }

// Hash is the hash that Find and Insert take.
func (x *Index[T]) Hash(key []byte) uint64 { return maphash.Bytes(x.seed, key) }

// Find returns the entry of key, or None.
func (x *Index[T]) Find(key []byte, hash uint64) ID {
	for search := x.byHash.Search(uint32(hash)); ; {
		if id := search.Next(); id == None || bytes.Equal(x.Key(id), key) {
			return id
		}
	}
}

// Anticipate is called before the Find of hashes[i], for each i in turn. Find waits
// for three loads, one after another; this starts each of them some keys ahead.
// It returns the first entry that had that hash some calls ago, or None.
func (x *Index[T]) Anticipate(hashes []uint64, i int) ID {
	if i == 0 {
		for early := -3 * stride; early < 0; early++ {
			x.anticipate(hashes, early)
		}
	}
	x.anticipate(hashes, i)
	return x.likely[uint(i)%uint(len(x.likely))]
}

func (x *Index[T]) anticipate(hashes []uint64, i int) {
	n, ring := uint(len(hashes)), uint(len(x.likely))
	if at := uint(i + 3*stride); at < n {
		x.byHash.Prefetch(uint32(hashes[at]))
	}
	if at := uint(i + 2*stride); at < n {
		search := x.byHash.Search(uint32(hashes[at]))
		x.likely[at%ring] = search.Next()
		prefetch.Item(x.entries.At(x.likely[at%ring]))
	}
	if at := uint(i + stride); at < n {
		if e := x.entries.At(x.likely[at%ring]); e.keyLength != 0 {
			prefetch.Bytes(x.arena.bytes(e.at, e.keyLength+e.valueLength))
		}
	}
}

// Key returns an entry's key, valid until the entry changes.
func (x *Index[T]) Key(id ID) []byte {
	e := x.entries.At(id)
	return x.arena.bytes(e.at, e.keyLength)
}

// Value returns an entry's value, valid until the entry changes.
func (x *Index[T]) Value(id ID) []byte {
	e := x.entries.At(id)
	return x.arena.bytes(e.at, e.keyLength+e.valueLength)[e.keyLength:]
}

// Extra returns an entry's T, which starts as zero.
func (x *Index[T]) Extra(id ID) *T { return &x.entries.At(id).extra }

// Insert adds a key, which is not empty and not present.
func (x *Index[T]) Insert(key []byte, hash uint64, value []byte) ID {
	id := x.unused
	if id == None {
		id = x.end
		x.end++
		x.entries.Grow(id)
	}
	e := x.entries.At(id)
	x.unused = ID(e.at)
	*e = entry[T]{at: x.arena.store(key, value), keyLength: uint32(len(key)), valueLength: uint32(len(value))}
	x.byHash.Add(uint32(hash), id)
	return id
}

// SetValue replaces an entry's value.
func (x *Index[T]) SetValue(id ID, value []byte) {
	e := x.entries.At(id)
	at := x.arena.store(x.Key(id), value)
	x.arena.release(e.at, e.keyLength+e.valueLength)
	e.at, e.valueLength = at, uint32(len(value))
}

// Delete removes an entry.
func (x *Index[T]) Delete(id ID) {
	e := x.entries.At(id)
	x.byHash.Remove(uint32(x.Hash(x.Key(id))), id)
	x.arena.release(e.at, e.keyLength+e.valueLength)
	*e = entry[T]{at: address(x.unused)}
	x.unused = id
}
