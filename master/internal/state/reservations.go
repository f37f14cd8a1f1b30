package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/table"
)

// reservation is space that a session may write to. Its ID is 0 while it is unused.
type reservation struct {
	object.Replica
	stash bool
	place uint32           // in reservations.places
	only  [1]object.Extent // spares the usual replica an allocation
	// usedIn is the plan that commits or releases it.
	usedIn *Plan
}

// reservations is those of one session. Each put makes and drops one, so they are reused.
type reservations struct {
	byID   *table.Table
	places []*reservation // from 1
	unused []uint32
}

func newReservations() reservations {
	return reservations{byID: table.New(0), places: make([]*reservation, 1)}
}

func (rs *reservations) len() int { return rs.byID.Len() }

// find returns nil if there is none with that id.
func (rs *reservations) find(id uint64) *reservation {
	for search := rs.byID.Search(table.Hash(id)); ; {
		if res := rs.places[search.Next()]; res == nil || res.ID == id {
			return res
		}
	}
}

func (rs *reservations) add(replica object.Replica, stash bool) (res *reservation) {
	if n := len(rs.unused); n > 0 {
		res, rs.unused = rs.places[rs.unused[n-1]], rs.unused[:n-1]
	} else {
		res = &reservation{place: uint32(len(rs.places))}
		rs.places = append(rs.places, res)
	}
	res.ID, res.Extents, res.stash = replica.ID, append(res.only[:0], replica.Extents...), stash
	rs.byID.Add(table.Hash(res.ID), res.place)
	return res
}

func (rs *reservations) remove(res *reservation) {
	rs.byID.Remove(table.Hash(res.ID), res.place)
	res.ID, res.usedIn, rs.unused = 0, nil, append(rs.unused, res.place)
	if rs.len() == 0 && len(rs.unused) > pb.MaxKeys {
		*rs = newReservations()
	}
}

func (rs *reservations) all() iter.Seq[*reservation] {
	return func(yield func(*reservation) bool) {
		for _, res := range rs.places[1:] {
			if res.ID != 0 && !yield(res) {
				return
			}
		}
	}
}

func (rs *reservations) inOrder() []*reservation {
	return slices.SortedFunc(rs.all(), func(a, b *reservation) int { return cmp.Compare(a.ID, b.ID) })
}
