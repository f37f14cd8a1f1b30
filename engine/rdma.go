package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/transport"
)

// openRDMA opens the devices if the settings ask for RDMA. A host that has none
// does without, unless RDMA is forced.
func (e *Engine) openRDMA() (err error) {
	if e.cfg.Protocol != string(PathRDMA) && e.cfg.Force != PathRDMA {
		return nil
	}
	e.fabric, err = rdma.Open(e.cfg.Devices, e.cfg.RDMA, e.cfg.Logger)
	switch {
	case err == nil:
		e.self.RDMA = true
	case !errors.Is(err, rdma.ErrNoDevice):
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	case e.cfg.Force == PathRDMA:
		return fmt.Errorf("%w: RDMA is forced, but %w; unset MC_FORCE_RDMA", ErrProtocol, err)
	default:
		e.noRDMA = err
		e.cfg.Logger.Warn("RDMA is not available; data goes over shared memory on this host and TCP between hosts", "why", err)
	}
	return nil
}

// rdmaPath is RDMA, with TCP standing in for as long as that is unavailable.
type rdmaPath struct {
	*rdma.Client
	peer   *Peer
	fallen atomic.Bool
}

func (p *Peer) useRDMA(r *route, why string) {
	r.rdma = &rdmaPath{Client: p.engine.fabric.NewClient(p.dialer), peer: p}
	r.path, r.mover, r.why = PathRDMA, r.rdma, why
}

func (r *rdmaPath) fallsBack(err error) bool {
	return errors.Is(err, rdma.ErrUnavailable) && r.peer.engine.cfg.Force != PathRDMA
}

func (r *rdmaPath) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	return r.MoveDevice(ctx, op, nil, ranges)
}

func (r *rdmaPath) MoveDevice(ctx context.Context, op transport.Op, d *gpu.Device, ranges []transport.Range) error {
	e, holder, b := r.peer.engine, r.peer.dialer.Addr, batch{d, ranges}
	err := b.move(ctx, op, r.Client)
	if !r.fallsBack(err) {
		if err == nil && r.fallen.Load() && r.fallen.Swap(false) {
			e.cfg.Logger.Info("RDMA works again", "holder", holder)
		}
		return err
	}
	if e.rdmaFallbacks.Add(1); !r.fallen.Swap(true) {
		e.cfg.Logger.Warn("RDMA has failed; data goes over TCP until it works again", "holder", holder, "why", err)
	}
	return b.move(ctx, op, r.peer.tcpPath())
}

// present returns the path that a transfer would take now, and why.
func (r *rdmaPath) present(ctx context.Context, whyRDMA string) (Path, string, error) {
	err := r.Check(ctx)
	if r.fallsBack(err) {
		return PathTCP, err.Error(), nil
	}
	return PathRDMA, whyRDMA, err
}
