package state

import (
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// Found gives the cluster its id, which is not 0, unless it has one.
func (p *Plan) Found(cluster uint64) error {
	if err := p.alone(); err != nil {
		return err
	}
	if p.Counters().Cluster == 0 {
		p.entry.Found(cluster)
	}
	return nil
}

// OpenSession plans a session, or finds the one that this request opened before.
func (p *Plan) OpenSession(request *wire.OpenSessionRequest) (*wire.Session, error) {
	if err := p.join(); err != nil {
		return nil, err
	}
	var displaced []*session
	subjects := []subject{{kind: nonceOfSession, id: request.Nonce}}
	for _, c := range p.SessionsNamed(request.Name) {
		if c.Identity().Nonce == request.Nonce {
			return &wire.Session{Cluster: p.Counters().Cluster, Id: c.ID()}, nil
		}
		if displaces(request, c) {
			displaced, subjects = append(displaced, c), append(subjects, holdingsOf(c))
		}
	}
	if err := p.take(subjects...); err != nil {
		return nil, err
	}
	if p.SessionCount()+p.opened >= wire.MaxSessions {
		return nil, pastLimit(wire.MaxSessions, "clients")
	}
	for _, c := range displaced {
		p.tail.End(c)
	}
	id := p.nextID
	p.nextID, p.opened = id+1, p.opened+1
	p.entry.Open(replicated.Identity{ID: id, Nonce: request.Nonce, Tenant: request.Tenant, Name: request.Name})
	return &wire.Session{Cluster: p.Counters().Cluster, Id: id}, nil
}

// displaces reports whether a new client ends the session of a holder that had its address before it.
// Otherwise that holder's keys would seem to exist until it expires. See testdata/successor.txt.
//
// Ending a session is always safe, as on expiry: a client that lives after all rejoins.
func displaces(request *wire.OpenSessionRequest, earlier *session) bool {
	sharesPort := earlier.Identity().Nonce>>32 == request.Nonce>>32 // The clients of one engine share that half.
	return request.Displace && !sharesPort && (earlier.Disk() != nil || len(earlier.Segments()) > 0)
}

func holdingsOf(c *session) subject { return subject{kind: holdingsOfSession, id: c.ID()} }

// joinFor is join for a client's request.
func (p *Plan) joinFor(ref *wire.Session) (*session, error) {
	if err := p.join(); err != nil {
		return nil, err
	}
	return p.liveSession(ref)
}

// alter is joinFor for a request that changes what a session holds, and perhaps further subjects.
func (p *Plan) alter(ref *wire.Session, further ...subject) (*session, error) {
	c, err := p.joinFor(ref)
	if err != nil {
		return nil, err
	}
	return c, p.take(append(further, holdingsOf(c))...)
}

// CloseSession plans the end of a session.
func (p *Plan) CloseSession(ref *wire.Session) error {
	c, err := p.alter(ref)
	if err == nil {
		p.tail.End(c)
	}
	return err
}

// Mount plans a segment, unless its region is mounted.
func (p *Plan) Mount(request *wire.MountRequest) error {
	want := request.Segment
	c, err := p.alter(request.Session, subject{kind: region, id: want.Region})
	if err != nil || slices.ContainsFunc(p.SegmentsNamed(want.Address), func(seg *segment) bool { return seg.Region == want.Region }) {
		return err
	}
	described := &wire.Segment{Id: p.nextSegment(), Region: want.Region, Size: want.Size, Address: want.Address, Host: want.Host}
	switch kept := request.Kept || request.Resumes != 0; {
	case kept && (p.Counters().Format < replicated.KeptFormat || p.Kept(want.Region) != nil):
		return fmt.Errorf("%w: the log's format has no kept segments, or that region is kept already", ErrInvalid)
	case len(p.Segments())+p.mounted+p.resumed >= wire.MaxSegments:
		return pastLimit(wire.MaxSegments, "segments")
	case request.Resumes != 0:
		return p.planResume(c, request, described)
	case kept:
		p.tail.Keep(c, described)
	default:
		p.tail.Mount(c, described)
	}
	p.mounted++
	return nil
}

// nextSegment is the id for the next new segment or disk.
func (p *Plan) nextSegment() wire.SegmentID {
	return p.Counters().NextSegment + wire.SegmentID(p.mounted+p.attached)
}

// Unmount plans the end of one of a session's segments, or its draining.
func (p *Plan) Unmount(request *wire.UnmountRequest) error {
	c, err := p.alter(request.Session)
	if err != nil {
		return err
	}
	for _, seg := range c.Segments() {
		switch {
		case seg.Region != request.Region:
		case !request.Drain:
			p.tail.Unmount(seg)
		case !seg.Draining():
			p.tail.Drain(seg)
		}
	}
	return nil
}

// Drain plans the emptying of the segments with that name. Upkeep then unmounts them.
func (p *Plan) Drain(name string) error {
	if err := p.join(); err != nil {
		return err
	}
	var holders []subject
	for _, seg := range p.SegmentsNamed(name) {
		holders = append(holders, holdingsOf(seg.Holder()))
	}
	if err := p.take(holders...); err != nil {
		return err
	}
	for _, seg := range p.SegmentsNamed(name) {
		if !seg.Draining() {
			p.tail.Drain(seg)
		}
	}
	return nil
}

func pastLimit(limit int, what string) error {
	return fmt.Errorf("the cluster has %d %s, which is the limit; close some, or start another cluster", limit, what)
}
