package replicated

import (
	"iter"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/wire"
)

// Identity is what a client says of itself, and the id that its session gets.
type Identity struct {
	ID, Nonce    uint64
	Tenant, Name string
}

// Session is one client's membership of the cluster. It owns the client's segments and reservations.
type Session struct {
	identity     Identity
	tenant       *Tenant
	reservations reservations
	lanes        [wire.MaxLanes]lane
	endedIn      uint64
	segments     []*Segment
	disk         *Disk
}

// lane holds the latest change that arrived on one of a client's lanes. If the client sends that change again,
// it gets the same outcome, and nothing is done twice.
type lane struct {
	sequence uint64
	outcome  []byte
}

// ID is unique in the cluster.
func (c *Session) ID() uint64 { return c.identity.ID }

// Identity is what the client said of itself.
func (c *Session) Identity() Identity { return c.identity }

// EndedIn is 0 while the session lives. After that it is the version of the first roster (the list of live
// sessions that holders get) which leaves the session out.
func (c *Session) EndedIn() uint64 { return c.endedIn }

// Segments lists what the session has mounted, by id.
func (c *Session) Segments() []*Segment { return c.segments }

// Disk is nil for a client without one.
func (c *Session) Disk() *Disk { return c.disk }

// LastChange returns the sequence number and the encoded outcome of a lane's latest change.
func (c *Session) LastChange(lane uint32) (sequence uint64, outcome []byte) {
	return c.lanes[lane].sequence, c.lanes[lane].outcome
}

// Reservation returns nil if the session has none of that id.
func (c *Session) Reservation(id uint64) *Reservation { return c.reservations.find(id) }

// Reservations yields the session's reservations.
func (c *Session) Reservations() iter.Seq[*Reservation] { return c.reservations.all() }

// ReservationCount is the number of those.
func (c *Session) ReservationCount() int { return c.reservations.len() }

// Segment is memory that a holder has mounted.
type Segment struct {
	*wire.Segment // never changed, so answers may share it
	holder        *Session
	space         *allocator.Allocator
	drainingSince uint64
	place         int // in pool.ring
	host          *Host
	charges       []charge
	keeping
}

// Holder is the session that mounted the segment.
func (seg *Segment) Holder() *Session { return seg.holder }

// Available is the number of free bytes.
func (seg *Segment) Available() uint64 { return seg.space.Available() }

// Largest is the size of a free extent that is within a sixteenth of the largest.
func (seg *Segment) Largest() uint64 { return seg.space.Largest() }

// Draining reports whether the segment is being emptied.
func (seg *Segment) Draining() bool { return seg.drainingSince != 0 }

// DrainingSince is the version of the topology in which the drain began, or a later one after a restore.
func (seg *Segment) DrainingSince() uint64 { return seg.drainingSince }

// Disk is a holder's disk tier. It outlives the holder's session, and with it the
// records of what it has, so that a restarted holder can offer those values again.
//
// Invariant: a copy on disk counts only while the object lists it. What is removed or replaced
// meanwhile is thus never served again, whatever the disk has. See state/testdata/disk_of_an_absent_holder.txt.
type Disk struct {
	*wire.Segment // replaced, never changed; its Session is 0 while the holder is away
	holder        *Session
}

// Holder is nil while the disk's holder is away.
func (d *Disk) Holder() *Session { return d.holder }
