package state

import (
	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// The policy reads a key's prospects from its place in a call, so it is told of
// whole calls: the stores of one change, and the keys of one lookup.

func (s *State) rankedKey(id index.ID) eviction.Key {
	return eviction.Key{ID: id, Hash: s.objects.Hash(s.objects.Key(id))}
}

// rankAdded hands s.added to the policy.
func (s *State) rankAdded() {
	if len(s.added) > 0 {
		s.policy.Add(s.added)
		s.added = s.added[:0]
	}
}

// rankLooked hands s.looked to the policy.
func (s *State) rankLooked(purpose pb.Lookup_Purpose) {
	switch purpose {
	case pb.Lookup_PURPOSE_VERIFY, pb.Lookup_PURPOSE_PEEK:
	case pb.Lookup_PURPOSE_READ:
		s.policy.Use(s.looked, eviction.Read)
	default:
		s.policy.Use(s.looked, eviction.Check)
	}
}

// follow shows the policy an object that is being deleted, if another member chose it.
func (s *State) follow(id index.ID) {
	if slot := s.objects.Extra(id); slot.ranked && !slot.changing {
		s.rankAdded()
		s.policy.Follow(id)
	}
}

func (s *State) unrank(id index.ID) {
	if s.objects.Extra(id).ranked {
		s.rankAdded()
		s.policy.Remove(s.rankedKey(id))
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
		s.added = append(s.added, eviction.Key{ID: id, Hash: hash})
	default:
		s.unpark(id)
		s.unrank(id)
	}
	slot.ranked, slot.diskReads = ranked, 0
}
