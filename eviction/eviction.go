// Package eviction chooses which objects make room for new ones. It is a
// building block of the master, not a stable API.
//
// A policy only ranks. It knows nothing of leases or pins: the master takes
// candidates in order, evicts those it may, and returns the others later.
// Policies do no I/O, read no clock, and are not safe for concurrent use.
package eviction

import "fmt"

// ID names an object. IDs are small, above zero, and reused after Remove.
type ID = uint32

// Key is one key of a call.
type Key struct {
	// ID is 0 if the key has no object.
	ID ID
	// Hash is a well-mixed hash of the key, by which it is known again after an eviction.
	Hash uint64
}

// Access is the kind of a lookup.
type Access uint8

const (
	// Check asks whether keys exist. Engines read what they found next.
	Check Access = iota
	// Read asks for the values.
	Read
)

// Policy ranks objects for eviction. Every method takes constant time per key.
//
// Keys come in the order of their call. In an engine's calls that is a chain,
// in which a block is useless once its predecessor is gone.
type Policy interface {
	// Add starts to rank the new objects of one put.
	Add(keys []Key)
	// Use records one lookup, misses included, and puts taken objects back in line.
	Use(keys []Key, access Access)
	// Remove stops ranking an added object, taken or not.
	Remove(key Key)
	// Take takes the best victim out of the line, if there is one. After AddTo
	// it may give 0 and true, which means that it has not found one yet.
	Take() (ID, bool)
	// Return puts an added object back where it was taken, unless it is in line.
	Return(id ID)
	// Follow notes that the leader's policy chose an added object, before it is
	// removed. It is all that a follower learns of lookups.
	Follow(victim ID)
}

// Learner is a Policy that learns from what it sees.
type Learner interface {
	Policy
	// AddTo is Add for a put that names the conversation that it belongs to, by a hash. 0 is none.
	AddTo(conversation uint32, keys []Key)
	// Lesson returns what has been learned, or nil if that is nothing yet.
	Lesson() []byte
	// Teach replaces what has been learned by a lesson. It ignores one that is of another release's policy, or damaged.
	Teach(lesson []byte)
}

// The names of the policies.
const (
	Learned = "learned"
	LRU     = "lru"
)

// New returns the policy of that name. The empty name means Learned.
func New(name string) (Policy, error) {
	switch name {
	case "", Learned:
		return newLearned(), nil
	case LRU:
		return &lru{newQueues[struct{}](1)}, nil
	}
	return nil, fmt.Errorf("there is no eviction policy %q; choose %s or %s", name, Learned, LRU)
}
