package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/tcp"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// Peer is a handle of another engine, or of this one.
type Peer struct {
	engine *Engine
	dialer *link.Dialer
	tcp    *tcp.Client
	disks  *load.Reader
	window atomic.Uint64 // the region that a disk was last read through
	// registry knows the kinds of the caller's buffers.
	registry *registry
	// puts is set if its writes store values. Those of a Transfers do not.
	puts bool

	life      context.Context
	end       context.CancelFunc
	busy      sync.WaitGroup // calls and background work
	closeOnce sys.Once

	// These are for connected.go.
	calls     atomic.Int64              // in progress; it grows only under mu
	used      atomic.Uint64             // the list's clock at the end of the latest call
	kind      atomic.Pointer[connected] // the list that suits the route, if any
	listed    atomic.Pointer[connected] // the list that it is on, if any
	relisting sys.Mutex
	// idlePeriods is for how long it stays connected over the network without a call.
	idlePeriods atomic.Uint64

	mu    sys.Mutex
	route *route // nil until it is needed
	// routed is set once a route has been asked for.
	routed bool
	// ruledOut has the paths that will never serve this peer, with the reasons. It is replaced, never changed.
	ruledOut map[Path]error
}

// Peer returns a new handle of the engine at addr, through which writes are
// made as the given session. It does no I/O. The caller closes it.
//
// The engine may close a handle's connections between calls, if it has many or
// they go unused. The next call connects again.
//
// A handle that meets a segment over a file takes the network from then on, so
// such a segment is best given a handle of its own.
func (e *Engine) Peer(addr string, as transport.Writer) *Peer {
	p := e.newPeer(&link.Dialer{Addr: addr, Writer: as, Stall: e.cfg.StallTimeout, Security: e.cfg.Security}, &e.registry)
	p.puts = true
	return p
}

func (e *Engine) newPeer(dialer *link.Dialer, buffers *registry) *Peer {
	p := &Peer{engine: e, dialer: dialer, registry: buffers}
	p.tcp = tcp.NewClient(p.dialer)
	p.idlePeriods.Store(1)
	p.takes(PathTCP)
	p.life, p.end = context.WithCancel(context.Background())
	p.disks = load.NewReader(p.life, p.dialDisk, dialer.Stall, p.copyLoaded)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.peers == nil {
		p.end()
	} else {
		e.peers[p] = struct{}{}
	}
	return p
}

// Prepare connects, and maps the region if it can, ahead of use and in the
// background. A failure is left for the first transfer to report.
func (p *Peer) Prepare(id transport.RegionID) {
	if !p.enter() {
		return
	}
	p.idlePeriods.Store(maxIdlePeriods)
	go func() {
		defer p.leave()
		_ = p.onRoute(p.life, func(r *route) error { return r.carrier.Prepare(p.life, id) })
	}()
}

// Read fills each range's Local from the peer. The batch succeeds or fails as a
// whole. Once Read has returned, for whatever reason, nothing touches Local.
func (p *Peer) Read(ctx context.Context, ranges []transport.Range) error {
	return p.explain(ctx, "read from", p.move(ctx, transport.Read, ranges, true))
}

// Write copies each range's Local to the peer. Nil means that every byte is in
// place, and that no copy of it is still on its way. After an error, any of the
// bytes may have landed or may yet land: see Settle. Once Write has returned,
// for whatever reason, nothing touches Local.
func (p *Peer) Write(ctx context.Context, ranges []transport.Range) error {
	return p.explain(ctx, "write to", p.move(ctx, transport.Write, ranges, true))
}

// move waits for the caller's work on GPU memory only if it is the first of its call.
func (p *Peer) move(ctx context.Context, op transport.Op, ranges []transport.Range, first bool) error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.leave()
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
		return p.onRoute(ctx, func(r *route) error { return r.carrier.MoveDevice(ctx, op, nil, ranges) })
	}
	batches, err := p.registry.byKind(ranges)
	defer recycle(batches)
	if first && err == nil {
		err = waitForCaller(batches, p.puts && op == transport.Write)
	}
	for i := 0; i < len(batches) && err == nil; i++ {
		err = p.onRoute(ctx, func(r *route) error { return r.carrier.MoveDevice(ctx, op, batches[i].device, batches[i].ranges) })
	}
	return err
}

// Settle returns nil only once the holder has confirmed that no byte of any
// Write that had failed before this call can still land. It always makes contact.
func (p *Peer) Settle(ctx context.Context) error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.leave()
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	return p.explain(ctx, "settle with", p.dialer.Settle(call))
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
	case errors.Is(err, syscall.EFAULT):
		return fmt.Errorf("%w: %w: a buffer is not mapped, or is read-only; check its address and size", ErrInvalid, err)
	case errors.Is(err, syscall.EMFILE):
		err = fmt.Errorf("%w; this process has no descriptor left, so raise its ulimit -n", err)
	case !transport.IsRefusal(err) && !errors.Is(err, ErrStalled) && !errors.Is(err, ErrDenied) && !errors.As(err, new(explained)):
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
		p.disks.CloseIdle()
		if r != nil {
			r.close()
		}
		p.busy.Wait()
		p.kind.Store(nil)
		p.relist()
		p.engine.mu.Lock()
		defer p.engine.mu.Unlock()
		delete(p.engine.peers, p)
	})
}
