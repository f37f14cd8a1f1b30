package engine

import (
	"context"
	"errors"

	"github.com/mooncake/mooncake/shm"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// route is the choice of a path to a peer. It is made once, in the background,
// for all the calls that wait on it.
type route struct {
	chosen chan struct{} // closed once the fields below are set
	err    error
	path   Path
	why    string
	mover  mover
	shm    *shm.Client // if that is the mover
	rdma   *rdmaPath   // likewise
}

// awaitRoute returns the peer's route. If one has to be chosen, a shmFailure
// other than nil rules out shared memory.
func (p *Peer) awaitRoute(ctx context.Context, shmFailure error) (*route, error) {
	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return nil, ErrClosed
	}
	if p.route == nil {
		r := &route{chosen: make(chan struct{})}
		p.route = r
		p.busy.Go(func() {
			defer close(r.chosen)
			if r.err = p.choose(r, shmFailure); r.err != nil {
				p.forget(r)
			}
		})
	}
	r := p.route
	p.mu.Unlock()
	select {
	case <-r.chosen:
		return r, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *Peer) choose(r *route, shmFailure error) (err error) {
	e, holder := p.engine, p.engine.self
	if p.dialer.Addr != e.addr {
		if holder, err = p.dialer.Identify(p.life); err != nil {
			return err
		}
	}
	switch {
	case e.cfg.Force == PathTCP:
		r.path, r.mover, r.why = PathTCP, p.tcpPath(), "TCP is forced (MC_FORCE_TCP)"
		return nil
	case e.cfg.Force == PathRDMA && !holder.RDMA:
		return errors.New("RDMA is forced, but the holder does not use it; give it the protocol rdma, or unset MC_FORCE_RDMA")
	case e.cfg.Force == PathRDMA:
		p.useRDMA(r, "RDMA is forced (MC_FORCE_RDMA)")
		return nil
	case p.dialer.Writer == link.Direct || p.unmappable.Load():
		shmFailure = transport.ErrNoMapping
	case holder == e.self:
		r.path, r.mover, r.why = PathOwn, shm.Own{Table: e.table, Writer: p.dialer.Writer}, "the segment is this client's own"
		return nil
	case shmFailure != nil:
		e.cfg.Logger.Warn("cannot map a segment on this host, so the network is used", "holder", p.dialer.Addr, "error", shmFailure)
	default:
		r.shm, shmFailure = shm.Dial(p.life, holder, p.dialer.Writer, e.cfg.Security.Token, e.cfg.StallTimeout, e.cfg.Logger)
		if shmFailure == nil {
			r.path, r.mover, r.why = PathSharedMemory, r.shm, "the holder is on this host"
			return nil
		}
		if !errors.Is(shmFailure, shm.ErrUnavailable) {
			return shmFailure
		}
	}
	r.path, r.mover, r.why = PathTCP, p.tcpPath(), shmFailure.Error()
	switch {
	case e.fabric != nil && holder.RDMA:
		p.useRDMA(r, r.why)
	case e.fabric != nil:
		r.why += "; the holder does not use RDMA"
	case e.noRDMA != nil:
		r.why += "; " + e.noRDMA.Error()
	}
	return nil
}

func (p *Peer) tcpPath() mover { return tcpPath{p.tcp, p.engine.tcpStaging} }

// forget makes the next call choose anew, unless that has happened since r.
func (p *Peer) forget(r *route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.route == r && p.life.Err() == nil {
		p.route = nil
		p.busy.Go(r.close)
	}
}

func (r *route) close() {
	<-r.chosen
	if r.shm != nil {
		r.shm.Close()
	}
	if r.rdma != nil {
		r.rdma.Close()
	}
}
