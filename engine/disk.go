package engine

import (
	"cmp"
	"context"
	"net"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// ExposeDisk lets peers read a store's disk, beside any others that the engine has.
// Values pass through window, a segment of load.WindowSize bytes or more that is exposed
// already. The function that it returns undoes this, and returns when neither the
// disk nor the window is in use. It is not part of the stable API.
func (e *Engine) ExposeDisk(d load.Disk, window *segment.Segment) (withdraw func()) {
	return e.disks.Add(d, window.Bytes(), uint64(window.ID()))
}

// HandleLoads gives serve the connections that come for disks on this engine's port,
// in place of the engine's own handler. Nil restores that. It is not part of the stable API.
func (e *Engine) HandleLoads(serve func(net.Conn)) { e.loads.Store(&serve) }

func (e *Engine) serveLoads(conn net.Conn) {
	if serve := e.loads.Load(); serve != nil && *serve != nil {
		(*serve)(conn)
	} else {
		e.disks.Serve(conn)
	}
}

// ReadDisk is Read for values on the peer's disk with that id. The peer loads them into
// its window, and from there they take the same path as any other bytes. The versions
// that the disk lacks or has damaged are returned. It is not part of the stable API.
func (p *Peer) ReadDisk(ctx context.Context, disk uint64, wants []load.Want) (missing map[uint64]bool, err error) {
	if !p.enter() {
		return nil, ErrClosed
	}
	defer p.leave()
	if err = p.waitBeforeLoads(wants); err == nil {
		missing, err = p.disks.Read(ctx, disk, wants)
	}
	return missing, p.explain(ctx, "read the disk of", err)
}

// waitBeforeLoads makes any wait for the caller's work on GPU memory. That comes before the first load, so that no slot of
// the holder's is taken meanwhile.
func (p *Peer) waitBeforeLoads(wants []load.Want) error {
	if !gpu.Possible() {
		return nil
	}
	ranges := make([]transport.Range, len(wants))
	for i := range wants {
		ranges[i].Local = wants[i].Local
	}
	batches, err := p.registry.byKind(ranges)
	defer recycle(batches)
	return cmp.Or(err, waitForCaller(batches, false))
}

func (p *Peer) dialDisk(ctx context.Context) (net.Conn, error) {
	return socket.Dial(ctx, p.dialer.Addr, socket.ProtoDisk, p.dialer.Security)
}

// copyLoaded reads what the peer has loaded from a disk.
func (p *Peer) copyLoaded(ctx context.Context, window uint64, copies []load.Copy) error {
	p.window.Store(window)
	ranges := make([]transport.Range, len(copies))
	for i, c := range copies {
		ranges[i] = transport.Range{Region: transport.RegionID(window), Offset: c.Offset, Local: c.Local}
	}
	return p.move(ctx, transport.Read, ranges, false)
}
