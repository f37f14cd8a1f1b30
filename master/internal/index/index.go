// Package index maps keys to encoded objects, compactly.
//
// A master may hold 100 million keys, so the index has no pointer per key for
// the garbage collector to trace, and no step that takes longer as it grows: it
// is a linear-hashing table, which splits one bucket per insertion.
//
// An Index is not safe for concurrent use.
package index

import (
	"bytes"
	"hash/maphash"
	"slices"

	"github.com/mooncake/mooncake/internal/paged"
)

// ID names an entry for as long as it exists. IDs are dense, start at 1, are
// reused, and differ between masters.
type ID = uint32

// None is the ID of no entry.
const None ID = 0

type entry[T any] struct {
	at          address // of the key, followed by the value
	hash        uint32
	next        ID // in the bucket, or among the unused entries
	valueLength uint32
	keyLength   uint32 // 0 while unused
	extra       T
}

// Index holds a key, a value and a T, which must be free of pointers, per entry.
type Index[T any] struct {
	seed    maphash.Seed
	arena   arena
	entries paged.Array[entry[T]]
	end     ID
	unused  ID
	count   int

	// Buckets below split have been split, and use one more bit of the hash.
	buckets     paged.Array[ID]
	mask, split uint32

	warmed byte // keeps the loads of Warm from being optimised away
}

// New returns an empty index.
func New[T any]() *Index[T] {
	x := &Index[T]{seed: maphash.MakeSeed(), end: 1}
	x.buckets.Grow(0)
	x.entries.Grow(None)
	return x
}

// Len is the number of entries.
func (x *Index[T]) Len() int { return x.count }

// End is above every ID in use.
func (x *Index[T]) End() ID { return x.end }

// InUse reports whether an ID from 1 to End-1 names an entry.
func (x *Index[T]) InUse(id ID) bool { return x.entries.At(id).keyLength != 0 }

// Hash is the hash that Find and Insert take.
func (x *Index[T]) Hash(key []byte) uint64 { return maphash.Bytes(x.seed, key) }

// Find returns the entry of key, or None.
func (x *Index[T]) Find(key []byte, hash uint64) ID {
	for id := *x.bucket(uint32(hash)); id != None; {
		e := x.entries.At(id)
		if e.hash == uint32(hash) && bytes.Equal(x.arena.bytes(e.at, e.keyLength), key) {
			return id
		}
		id = e.next
	}
	return None
}

// Warm brings into the processor's cache what Find will read for these hashes.
// Find waits for three loads in turn; here those of many keys are in flight at once.
func (x *Index[T]) Warm(hashes []uint64) {
	var ids [64]ID
	for some := range slices.Chunk(hashes, len(ids)) {
		for i, hash := range some {
			ids[i] = *x.bucket(uint32(hash))
		}
		for range 2 { // Most chains are no longer.
			x.warmEntries(ids[:len(some)])
			for i, hash := range some {
				if e := x.entries.At(ids[i]); e.hash != uint32(hash) {
					ids[i] = e.next
				}
			}
		}
		x.warmEntries(ids[:len(some)])
		for _, id := range ids[:len(some)] {
			if e := x.entries.At(id); id != None {
				b := x.arena.bytes(e.at, e.keyLength+e.valueLength)
				x.warmed += b[0] + b[len(b)/2] + b[len(b)-1]
			}
		}
	}
}

// warmEntries reads the entry of None too, which is all zeros, to spare a branch.
func (x *Index[T]) warmEntries(ids []ID) {
	var sum uint32
	for _, id := range ids {
		sum += x.entries.At(id).hash
	}
	x.warmed += byte(sum)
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
	x.unused = e.next
	*e = entry[T]{at: x.arena.store(key, value), hash: uint32(hash),
		keyLength: uint32(len(key)), valueLength: uint32(len(value))}
	x.link(id)
	if x.count++; x.count > int(x.mask)+int(x.split) {
		x.splitOne()
	}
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
	link := x.bucket(e.hash)
	for *link != id {
		link = &x.entries.At(*link).next
	}
	*link = e.next
	x.arena.release(e.at, e.keyLength+e.valueLength)
	*e = entry[T]{next: x.unused}
	x.unused = id
	x.count--
}

func (x *Index[T]) bucket(hash uint32) *ID {
	if hash&x.mask < x.split {
		return x.buckets.At(hash & (x.mask<<1 | 1))
	}
	return x.buckets.At(hash & x.mask)
}

func (x *Index[T]) link(id ID) {
	e := x.entries.At(id)
	head := x.bucket(e.hash)
	e.next, *head = *head, id
}

func (x *Index[T]) splitOne() {
	x.buckets.Grow(x.mask + 1 + x.split)
	head := x.buckets.At(x.split)
	id := *head
	*head = None
	if x.split++; x.split > x.mask {
		x.mask, x.split = x.mask<<1|1, 0
	}
	for id != None {
		next := x.entries.At(id).next
		x.link(id)
		id = next
	}
}
