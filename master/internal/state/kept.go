// This file has the leader's part in segments that outlive their holders; see replicated/kept.go.
//
// Invariant: a replica on a segment that is away counts again only if its object has listed it all along. Whatever
// removes or replaces the value meanwhile drops that replica. See testdata/kept.txt.

package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// FindKept says which of a file's regions the master has the records of, if any, and whether it can keep records at all.
func (l *Leader) FindKept(regions []uint64) *wire.FindKeptReply {
	reply := &wire.FindKeptReply{CanKeep: l.Counters().Format >= replicated.KeptFormat}
	if i := slices.IndexFunc(regions, func(region uint64) bool { return l.Kept(region) != nil }); i >= 0 {
		reply.Region = regions[i]
	}
	return reply
}

// planResume gives a session the segment that its memory was before.
func (p *Plan) planResume(c *session, request *wire.MountRequest, described *wire.Segment) error {
	earlier := p.Kept(request.Resumes)
	if earlier == nil || earlier.Size != described.Size {
		// The session ends, since its client has exposed memory that it must now replace.
		p.tail.End(c)
		return ErrNoSession
	}
	subjects := []subject{{kind: region, id: earlier.Region}}
	if holder := earlier.Holder(); holder != nil && holder != c {
		subjects = append(subjects, holdingsOf(holder))
	}
	if err := p.take(subjects...); err != nil {
		return err
	}
	described.Id = earlier.Id
	p.tail.Resume(c, described)
	p.resumed++
	p.counts.Remounts++
	return nil
}

// waitingOn returns, for each replica of an object that is lost but could come back, a segment of it that is away.
func (r *reader) waitingOn(id index.ID) (away []wire.SegmentID) {
	if id == index.None || !r.AnyAway() {
		return nil
	}
	for _, replica := range r.Object(id, &r.spareDecoder).Replicas {
		if i := slices.IndexFunc(replica.Extents, func(e wire.Extent) bool { return r.Away(e.Segment) != nil }); i >= 0 && !r.Forgotten(replica) {
			away = append(away, replica.Extents[i].Segment)
		}
	}
	return away
}

// recoverable is like standing, but leaves in the replicas that could come back.
func (r *reader) recoverable(id index.ID) wire.Object {
	o := r.object(id)
	if o.Replicas = slices.DeleteFunc(o.Replicas, r.Forgotten); o.Spilled() && r.Disk(o.OnDisk.Disk) == nil {
		o.OnDisk = wire.OnDisk{}
	}
	return o
}

// ageAbsences counts the time for which each segment has been away under this leader, and reports whether any is overdue.
func (l *Leader) ageAbsences(step time.Duration) (due bool) {
	for seg := range l.AwaySegments() {
		l.absences[seg.Id] += step
		due = due || l.absences[seg.Id] >= l.config.Offload.TTL
	}
	return due
}

func (p *Plan) forgetOverdue() {
	overdue := slices.DeleteFunc(slices.Collect(p.AwaySegments()), func(seg *segment) bool { return p.absences[seg.Id] < p.config.Offload.TTL })
	slices.SortFunc(overdue, func(a, b *segment) int { return cmp.Compare(a.Id, b.Id) })
	for _, seg := range overdue {
		p.entry.Forget(seg)
	}
}

// withoutResumed is the topology for a client of release 0.1.0 that has not seen a segment leave, or nil if that is
// not so. Such a client would go on using the old address under that id. So it is first sent a version without the segment.
func (m *member) withoutResumed(has uint64) *wire.Topology {
	if !m.AnyKept() {
		return nil
	}
	whole, version := m.topologyNews.whole(m.Counters().Topology), uint64(0)
	segments := slices.DeleteFunc(slices.Clone(whole.Segments), func(described *wire.Segment) bool {
		resumedIn, _ := m.Segment(described.Id).ResumedIn()
		if has == 0 || resumedIn <= has+1 {
			return false
		}
		version = max(version, resumedIn-1)
		return true
	})
	if version == 0 {
		return nil
	}
	return &wire.Topology{Version: version, Segments: segments, Disks: whole.Disks}
}
