package state

import (
	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// ranking stands before the policy, which reads a key's prospects from its place in
// a call, and so is told of whole calls: the stores of one change, or the keys of
// one lookup. The last call is held back until its answer has been sent.
type ranking struct {
	policy eviction.Policy // Use it through ranked.
	keys   []eviction.Key
	// The keys were stored, or else looked up with that access.
	stored bool
	access eviction.Access
	// open is set while the change that stores them is being applied.
	open bool
}

// ranked returns the policy, once it knows all that has happened.
func (s *State) ranked() eviction.Policy {
	if len(s.ranking.keys) > 0 {
		s.Rank()
	}
	return s.ranking.policy
}

// Rank does the work that the last lookup or change has left. Otherwise the next will.
func (s *State) Rank() {
	switch r := &s.ranking; {
	case len(r.keys) == 0:
	case r.stored:
		r.policy.Add(r.keys)
	default:
		r.policy.Use(r.keys, r.access)
	}
	s.ranking.keys, s.ranking.open = s.ranking.keys[:0], false
}

func (s *State) noteAdded(key eviction.Key) {
	r := &s.ranking
	if !r.open {
		s.Rank()
		r.stored, r.open = true, true
	}
	r.keys = append(r.keys, key)
}

func (s *State) rankedKey(id index.ID) eviction.Key {
	return eviction.Key{ID: id, Hash: s.objects.Hash(s.objects.Key(id))}
}

// noteLooked takes s.looked. The ranking must be up to date.
func (s *State) noteLooked(purpose pb.Lookup_Purpose) {
	if purpose == pb.Lookup_PURPOSE_VERIFY || purpose == pb.Lookup_PURPOSE_PEEK {
		return
	}
	r := &s.ranking
	r.keys, s.looked, r.stored, r.access = s.looked, r.keys, false, eviction.Check
	if purpose == pb.Lookup_PURPOSE_READ {
		r.access = eviction.Read
	}
}

// follow shows the policy an object that is being deleted, if another member chose it.
func (s *State) follow(id index.ID) {
	if slot := s.objects.Extra(id); slot.ranked && !slot.changing {
		s.ranked().Follow(id)
	}
}

func (s *State) unrank(id index.ID) {
	if s.objects.Extra(id).ranked {
		s.ranked().Remove(s.rankedKey(id))
	}
}

func rankable(o *object.Object) bool { return !o.HardPin && len(o.Replicas) > 0 }

// setRanked follows an object into memory and out of it.
func (s *State) setRanked(id index.ID, hash uint64, ranked bool) {
	slot := s.objects.Extra(id)
	switch {
	case ranked == slot.ranked:
		return
	case ranked:
		s.noteAdded(eviction.Key{ID: id, Hash: hash})
	default:
		s.unpark(id)
		s.unrank(id)
	}
	slot.ranked, slot.diskReads = ranked, 0
}
