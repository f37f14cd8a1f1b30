// This file has the segments whose memory outlives their holder's process.
//
// When the holder's session ends, such a segment is away. It leaves the pool, and its replicas count as lost for
// all that reads them. But its space is still accounted for, so that a successor finds each byte as the records say.

package replicated

import (
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/wire"
)

// KeptFormat is the format that brought kept segments.
const KeptFormat = 2

// keeping is the part of a Segment that is kept.
type keeping struct {
	kept bool
	// These are the versions of the topology and the roster in which it was last taken up.
	resumedIn, resumedInRoster uint64
}

// ResumedIn returns 0 twice for a segment that has had one holder.
func (seg *Segment) ResumedIn() (topology, roster uint64) { return seg.resumedIn, seg.resumedInRoster }

// Away returns the segment of that id if it waits for a successor of its holder, and otherwise nil. It has no holder.
func (v *View) Away(id wire.SegmentID) *Segment { return v.away[id] }

func (v *View) mountedOrAway(id wire.SegmentID) *Segment {
	if seg := v.segments[id]; seg != nil {
		return seg
	}
	return v.away[id]
}

// AnyAway reports whether there is such a segment.
func (v *View) AnyAway() bool { return len(v.away) > 0 }

// AwaySegments yields those in no order.
func (v *View) AwaySegments() iter.Seq[*Segment] { return maps.Values(v.away) }

// Kept returns the kept segment of a region, mounted or away, or nil.
func (v *View) Kept(region uint64) *Segment { return v.keptByRegion[region] }

// AnyKept reports whether there is one.
func (v *View) AnyKept() bool { return len(v.keptByRegion) > 0 }

// Forgotten reports whether a replica is lost for good.
func (v *View) Forgotten(r wire.Replica) bool {
	return slices.ContainsFunc(r.Extents, func(e wire.Extent) bool { return v.mountedOrAway(e.Segment) == nil })
}

// Keep is Mount for a segment that is kept.
func (e *Entry) Keep(c *Session, seg *wire.Segment) {
	*e = appendSegment(wire.AppendUints(*e, opKeep, c.ID()), seg)
}

// Resume gives a kept segment to a session, as it is now described. Its id and its size stay.
func (e *Entry) Resume(c *Session, seg *wire.Segment) {
	*e = appendSegment(wire.AppendUints(*e, opResume, c.ID()), seg)
}

// Forget drops a segment that is away.
func (e *Entry) Forget(seg *Segment) { e.add(opForget, uint64(seg.Id)) }

func (a *applier) keep() error {
	seg, err := a.mount()
	if err == nil {
		err = a.check(a.counters.Format >= KeptFormat && a.keptByRegion[seg.Region] == nil)
	}
	if err == nil {
		seg.kept, a.keptByRegion[seg.Region] = true, seg
	}
	return err
}

// leave takes a kept segment from its holder.
func (a *applier) leave(seg *Segment) {
	delete(a.segments, seg.Id)
	a.pool.remove(seg)
	a.counters.Topology++
	seg.countCharges(-1)
	a.setAway(proto.CloneOf(seg.Segment), seg.space, seg.charges)
	a.observer.Left(seg.Id)
}

func (s *State) setAway(described *wire.Segment, space *allocator.Allocator, charges []charge) {
	seg := &Segment{Segment: described, space: space, charges: charges, keeping: keeping{kept: true}}
	s.away[seg.Id], s.keptByRegion[seg.Region] = seg, seg
}

func (a *applier) resume() error {
	c, described := a.sessions[a.r.Uint()], readSegment(&a.r)
	// The session of a holder that was killed may not have expired yet.
	if held := a.segments[described.Id]; a.r.Err() == nil && held != nil && held.kept {
		held.holder.segments = without(held.holder.segments, held)
		a.leave(held)
	}
	earlier := a.away[described.Id]
	if err := a.check(c.live() && earlier != nil && earlier.Size == described.Size && a.keptByRegion[described.Region] == nil); err != nil {
		return err
	}
	delete(a.away, earlier.Id)
	delete(a.keptByRegion, earlier.Region)
	a.counters.Topology++
	a.counters.Roster++ // See state.Leader.fenced.
	seg := a.addSegment(described, c)
	seg.space, seg.keeping, a.keptByRegion[seg.Region] = earlier.space, keeping{true, a.counters.Topology, a.counters.Roster}, seg
	seg.charges = earlier.charges
	seg.countCharges(1)
	a.pool.add(seg)
	a.observer.Mounted(seg)
	return nil
}

func (a *applier) forgetAway() error {
	seg := a.away[a.r.Uint32()]
	if err := a.check(seg != nil); err != nil {
		return err
	}
	delete(a.away, seg.Id)
	delete(a.keptByRegion, seg.Region)
	a.observer.Dropped(seg.Id)
	return nil
}

// appendKept writes two of a snapshot's tables: the mounted segments that are kept, and those that are away.
func (v *View) appendKept(b []byte) []byte {
	mounted := matching(v.segments, func(seg *Segment) bool { return seg.kept })
	b = wire.AppendUints(b, uint64(len(mounted)))
	for _, seg := range mounted {
		b = wire.AppendUints(b, uint64(seg.Id), seg.resumedIn, seg.resumedInRoster)
	}
	b = wire.AppendUints(b, uint64(len(v.away)))
	for _, seg := range inOrder(v.away) {
		b = appendSegment(b, seg.Segment)
	}
	return b
}

func (s *restorer) readKept(r *wire.Reader) {
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		if seg := s.segments[r.Uint32()]; seg != nil && s.keptByRegion[seg.Region] == nil {
			seg.keeping, s.keptByRegion[seg.Region] = keeping{true, r.Uint(), r.Uint()}, seg
		} else {
			r.Fail()
		}
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		if seg := readSegment(r); s.vacant(seg.Id) && s.keptByRegion[seg.Region] == nil {
			s.setAway(seg, nil, nil)
		} else {
			r.Fail()
		}
	}
}
