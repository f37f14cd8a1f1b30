package eviction

import (
	"github.com/mooncake/mooncake/internal/offheap"
)

const (
	// A bucket is one cache line. Its first slots are for keys that were asked
	// for and not yet stored, so that a flood of misses cannot push out the rest.
	slots      = 12
	askedSlots = 2
	minBuckets = 16384
)

// ghosts remembers keys that have no object, by a fingerprint. It is lossy: a
// full bucket forgets its oldest, and one key in 5,000 is taken for another.
type ghosts struct {
	buckets offheap.Array[bucket]
	// As in linear hashing, buckets below split use one more bit of the hash.
	mask, split uint32
}

type bucket struct {
	prints  [slots]uint16 // 0 in an empty slot
	epochs  [slots]epoch
	classes [slots]class
	_       [4]byte
}

// ghost is a slot, or none if in is nil.
type ghost struct {
	in   *bucket
	slot int
}

func (g ghost) asked() bool { return g.slot < askedSlots }
func (g ghost) life() life  { return life{g.in.epochs[g.slot], g.in.classes[g.slot]} }
func (g ghost) forget()     { g.in.prints[g.slot] = 0 }

func newGhosts() ghosts {
	g := ghosts{mask: minBuckets - 1}
	g.buckets.Grow(g.mask)
	return g
}

// growToward adds a bucket if there is no room for n evicted keys. A print does
// not say which half of a split bucket it belongs in, so both keep it.
func (g *ghosts) growToward(n int) {
	added := g.mask + 1 + g.split
	if int(added)*(slots-askedSlots) >= n {
		return
	}
	g.buckets.Grow(added)
	*g.buckets.At(added) = *g.buckets.At(g.split)
	if g.split++; g.split > g.mask {
		g.mask, g.split = g.mask<<1|1, 0
	}
}

func (g *ghosts) locate(hash uint64) (in *bucket, fingerprint uint16) {
	i := uint32(hash) & g.mask
	if i < g.split {
		i = uint32(hash) & (g.mask<<1 | 1)
	}
	return g.buckets.At(i), max(1, uint16(hash>>48))
}

func (g *ghosts) prefetch(hash uint64) {
	in, _ := g.locate(hash)
	offheap.Prefetch(in)
}

func (g *ghosts) find(hash uint64) ghost {
	in, fingerprint := g.locate(hash)
	for slot, other := range &in.prints {
		if other == fingerprint {
			return ghost{in, slot}
		}
	}
	return ghost{}
}

// remember notes a key that was asked for, or else evicted.
func (g *ghosts) remember(hash uint64, l life, asked bool, now epoch) {
	in, fingerprint := g.locate(hash)
	slot, end := askedSlots, slots
	if asked {
		slot, end = 0, askedSlots
	}
	oldest := -1 // an age and a slot in one number, which spares the loop its branches
	for ; slot < end; slot++ {
		age := int(now - in.epochs[slot])
		if in.prints[slot] == 0 {
			age = 1 << 16
		}
		oldest = max(oldest, age*slots+slots-1-slot)
	}
	slot = slots - 1 - oldest%slots
	in.prints[slot], in.epochs[slot], in.classes[slot] = fingerprint, l.began, l.class
}
