// Package replicated is the state that all masters agree on: sessions, segments,
// disks, reservations, objects and quotas. It also has the formats in which that state is
// stored, log entries and snapshots. It decides nothing, and has no clock or lock.
//
// Only State.Apply changes it. All other code, above all the leader's planning, gets a View, which can only
// read. So a change of leader has nothing to roll back.
//
// Invariant: every byte of a segment is free, reserved, in an object, or cooling.
// View.Audit checks this, after every step of TestRandomHistoriesKeepTheInvariants.
package replicated

import (
	"iter"
	"maps"
	"slices"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// View reads the replicated state. What its methods return is not to be changed, and
// is valid until the next entry applies.
type View struct {
	counters Counters
	sessions map[uint64]*Session
	segments map[wire.SegmentID]*Segment
	away     map[wire.SegmentID]*Segment
	disks    map[wire.SegmentID]*Disk
	objects  *index.Index[Slot] // by scoped key: the tenant, then the key
	cooling  []Cooling          // oldest first
	tenants  tenants
	lesson   []byte

	// These are derived from the above, and are not stored.
	pool         pool
	liveNamed    byName[*Session]
	diskByRegion map[uint64]*Disk
	keptByRegion map[uint64]*Segment
	totals       Totals
	valueGroups  valueGroups
	census       census
	trial        Trial
}

// Lesson is what some leader's eviction policy had learned, in that policy's own format. It may be empty.
func (v *View) Lesson() []byte { return v.lesson }

// Counters are the state's single numbers.
type Counters struct {
	// Format is that of the entries and snapshots that the cluster writes now.
	Format uint64
	// Cluster is random, and 0 until the first leader has chosen it.
	Cluster uint64
	// Applied counts the entries that have taken effect.
	Applied uint64
	// NextID is the id of the next session or reservation.
	NextID      uint64
	NextSegment wire.SegmentID
	// Topology is raised when the segments or the disks change.
	Topology uint64
	// Roster is raised when a session ends with space reserved, and when a kept segment is taken up. Holders
	// then fetch the new list of live sessions, and cut off the writers that are not on it.
	Roster uint64
}

// Totals are the bytes that are neither free nor in an object.
type Totals struct {
	// Reserved is held by live sessions. Stashed is the part of it that awaits no particular put.
	Reserved, Stashed uint64
	// SetAside is reserved by sessions that have ended, and may still be writing.
	SetAside uint64
	Cooling  uint64
}

// Cooling is an extent that has left its object, but that a reader may still be copying.
type Cooling struct {
	wire.Extent
	// Since is on this member's clock, and 0 after a restore.
	Since sys.Time
}

// Slot lies beside each object in the index. Its exported fields hold one member's own notes on the object:
// they are not replicated, and anyone may write them. They are kept here so that a lookup reads the index
// entry and the notes with one cache miss.
type Slot struct {
	// ReadAt is the time of the last lookup, or 0. It outlasts a replacement of the value. Lookups run
	// side by side, so they write it atomically.
	ReadAt    sys.Time
	ParkedAt  int32 // its place among the objects that cannot be evicted yet, or 0; see state's parking
	Ranked    bool  // whether the eviction policy knows it
	Changing  bool  // whether the entry in flight alters it
	DiskReads uint8 // reads since it left memory

	grouped       bool
	snapshotEpoch uint32 // the latest snapshot that has the object, or that began before it
	soleSegment   wire.SegmentID
}

// SoleSegment is the segment that has the object's only copy. It is 0 if the object has several replicas, a
// copy on disk, or a replica that crosses segments. With it, most lookups need not decode the object.
func (s *Slot) SoleSegment() wire.SegmentID { return s.soleSegment }

// Grouped reports whether the object is in a value group.
func (s *Slot) Grouped() bool { return s.grouped }

func soleSegmentOf(o *wire.Object) wire.SegmentID {
	if len(o.Replicas) != 1 || o.Spilled() {
		return 0
	}
	extents := o.Replicas[0].Extents
	for _, e := range extents[1:] {
		if e.Segment != extents[0].Segment {
			return 0
		}
	}
	return extents[0].Segment
}

// Counters returns the state's single numbers.
func (v *View) Counters() Counters { return v.counters }

// Totals returns the bytes that are neither free nor in an object.
func (v *View) Totals() Totals { return v.totals }

// Cooling lists the extents that are cooling, oldest first.
func (v *View) Cooling() []Cooling { return v.cooling }

// Session returns nil if there is none of that id. One that has ended stays until its space has been reclaimed.
func (v *View) Session(id uint64) *Session { return v.sessions[id] }

// Sessions yields the sessions in no order. Where the order would show in an entry, use SessionsInOrder.
func (v *View) Sessions() iter.Seq[*Session] { return maps.Values(v.sessions) }

// SessionsInOrder lists the sessions that match, by id.
func (v *View) SessionsInOrder(match func(*Session) bool) []*Session {
	return matching(v.sessions, match)
}

// SessionsNamed lists the live sessions of the clients with that address.
func (v *View) SessionsNamed(name string) []*Session { return v.liveNamed[name] }

// SessionCount is the number of sessions.
func (v *View) SessionCount() int { return len(v.sessions) }

// Segment returns nil if none of that id is mounted.
func (v *View) Segment(id wire.SegmentID) *Segment { return v.segments[id] }

// Disk returns nil if the cluster knows none of that id.
func (v *View) Disk(id wire.SegmentID) *Disk { return v.disks[id] }

// DiskOf finds a disk by the id that it has given itself.
func (v *View) DiskOf(region uint64) *Disk { return v.diskByRegion[region] }

// Disks yields the disks in no order.
func (v *View) Disks() iter.Seq[*Disk] { return maps.Values(v.disks) }

// DisksInOrder lists the disks that match, by id.
func (v *View) DisksInOrder(match func(*Disk) bool) []*Disk { return matching(v.disks, match) }

// Lost reports whether part of a replica was on a segment that has gone or is away. Unmounting
// leaves the objects as they are, to stay quick; the leader removes such replicas later.
func (v *View) Lost(r wire.Replica) bool {
	return slices.ContainsFunc(r.Extents, func(e wire.Extent) bool { return v.segments[e.Segment] == nil })
}

// Objects reads the index of objects.
func (v *View) Objects() index.Reader[Slot] { return v.objects.Reader() }

// Object decodes an object into the decoder's memory, where it is valid until the decoder's next use.
func (v *View) Object(id index.ID, decoder *wire.ObjectDecoder) wire.Object {
	decoder.Reset()
	r := wire.NewReader(v.objects.Value(id))
	return decoder.Object(&r)
}

// inOrder lists a map's values by key, so that map order decides nothing.
func inOrder[K uint32 | uint64, V any](m map[K]V) []V {
	return matching(m, func(V) bool { return true })
}

func matching[K uint32 | uint64, V any](m map[K]V, match func(V) bool) []V {
	var keys []K
	for key, value := range m {
		if match(value) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	values := make([]V, len(keys))
	for i, key := range keys {
		values[i] = m[key]
	}
	return values
}
