package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
)

const (
	maxHeartbeatInterval = 500 * time.Millisecond
	// silentAfter is when a holder stops being offered for reads and writes. Its
	// objects stay until the client TTL, in case it comes back.
	silentAfter = 4 * maxHeartbeatInterval
)

// serves reports whether c, which may be nil, answers for its segment or disk of that id.
func (c *session) serves(id object.SegmentID, avoid []object.SegmentID) bool {
	return c != nil && c.silence < silentAfter && !slices.Contains(avoid, id)
}

func (seg *segment) reachable(avoid []object.SegmentID) bool { return seg.holder.serves(seg.Id, avoid) }

// open reports whether new replicas may go on seg.
func (seg *segment) open(avoid []object.SegmentID) bool { return !seg.draining && seg.reachable(avoid) }

// Found gives the cluster its id, which is not 0, unless it has one.
func (p *Plan) Found(cluster uint64) error {
	if err := p.alone(); err != nil {
		return err
	}
	if p.cluster == 0 {
		p.log(opFound, cluster)
	}
	return nil
}

// OpenSession plans a session, or finds the one that this request opened before.
func (p *Plan) OpenSession(request *pb.OpenSessionRequest) (*pb.Session, error) {
	if err := p.alone(); err != nil {
		return nil, err
	}
	for _, c := range p.sessions {
		if c.nonce == request.Nonce && c.endedIn == 0 {
			return &pb.Session{Cluster: p.cluster, Id: c.id}, nil
		}
	}
	if len(p.sessions) >= pb.MaxSessions {
		return nil, pastLimit(pb.MaxSessions, "clients")
	}
	p.log(opOpen)
	p.entry = appendSession(p.entry, &session{id: p.nextID, nonce: request.Nonce, tenant: request.Tenant, name: request.Name})
	return &pb.Session{Cluster: p.cluster, Id: p.nextID}, nil
}

// CloseSession plans the end of a session.
func (p *Plan) CloseSession(ref *pb.Session) error {
	c, err := p.aloneFor(ref)
	if err == nil {
		p.log(opEnd, c.id)
	}
	return err
}

// Mount plans a segment, unless its region is mounted.
func (p *Plan) Mount(request *pb.MountRequest) error {
	c, err := p.aloneFor(request.Session)
	want := request.Segment
	if err != nil || slices.ContainsFunc(p.ring, func(seg *segment) bool { return seg.Region == want.Region }) {
		return err
	}
	if len(p.ring) >= pb.MaxSegments {
		return pastLimit(pb.MaxSegments, "segments")
	}
	p.log(opMount, c.id)
	p.entry = appendSegment(p.entry,
		&pb.Segment{Id: p.nextSegment, Region: want.Region, Size: want.Size, Address: want.Address, Host: want.Host})
	return nil
}

// Unmount plans the end of one of a session's segments, or its draining.
func (p *Plan) Unmount(request *pb.UnmountRequest) error {
	c, err := p.aloneFor(request.Session)
	for _, seg := range p.ring {
		switch {
		case err != nil || seg.holder != c || seg.Region != request.Region:
		case !request.Drain:
			p.log(opUnmount, uint64(seg.Id))
		case !seg.draining:
			p.log(opDrain, uint64(seg.Id))
		}
	}
	return err
}

// Drain plans the emptying of the segments with that name. Upkeep then unmounts them.
func (p *Plan) Drain(name string) error {
	if err := p.alone(); err != nil {
		return err
	}
	for _, seg := range p.ring {
		if seg.Address == name && !seg.draining {
			p.log(opDrain, uint64(seg.Id))
		}
	}
	return nil
}

func (p *Plan) aloneFor(ref *pb.Session) (*session, error) {
	if err := p.alone(); err != nil {
		return nil, err
	}
	return p.liveSession(ref)
}

// Heartbeat notes that a client lives and whom it has cut off, and tells it what
// has changed.
func (s *State) Heartbeat(request *pb.HeartbeatRequest) (*pb.HeartbeatReply, error) {
	c, err := s.liveSession(request.Session)
	if err != nil {
		return nil, err
	}
	if c.silence >= silentAfter {
		s.repair.again = true // Copies from or to it may have been passed over.
	}
	// The two fields are one statement, which stays true however late it arrives.
	c.silence, c.fencedRoster, c.stillWriting = 0, request.Roster, request.StillWriting
	reply := &pb.HeartbeatReply{IntervalNs: int64(min(maxHeartbeatInterval, s.config.ClientTTL/5))}
	reply.Copies = slices.ContainsFunc(s.ring, func(seg *segment) bool {
		return seg.holder == c && (seg.copying() || len(seg.steps)+len(seg.promotions) > 0)
	})
	if request.Topology != s.topology {
		reply.Topology = &pb.Topology{Version: s.topology}
		for _, seg := range s.ring {
			reply.Topology.Segments = append(reply.Topology.Segments, seg.Segment)
		}
		for _, d := range inOrder(s.disks) {
			if d.holder != nil {
				reply.Topology.Disks = append(reply.Topology.Disks, d.Segment)
			}
		}
	}
	if request.Roster != s.roster {
		reply.Roster = &pb.Roster{Version: s.roster, Next: s.nextID}
		for _, other := range inOrder(s.sessions) {
			if other.endedIn == 0 {
				reply.Roster.Live = append(reply.Roster.Live, other.id)
			}
		}
	}
	return reply, nil
}
