package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/mooncake/mooncake/rdma/internal/verbs"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// served is the holder's end of a link.
type served struct {
	fabric  *Fabric
	link    *link.Link
	targets []verbs.QueuePair
	pinned  map[transport.RegionID]bool
}

// Serve is the handler of door.RDMA. It returns when the connection ends or its
// link is stopped, with the link's queue pairs destroyed.
func (f *Fabric) Serve(raw net.Conn, table *link.Table) {
	conn, l, err := table.Accept(raw)
	if err != nil {
		return
	}
	s := &served{fabric: f, link: l, pinned: map[transport.RegionID]bool{}}
	defer l.Leave()
	defer s.destroyTargets()
	defer conn.Close()
	defer context.AfterFunc(l.Context(), func() { _ = conn.Close() })()
	for receive := newReceiver(conn); ; {
		var r request
		if receive(&r) != nil || send(conn, s.answer(&r)) != nil {
			return
		}
	}
}

func (s *served) destroyTargets() {
	for _, target := range s.targets {
		target.Close()
		s.fabric.queuePairs.Add(-1)
	}
}

func (s *served) answer(r *request) (a answer) {
	var err error
	switch {
	case r.Describe != nil:
		a.Regions, err = s.describe(*r.Describe)
	case r.Connect != nil:
		a.End, err = s.connect(r.Connect)
	default:
		a.Ports, a.MayWrite, a.Regions = s.fabric.portStates(), s.link.MayWrite, s.fabric.probe.regions
	}
	if err != nil {
		return answer{Status: transport.StatusOf(err), Failure: err.Error()}
	}
	return a
}

func (s *served) describe(id transport.RegionID) (regions, error) {
	if !s.pinned[id] {
		if _, err := s.link.Pin(id); err != nil {
			return nil, err
		}
		s.pinned[id] = true
	}
	return s.fabric.regionsOf(id), nil
}

func (s *served) connect(o *offer) (*end, error) {
	f := s.fabric
	if o.HolderPort < 0 || o.HolderPort >= len(f.ports) {
		return nil, errors.New("it has no such port")
	}
	if len(s.targets) == maxPerLink {
		return nil, fmt.Errorf("the link has reached its limit of %d queue pairs", maxPerLink)
	}
	p := f.ports[o.HolderPort]
	state := p.state.Load()
	at, err := o.check(state)
	if err == nil {
		err = f.admitQueuePair(p.device)
	}
	if err != nil {
		return nil, err
	}
	target, err := p.device.NewTarget(p.number, s.link.MayWrite)
	if err != nil {
		f.queuePairs.Add(-1)
		return nil, err
	}
	s.targets = append(s.targets, target)
	ours := newEnd(target, state, at)
	path := o.path(&f.settings, at, ours, o.End, time.Second) // A target sends no request, so it never times out.
	path.ReadsIn = o.Reads
	return &ours, target.Connect(path)
}
