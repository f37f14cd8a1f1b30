package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// observer keeps the member's and the leader's own state in step with the entries that apply.
type observer State

func (s *observer) Stored(id index.ID, hash uint64, o *wire.Object, isNew bool) {
	s.ranking.update(id, hash, o)
	if isNew && s.leader != nil {
		s.leader.spillAhead(id, o, s.applying)
	}
	if isNew && s.sample.Follows(hash) {
		s.sample.Stored(hash, o.Size()*uint64(len(o.Replicas)))
	}
	if s.feeding() {
		s.leader.announce(id, s.leader.mediumOf(id))
	}
}

func (s *observer) feeding() bool { return s.leader != nil && s.leader.feed != nil }

func (s *observer) Freeing(id index.ID) { s.ranking.follow(id) }

func (s *observer) Forgetting(id index.ID) {
	s.ranking.remove(id)
	if s.feeding() {
		s.leader.announce(id, 0)
	}
}

func (s *observer) ChangeEnded() {
	s.ranking.endCall()
	pool, free := s.Space()
	totals := s.Totals()
	keys, _ := s.KeysByTier()
	s.sample.Fit(pool, pool-min(pool, free+totals.Reserved+totals.SetAside+totals.Cooling), keys)
	if s.feeding() {
		s.leader.feed.publish()
	}
}

func (s *observer) Opened(c *session) {
	s.rosterNews.post(s.Counters().Roster, &wire.Roster{Next: c.ID() + 1, Live: []uint64{c.ID()}})
}

func (s *observer) Ending(c *session) {
	s.rosterNews.post(s.Counters().Roster, &wire.Roster{Ended: []uint64{c.ID()}})
	delete(s.lastReports, c.ID())
	if s.leader != nil {
		delete(s.leader.clients, c.ID())
		s.counts.SetAsides += uint64(c.ReservationCount())
	}
}

// postTopology records a change under the topology's latest version. As a rule the change has just raised that. The
// end of a disk or a segment that was away has not, since clients have dropped it already.
func (s *observer) postTopology(change *wire.Topology) {
	s.topologyNews.post(s.Counters().Topology-1, change)
	if s.feeding() {
		s.leader.feed.reviewAgain = true
	}
}

func (s *observer) Mounted(seg *segment) {
	s.postTopology(&wire.Topology{Segments: []*wire.Segment{seg.Segment}})
	s.noteMounted(seg)
	s.drainedNames = slices.DeleteFunc(s.drainedNames, func(name string) bool { return name == seg.Address })
	if s.leader != nil {
		delete(s.leader.absences, seg.Id)
	}
}

func (s *observer) LeftDisk(o *wire.Object) {
	if s.leader != nil {
		s.leader.dropFromDisk(o, s.applying)
	}
}

func (s *observer) UsedUp(reservation uint64) {
	if s.leader != nil {
		s.leader.claims.drop(reservation)
		s.leader.dropCopyGrant(reservation)
	}
}

func (s *observer) Left(id wire.SegmentID) {
	s.postTopology(&wire.Topology{Segments: []*wire.Segment{{Id: id}}})
	delete(s.newcomers, id)
	delete(s.traffic, id)
}

func (s *observer) Drained(seg *segment) {
	s.drainedNames = append(s.drainedNames[max(0, len(s.drainedNames)+1-maxDrainedNames):], seg.Address)
}

func (s *observer) Dropped(id wire.SegmentID) {
	s.postTopology(&wire.Topology{Gone: []wire.SegmentID{id}})
	delete(s.newcomers, id)
	delete(s.traffic, id)
	if s.leader != nil {
		delete(s.leader.absences, id)
		delete(s.leader.disks, id)
		s.leader.sweepAgain = true
	}
}

func (s *observer) HolderChanged(d *disk) {
	s.postTopology(&wire.Topology{Disks: []*wire.Segment{d.Segment}})
	delete(s.traffic, d.Id)
	if s.leader != nil {
		s.leader.disks[d.Id] = &diskWork{}
	}
}
