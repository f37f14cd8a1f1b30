// Package engine moves bytes between a caller's memory and the memory that
// peers expose, over the best path to each: a copy within the process, shared
// memory on the same host, RDMA, or TCP.
//
// It knows nothing of keys or of the master. What it adds to the paths is the
// means to tell when space may be reused: a writer calls Peer.Settle after a
// failed write, and a holder calls Engine.Fence for writers that went silent.
//
// Transfers uses the same paths with no store involved, between buffers that
// the two ends have published.
//
// The caller's memory may be a GPU's, as a slice that the CPU never
// touches. Work on it must have finished before a call, though a Peer's Write waits
// for the default stream. A call's copies have finished when it returns.
//
// Everything here is safe for concurrent use.
package engine

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
	"github.com/mooncake/mooncake/transport/staging"
)

// Errors to match with errors.Is. A holder's refusals are in package transport.
var (
	ErrInvalid       = errors.New("invalid argument")
	ErrOverlap       = errors.New("overlaps a registered buffer")
	ErrNotRegistered = errors.New("no registered buffer starts there")
	ErrProtocol      = errors.New("unusable protocol")
	ErrClosed        = link.ErrClosed
	// ErrOutside reports a piece of a transfer that the peer has not registered.
	ErrOutside = errors.New("outside the peer's registered buffers; check the address and length, and that the peer has registered it")
	// ErrDevice reports that a copy to or from the caller's GPU failed.
	ErrDevice = gpu.ErrCopy
	// ErrDenied reports that this engine and a peer do not accept each other's token or certificate.
	ErrDenied = socket.ErrDenied
	// ErrStalled reports that a peer made no progress, or too little, for Config.StallTimeout.
	ErrStalled = socket.ErrStalled
)

// Engine is one end of transfers: it serves its segments, and reaches those of others.
type Engine struct {
	cfg        Config
	addr       string
	self       link.Identity
	table      *link.Table
	port       *socket.Server
	drivers    []driver    // in the order of paths
	registrars []registrar // of the drivers that have one
	registry   registry
	tcpStaging *staging.Pool
	disks      load.Server
	// network and mapped list the handles that are connected.
	network, mapped *connected
	closing         chan struct{} // closed by Close

	rdmaFallbacks atomic.Uint64
	loads         atomic.Pointer[func(net.Conn)]

	mu        sys.Mutex
	peers     map[*Peer]struct{} // nil once closed
	closeOnce sys.Once
}

// New starts an engine, which listens on one TCP port.
func New(cfg Config) (*Engine, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	listener, addr, err := listen(cfg)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		cfg:     cfg,
		addr:    addr,
		self:    link.Identity{Engine: transport.NewID()},
		table:   link.NewTable(),
		peers:   map[*Peer]struct{}{},
		closing: make(chan struct{}),
	}
	handlers := socket.Handlers{
		socket.ProtoPeer: func(conn net.Conn) { e.table.Answer(conn, e.self) },
		socket.ProtoDisk: e.serveLoads,
	}
	for _, start := range paths {
		d, err := start(e, handlers)
		if err != nil {
			e.stopDrivers()
			return nil, errors.Join(err, listener.Close())
		}
		e.drivers = append(e.drivers, d)
		if d.registrar != nil {
			e.registrars = append(e.registrars, d.registrar)
		}
	}
	e.limitPeers()
	e.port = socket.Serve(listener, handlers, cfg.Security, cfg.Logger)
	return e, nil
}

func (e *Engine) stopDrivers() {
	for _, d := range e.drivers {
		if d.stop != nil {
			d.stop()
		}
	}
}

// Addr returns the host and port that peers are to be given.
func (e *Engine) Addr() string { return e.addr }

// Stats holds counters that only grow.
type Stats struct {
	// RDMAFallbacks counts the transfers that took TCP because RDMA had failed.
	RDMAFallbacks uint64
}

// Stats returns the engine's counters.
func (e *Engine) Stats() Stats { return Stats{RDMAFallbacks: e.rdmaFallbacks.Load()} }

// Register announces a buffer of host or GPU memory that will be used in
// transfers. It must not be empty or overlap another. Memory also works without
// being registered, over RDMA at the cost of a copy.
func (e *Engine) Register(buf []byte) error {
	if e.closed() {
		return ErrClosed
	}
	device, err := e.registry.add(buf)
	if err != nil {
		return err
	}
	for _, r := range e.registrars {
		if err := r.RegisterDevice(buf, device); err != nil {
			return errors.Join(err, e.Unregister(gpu.Address(buf)))
		}
	}
	return nil
}

// Unregister undoes Register for the buffer that starts at base.
func (e *Engine) Unregister(base uintptr) error {
	if e.closed() {
		return ErrClosed
	}
	for _, r := range e.registrars {
		r.Unregister(base)
	}
	return e.registry.remove(base)
}

// Expose lets peers read and write s, as the region s.ID(). With RDMA it waits
// until all of s is populated and registered.
func (e *Engine) Expose(s *segment.Segment) error {
	err := socket.CheckListener(e.cfg.Security)
	if err == nil {
		err = e.table.Expose(s)
	}
	if err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	for i := 0; i < len(e.registrars) && err == nil; i++ {
		if err = e.registrars[i].Expose(s); err != nil {
			e.Withdraw(s.ID())
		}
	}
	return err
}

// Withdraw undoes Expose, and returns when nothing in this engine touches the
// region any more. Peers on this host are told to unmap it, but not waited for,
// so a segment that was withdrawn must not be exposed again.
func (e *Engine) Withdraw(id transport.RegionID) {
	e.table.Withdraw(id)
	for _, r := range e.registrars {
		r.Withdraw(id)
	}
}

// Fence cuts off the sessions that r revokes, on every path and also on
// connections not yet made. Of each cluster's rosters, the one with the highest
// version counts. Fence never waits on a peer.
//
// A writer that has the memory mapped cannot be cut off, only asked to stop.
// The revoked sessions that may still write for that reason are returned, until
// they have stopped or died. The space of all others may be reused.
func (e *Engine) Fence(r transport.Roster) (remaining []uint64) { return e.table.Fence(r) }

func (e *Engine) closed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.peers == nil
}

// Close closes the peers, withdraws the segments and stops listening.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		close(e.closing)
		e.mu.Lock()
		peers := slices.Collect(maps.Keys(e.peers))
		e.peers = nil
		e.mu.Unlock()
		for _, p := range peers {
			p.Close()
		}
		// The links end before the port closes. The next engine on this port will tell
		// writers that our links are gone, and that must be true by then.
		e.table.Close()
		e.port.Close()
		e.stopDrivers()
		e.registry.clear()
	})
	return nil
}
