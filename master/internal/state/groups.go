package state

import (
	"iter"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/paged"
	"github.com/mooncake/mooncake/master/internal/index"
)

// groups links the objects that were put under one group name. A lookup of one
// leases all, and they are evicted together. Removal takes them one by one.
type groups struct {
	byName  *index.Index[group] // by tenant and name
	members paged.Array[link]   // by object, for those that are grouped
	name    []byte              // scratch space
}

type group struct {
	readAt clock.Time // the last lookup of any member
	some   index.ID   // a member
}

// link places an object in its group's ring.
type link struct{ group, prev, next index.ID }

func (s *State) joinGroup(id index.ID, name []byte) {
	if len(name) == 0 {
		return
	}
	g, key := &s.groups, codec.NewReader(s.objects.Key(id))
	g.name = append(codec.AppendBytes(g.name[:0], key.Bytes()), name...)
	g.members.Grow(id)
	s.objects.Extra(id).grouped = true
	hash := g.byName.Hash(g.name)
	found := g.byName.Find(g.name, hash)
	if found == index.None {
		found = g.byName.Insert(g.name, hash, nil)
		g.byName.Extra(found).some, *g.members.At(id) = id, link{found, id, id}
		return
	}
	next := g.byName.Extra(found).some
	prev := g.members.At(next).prev
	*g.members.At(id) = link{found, prev, next}
	g.members.At(prev).next, g.members.At(next).prev = id, id
}

func (s *State) leaveGroup(id index.ID) {
	if !s.objects.Extra(id).grouped {
		return
	}
	g := &s.groups
	if l := *g.members.At(id); l.next == id {
		g.byName.Delete(l.group)
	} else {
		g.members.At(l.prev).next, g.members.At(l.next).prev = l.next, l.prev
		g.byName.Extra(l.group).some = l.next
	}
}

// groupOf returns nil for an object that has no group.
func (s *State) groupOf(id index.ID) *group {
	if !s.objects.Extra(id).grouped {
		return nil
	}
	return s.groups.byName.Extra(s.groups.members.At(id).group)
}

// fellows yields the other members of an object's group.
func (s *State) fellows(id index.ID) iter.Seq[index.ID] {
	return func(yield func(index.ID) bool) {
		if !s.objects.Extra(id).grouped {
			return
		}
		for other := s.groups.members.At(id).next; other != id && yield(other); {
			other = s.groups.members.At(other).next
		}
	}
}

// catchUp gives an object the latest use of its group, and reports whether that was
// news. Doing this when it is about to be evicted keeps a lookup's cost constant.
func (s *State) catchUp(id index.ID) bool {
	g, slot := s.groupOf(id), s.objects.Extra(id)
	if g == nil || g.readAt <= slot.readAt {
		return false
	}
	slot.readAt = g.readAt
	return true
}
