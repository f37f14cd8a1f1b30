package replicated

import (
	"iter"

	"github.com/mooncake/mooncake/internal/offheap"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// valueGroups ties together the objects that were put under one name. A lookup of one gives all of them a
// value lease, and they are evicted together. Removal takes them one by one.
type valueGroups struct {
	byName  *index.Index[valueGroup] // by tenant and name
	members offheap.Array[ringPlace] // by object, for those that are grouped
	name    []byte                   // scratch space
}

type valueGroup struct {
	readAt sys.Time // see ValueGroupReadAt
	some   index.ID // a member
}

// ringPlace is an object's place in the circular list of its value group's members.
type ringPlace struct{ group, prev, next index.ID }

func (s *State) joinValueGroup(id index.ID, name []byte) {
	if len(name) == 0 {
		return
	}
	g, key := &s.valueGroups, wire.NewReader(s.objects.Key(id))
	g.name = append(wire.AppendBytes(g.name[:0], key.Bytes()), name...)
	g.members.Grow(id)
	s.objects.Extra(id).grouped = true
	hash := g.byName.Hash(g.name)
	found := g.byName.Find(g.name, hash)
	if found == index.None {
		found = g.byName.Insert(g.name, hash, nil)
		g.byName.Extra(found).some, *g.members.At(id) = id, ringPlace{found, id, id}
		return
	}
	next := g.byName.Extra(found).some
	prev := g.members.At(next).prev
	*g.members.At(id) = ringPlace{found, prev, next}
	g.members.At(prev).next, g.members.At(next).prev = id, id
}

func (s *State) leaveValueGroup(id index.ID) {
	if !s.objects.Extra(id).grouped {
		return
	}
	g := &s.valueGroups
	if l := *g.members.At(id); l.next == id {
		g.byName.Delete(l.group)
	} else {
		g.members.At(l.prev).next, g.members.At(l.next).prev = l.next, l.prev
		g.byName.Extra(l.group).some = l.next
	}
}

// ValueGroupReadAt points to the time of the last lookup of any object in this object's value group, or is nil if
// it is in none. The time is not replicated, and the caller may set it.
func (v *View) ValueGroupReadAt(id index.ID) *sys.Time {
	if !v.objects.Extra(id).grouped {
		return nil
	}
	return &v.valueGroups.byName.Extra(v.valueGroups.members.At(id).group).readAt
}

// RestOfValueGroup yields the other members of an object's value group.
func (v *View) RestOfValueGroup(id index.ID) iter.Seq[index.ID] {
	return func(yield func(index.ID) bool) {
		if !v.objects.Extra(id).grouped {
			return
		}
		for other := v.valueGroups.members.At(id).next; other != id && yield(other); {
			other = v.valueGroups.members.At(other).next
		}
	}
}
