package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// startRDMA opens the devices if the settings ask for RDMA. A host that has none
// does without, unless RDMA is forced.
func startRDMA(e *Engine, handlers socket.Handlers) (driver, error) {
	without := func(why string) (driver, error) {
		return driver{name: PathRDMA, reach: func(*Peer, link.Identity) (carrier, string, error) { return nil, why, nil }}, nil
	}
	forced := e.cfg.Force == PathRDMA
	if e.cfg.Protocol != string(PathRDMA) && !forced {
		return without("")
	}
	fabric, err := rdma.Open(e.cfg.Devices, e.cfg.RDMA, e.cfg.Logger)
	switch {
	case errors.Is(err, rdma.ErrNoDevice) && forced:
		return driver{}, fmt.Errorf("%w: RDMA is forced, but %w; unset MC_FORCE_RDMA", ErrProtocol, err)
	case errors.Is(err, rdma.ErrNoDevice):
		e.cfg.Logger.Warn("RDMA is not available; data goes over shared memory on this host and TCP between hosts", "why", err)
		return without(err.Error())
	case err != nil:
		return driver{}, fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	e.self.RDMA = true
	handlers[socket.ProtoRDMA] = func(conn net.Conn) { fabric.Serve(conn, e.table) }
	reach := func(p *Peer, holder link.Identity) (carrier, string, error) {
		switch {
		case !holder.RDMA && forced:
			return nil, "", errors.New("RDMA is forced, but the holder does not use it; give it the protocol rdma, or unset MC_FORCE_RDMA")
		case !holder.RDMA:
			return nil, "the holder does not use RDMA", nil
		}
		c := &rdmaCarrier{Client: fabric.NewClient(p.dialer), peer: p}
		if forced {
			c.Force()
		}
		return c, "", nil
	}
	// Half of the queue pairs are left for the peers that call this engine. Each of ours takes a descriptor.
	inAll, perPeer := fabric.QueuePairs()
	maxPeers := max(1, socket.Descriptors(uint64(inAll/2/perPeer), networkShare*uint64(1+perPeer)))
	return driver{name: PathRDMA, reach: reach, registrar: fabric, maxPeers: maxPeers, stop: fabric.Close}, nil
}

// rdmaCarrier is RDMA, with TCP standing in for as long as that is unavailable.
type rdmaCarrier struct {
	*rdma.Client
	peer   *Peer
	fallen atomic.Bool
}

var _ detouring = (*rdmaCarrier)(nil)

// triage reports whether TCP is to stand in after an error, and otherwise returns the error for the caller.
func (c *rdmaCarrier) triage(err error) (useTCP bool, _ error) {
	switch {
	case !errors.Is(err, rdma.ErrUnavailable):
		return false, err
	case c.peer.engine.cfg.Force == PathRDMA:
		return false, explained{err}
	}
	return true, nil
}

func (c *rdmaCarrier) MoveDevice(ctx context.Context, op transport.Op, device *gpu.Device, ranges []transport.Range) error {
	e, holder := c.peer.engine, c.peer.dialer.Addr
	failure := c.Client.MoveDevice(ctx, op, device, ranges)
	if useTCP, err := c.triage(failure); !useTCP {
		if err == nil && c.fallen.Load() && c.fallen.Swap(false) {
			e.cfg.Logger.Info("RDMA works again", "holder", holder)
		}
		return err
	}
	e.rdmaFallbacks.Add(1)
	if !c.fallen.Swap(true) {
		e.cfg.Logger.Warn("RDMA has failed; data goes over TCP until it works again", "holder", holder, "why", failure)
	}
	return tcpCarrier{c.peer}.MoveDevice(ctx, op, device, ranges)
}

func (c *rdmaCarrier) judge(err error) verdict {
	if errors.Is(err, rdma.ErrUnavailable) {
		return keepRoute // The client mends its queue pairs by itself.
	}
	return judgeNetwork(err)
}

func (c *rdmaCarrier) detoured() bool { return c.fallen.Load() }

func (c *rdmaCarrier) probe(ctx context.Context) (why string, err error) {
	failure := c.Check(ctx)
	if useTCP, err := c.triage(failure); !useTCP {
		return "", err
	}
	return failure.Error(), nil
}
