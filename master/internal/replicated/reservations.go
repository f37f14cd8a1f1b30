package replicated

import (
	"cmp"
	"iter"
	"slices"

	"github.com/mooncake/mooncake/internal/offheap"
	"github.com/mooncake/mooncake/internal/wire"
)

// Reservation is space that a session may write to. Its ID is 0 while the struct is unused.
type Reservation struct {
	wire.Replica
	stash bool
	place uint32         // in reservations.places
	only  [1]wire.Extent // spares the usual replica an allocation
	// UsedIn is where the leader notes the plan that commits or releases the reservation. It is not
	// replicated.
	UsedIn any
}

// Stash reports whether the space was reserved ahead for the client's next puts, and not for a particular key.
func (res *Reservation) Stash() bool { return res.stash }

// reservations holds those of one session. Each put makes and drops one, so their structs are reused.
type reservations struct {
	byID   *offheap.Table
	places []*Reservation // place 0 is nil, and stands for "not found"
	unused []uint32
}

func newReservations() reservations {
	return reservations{byID: offheap.NewTable(0), places: make([]*Reservation, 1)}
}

func (rs *reservations) len() int { return rs.byID.Len() }

// find returns nil if there is none with that id.
func (rs *reservations) find(id uint64) *Reservation {
	for search := rs.byID.Search(offheap.Hash(id)); ; {
		if res := rs.places[search.Next()]; res == nil || res.ID == id {
			return res
		}
	}
}

func (rs *reservations) add(replica wire.Replica, stash bool) (res *Reservation) {
	if n := len(rs.unused); n > 0 {
		res, rs.unused = rs.places[rs.unused[n-1]], rs.unused[:n-1]
	} else {
		res = &Reservation{place: uint32(len(rs.places))}
		rs.places = append(rs.places, res)
	}
	res.ID, res.Extents, res.stash = replica.ID, append(res.only[:0], replica.Extents...), stash
	rs.byID.Add(offheap.Hash(res.ID), res.place)
	return res
}

func (rs *reservations) remove(res *Reservation) {
	rs.byID.Remove(offheap.Hash(res.ID), res.place)
	res.ID, res.UsedIn, rs.unused = 0, nil, append(rs.unused, res.place)
	if rs.len() == 0 && len(rs.unused) > wire.MaxKeys {
		*rs = newReservations()
	}
}

func (rs *reservations) all() iter.Seq[*Reservation] {
	return func(yield func(*Reservation) bool) {
		for _, res := range rs.places[1:] {
			if res.ID != 0 && !yield(res) {
				return
			}
		}
	}
}

func (rs *reservations) inOrder() []*Reservation {
	return slices.SortedFunc(rs.all(), func(a, b *Reservation) int { return cmp.Compare(a.ID, b.ID) })
}
