package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/shm"
	"github.com/mooncake/mooncake/tcp"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// Peer is a handle of another engine, or of this one.
type Peer struct {
	engine *Engine
	dialer *link.Dialer
	tcp    *tcp.Client
	// registry knows the kinds of the caller's buffers.
	registry *registry
	// unmappable is set once the peer's memory is known to be served over the network only.
	unmappable atomic.Bool

	life      context.Context
	end       context.CancelFunc
	busy      sync.WaitGroup // calls and background work
	closeOnce sync.Once

	mu    sync.Mutex
	route *route // nil until it is needed
}

// Peer returns a new handle of the engine at addr, through which writes are
// made as the given session. It does no I/O. The caller closes it.
//
// A handle that meets a segment over a file takes the network from then on, so
// such a segment is best given a handle of its own.
func (e *Engine) Peer(addr string, as transport.Writer) *Peer {
	return e.newPeer(&link.Dialer{Addr: addr, Writer: as, Stall: e.cfg.StallTimeout, Security: e.cfg.Security}, &e.registry)
}

func (e *Engine) newPeer(dialer *link.Dialer, buffers *registry) *Peer {
	p := &Peer{engine: e, dialer: dialer, registry: buffers}
	p.tcp = tcp.NewClient(p.dialer)
	p.life, p.end = context.WithCancel(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.peers == nil {
		p.end()
	} else {
		e.peers[p] = struct{}{}
	}
	return p
}

// enter reports whether the handle is open. If so, Close waits for busy.Done.
func (p *Peer) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.busy.Add(1)
	return true
}

// Prepare connects, and maps the region if it can, ahead of use and in the
// background. A failure is left for the first transfer to report.
func (p *Peer) Prepare(id transport.RegionID) {
	if !p.enter() {
		return
	}
	go func() {
		defer p.busy.Done()
		_ = p.onRoute(p.life, func(r *route) error {
			switch r.path {
			case PathSharedMemory:
				return r.shm.Prepare(p.life, id)
			case PathRDMA:
				return r.rdma.Prepare(p.life, id)
			case PathTCP:
				return p.tcp.Connect(p.life)
			}
			return nil
		})
	}()
}

// Read fills each range's Local from the peer. The batch succeeds or fails as a
// whole. Once Read has returned, for whatever reason, nothing touches Local.
func (p *Peer) Read(ctx context.Context, ranges []transport.Range) error {
	return p.explain(ctx, "read from", p.move(ctx, transport.Read, ranges))
}

// Write copies each range's Local to the peer. Nil means that every byte is in
// place, and that no copy of it is still on its way. After an error, any of the
// bytes may have landed or may yet land: see Settle. Once Write has returned,
// for whatever reason, nothing touches Local.
func (p *Peer) Write(ctx context.Context, ranges []transport.Range) error {
	return p.explain(ctx, "write to", p.move(ctx, transport.Write, ranges))
}

func (p *Peer) move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.busy.Done()
	if err := ctx.Err(); err != nil || len(ranges) == 0 {
		return err
	}
	// Paths cut ranges up, and an offset that wrapped round would look valid.
	for i := range ranges {
		if err := transport.CheckBounds(ranges[i].Offset, uint64(len(ranges[i].Local)), math.MaxUint64); err != nil {
			return err
		}
	}
	if !gpu.Possible() {
		return p.onRoute(ctx, func(r *route) error { return r.mover.Move(ctx, op, ranges) })
	}
	batches, err := p.registry.byKind(ranges)
	for i := 0; i < len(batches) && err == nil; i++ {
		err = p.onRoute(ctx, func(r *route) error { return batches[i].move(ctx, op, r.mover) })
	}
	return err
}

// onRoute runs do on the route to the peer. If shared memory gives out, the
// holder may have restarted, so the route is chosen anew; if it gives out again, TCP takes over.
func (p *Peer) onRoute(ctx context.Context, do func(*route) error) error {
	var shmFailure error
	for again := false; ; again = true {
		r, err := p.awaitRoute(ctx, shmFailure)
		if err != nil {
			return err
		}
		err = do(r)
		switch {
		case err == nil || ctx.Err() != nil || errors.Is(err, ErrDevice):
			return err
		case r.path == PathSharedMemory && errors.Is(err, transport.ErrNoMapping):
			p.unmappable.Store(true)
			p.forget(r)
			continue
		case errors.Is(err, shm.ErrUnavailable):
			p.forget(r)
			if again {
				shmFailure = err
			}
			continue
		case (r.path == PathTCP || r.path == PathRDMA) && !transport.IsRefusal(err) && !errors.Is(err, rdma.ErrUnavailable):
			p.forget(r) // Whoever answers there next may offer a better path.
		}
		return err
	}
}

// Settle returns nil only once the holder has confirmed that no byte of any
// Write that had failed before this call can still land. It always makes
// contact, so it also serves as a probe.
func (p *Peer) Settle(ctx context.Context) error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.busy.Done()
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	return p.explain(ctx, "settle with", p.dialer.Settle(call))
}

// Route says which path transfers take and why. It connects if need be.
func (p *Peer) Route(ctx context.Context) (path Path, why string, err error) {
	if !p.enter() {
		return "", "", ErrClosed
	}
	defer p.busy.Done()
	err = p.onRoute(ctx, func(r *route) (err error) {
		if path, why = r.path, r.why; r.rdma != nil {
			path, why, err = r.rdma.present(ctx, why)
		}
		return err
	})
	if err != nil {
		return "", "", p.explain(ctx, "reach", err)
	}
	return path, why, nil
}

// explain adds the peer to an error, and names the cause where the path saw only an effect.
func (p *Peer) explain(ctx context.Context, doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrDevice) || errors.Is(err, ErrInvalid):
		return err
	case p.life.Err() != nil:
		err = ErrClosed
	case ctx.Err() != nil:
		err = ctx.Err()
	case !transport.IsRefusal(err) && !errors.Is(err, ErrStalled) && !errors.Is(err, ErrDenied) && !errors.Is(err, rdma.ErrUnavailable):
		err = fmt.Errorf("%w; check that the holder runs and that this host can reach its address", err)
	}
	return fmt.Errorf("%s %s: %w", doing, p.dialer.Addr, err)
}

// Close ends the calls in progress and waits for them. Writes that were not
// settled can then only be stopped by the holder's Fence.
func (p *Peer) Close() {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		p.end()
		r := p.route
		p.mu.Unlock()
		p.tcp.Close()
		if r != nil {
			r.close()
		}
		p.busy.Wait()
		p.engine.mu.Lock()
		defer p.engine.mu.Unlock()
		delete(p.engine.peers, p)
	})
}
