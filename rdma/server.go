package rdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// served is the holder's end of a link.
type served struct {
	fabric *Fabric
	link   *link.Link
	conn   io.ReadWriteCloser
	pinned map[transport.RegionID]bool
	// places has an item for each queue pair of the link, connected or not yet.
	places chan struct{}

	mu      sync.Mutex
	ended   bool
	targets map[targetID]verbs.QueuePair // those that the caller may have been told of
	// releasing counts those that have left targets and are not yet destroyed.
	releasing sync.WaitGroup
}

// Serve is the handler of socket.ProtoRDMA. It returns when the connection ends or its
// link is stopped, with the link's queue pairs destroyed.
//
// It does not wait for a queue pair that is still connecting, since that would hold
// up a fence. This is safe because a caller can write only through a queue pair
// whose number it was told, and keep lets none be told once the link has ended.
// See TestCuttingALinkDoesNotWaitForItsConnect.
func (f *Fabric) Serve(raw net.Conn, table *link.Table) {
	if conn, l, err := table.Accept(raw); err == nil {
		f.serve(conn, l)
	}
}

func (f *Fabric) serve(conn io.ReadWriteCloser, l *link.Link) {
	l.OneSided()
	s := &served{fabric: f, link: l, conn: conn, pinned: map[transport.RegionID]bool{}, places: make(chan struct{}, maxPerLink),
		targets: map[targetID]verbs.QueuePair{}}
	defer l.Leave()
	defer s.end()
	defer conn.Close()
	defer context.AfterFunc(l.Context(), func() { _ = conn.Close() })()
	for receive := newReceiver(conn); ; {
		var r request
		if receive(&r) != nil {
			return
		}
		s.handle(&r)
	}
}

func (s *served) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	for _, target := range s.targets {
		s.destroy(target)
	}
	s.releasing.Wait()
}

// release destroys a queue pair in the background, since that can take seconds. The link's end waits for it.
func (s *served) release(id targetID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if target := s.targets[id]; target != nil {
		delete(s.targets, id)
		s.releasing.Go(func() {
			s.destroy(target)
			<-s.places
		})
	}
}

// keep hands a queue pair over to the link, unless that has ended.
func (s *served) keep(port int, target verbs.QueuePair) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return link.ErrClosed
	}
	s.targets[targetID{port, target.Number()}] = target
	return nil
}

func (s *served) destroy(target verbs.QueuePair) {
	target.Close()
	s.fabric.queuePairs.Add(-1)
}

func (s *served) handle(r *request) {
	switch {
	case r.Describe != nil:
		described, err := s.describe(*r.Describe)
		s.reply(r, answer{Regions: described}, err)
	case r.Connect != nil:
		s.startConnecting(r)
	case r.Release != nil:
		s.release(*r.Release)
		s.reply(r, answer{}, nil)
	default:
		s.reply(r, answer{Ports: s.fabric.portStates(), MayWrite: s.link.MayWrite, TakesTags: true, Regions: s.fabric.probe.regions}, nil)
	}
}

// reply sends a, or err if there is one. If it cannot, it ends the link.
func (s *served) reply(to *request, a answer, err error) {
	if err != nil {
		a = answer{Status: transport.StatusOf(err), Failure: err.Error()}
	}
	if a.Tag = to.Tag; send(s.conn, a) != nil {
		_ = s.conn.Close()
	}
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

// startConnecting answers a connect in the background.
func (s *served) startConnecting(r *request) {
	select {
	case s.places <- struct{}{}:
	default:
		s.reply(r, answer{}, fmt.Errorf("the link has reached its limit of %d queue pairs", maxPerLink))
		return
	}
	s.fabric.accepting.Go(func() {
		ours, err := s.connect(r.Connect)
		// The place is freed after the reply, so a caller that never reads cannot pile up goroutines.
		if s.reply(r, answer{End: ours}, err); err != nil {
			<-s.places
		}
	})
}

func (s *served) connect(o *offer) (*end, error) {
	f := s.fabric
	if o.HolderPort < 0 || o.HolderPort >= len(f.ports) {
		return nil, errors.New("it has no such port")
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
	ours := newEnd(target, state, at)
	path := o.path(&f.settings, at, ours, o.End, time.Second) // A target sends no request, so it never times out.
	path.ReadsIn, path.Global = o.Reads, path.Global || state.NeedsGlobal
	if err = f.connectQueuePair(s.link.Context(), target, path); err == nil {
		err = s.keep(o.HolderPort, target)
	}
	if err != nil {
		s.destroy(target)
		return nil, err
	}
	return &ours, nil
}
