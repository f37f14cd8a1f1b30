package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

// Transfers moves bytes between this process and the buffers that peers have
// registered, with no store involved. It is what Mooncake calls a transfer engine.
//
// Peers name its memory by address. They reach the buffers that are registered
// here and nothing else: not those of Engine.Register, and no segment.
type Transfers struct {
	engine  *Engine
	name    string
	timeout time.Duration
	names   *nameService // nil if peers are named by address
	remotes remotes

	registry registry
	// changing is held throughout Register and Unregister, so that an address is
	// not published again before its last region is gone.
	changing sys.Mutex
	regions  map[uintptr]transport.RegionID // by base address

	closeOnce sys.Once
}

// Piece pairs the caller's memory with as many bytes at an address of the peer's.
type Piece struct {
	Local  []byte
	Remote uint64
}

// Buffer is memory that a peer has registered.
type Buffer struct{ Address, Length uint64 }

// OpenTransfers starts an engine for transfers and, if there is a metadata
// service, enters its name there.
func OpenTransfers(ctx context.Context, cfg TransferConfig) (*Transfers, error) {
	names, err := cfg.complete(ctx)
	if err != nil {
		return nil, err
	}
	e, err := New(cfg.Engine)
	if err != nil {
		return nil, err
	}
	t := &Transfers{engine: e, name: e.addr, timeout: cfg.Timeout, names: names, regions: map[uintptr]transport.RegionID{}}
	if names != nil {
		t.name = cfg.Name
		if err := names.claim(ctx, t.name, recordOf(e)); err != nil {
			return nil, errors.Join(err, e.Close())
		}
	}
	return t, nil
}

// Name returns what peers call this end.
func (t *Transfers) Name() string { return t.name }

// Engine returns the engine beneath, which a store's client may share until Close.
func (t *Transfers) Engine() *Engine { return t.engine }

// Register lets peers read and write a buffer of host or GPU memory, which must
// not be empty or overlap another. It may overlap buffers of Engine.Register.
func (t *Transfers) Register(buf []byte) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	if t.engine.closed() {
		return ErrClosed
	}
	device, err := t.registry.add(buf)
	if err != nil {
		return err
	}
	id := transport.RegionID(transport.NewID())
	// Peers hear of a buffer from the table, so that comes last.
	for i := 0; i < len(t.engine.registrars) && err == nil; i++ {
		err = t.engine.registrars[i].Publish(id, buf, device)
	}
	if err == nil {
		err = t.engine.table.Publish(id, buf, device)
	}
	if err != nil {
		t.engine.Withdraw(id)
		return errors.Join(err, t.registry.remove(gpu.Address(buf)))
	}
	t.regions[gpu.Address(buf)] = id
	return nil
}

// Unregister undoes Register for the buffer that starts at base. Once it has
// returned, no peer reads or writes the buffer. It does not wait on any peer.
func (t *Transfers) Unregister(base uintptr) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	if t.engine.closed() {
		return ErrClosed
	}
	if id, ok := t.regions[base]; ok {
		t.engine.Withdraw(id)
		delete(t.regions, base)
	}
	return t.registry.remove(base)
}

// Read fills each piece's Local from the peer. The batch succeeds or fails as a
// whole. Once Read has returned, for whatever reason, nothing touches Local.
func (t *Transfers) Read(ctx context.Context, peer string, pieces []Piece) error {
	return t.move(ctx, transport.Read, peer, pieces)
}

// Write copies each piece's Local to the peer. Nil means that every byte is in
// place. After an error any of them may have landed, or may yet, but not after a
// later transfer with that peer has succeeded. Once Write has returned, for
// whatever reason, nothing touches Local.
func (t *Transfers) Write(ctx context.Context, peer string, pieces []Piece) error {
	return t.move(ctx, transport.Write, peer, pieces)
}

func (t *Transfers) move(ctx context.Context, op transport.Op, peer string, pieces []Piece) error {
	var bytes int
	for i := range pieces {
		bytes += len(pieces[i].Local)
	}
	return t.with(ctx, peer, t.timeout+time.Duration(bytes), func(ctx context.Context, r *remote) error {
		if known := r.known.Load(); known != nil && !known.doubted.Load() {
			err := known.move(ctx, op, pieces)
			if err == nil || ctx.Err() != nil || errors.Is(err, ErrDevice) || errors.Is(err, ErrInvalid) {
				return err
			}
		}
		// The peer is new to us, or may have restarted or changed its buffers.
		known, err := t.learn(ctx, r)
		if err != nil {
			return err
		}
		return known.move(ctx, op, pieces)
	})
}

// Buffers asks a peer for its buffers, oldest first. It also serves as a probe.
func (t *Transfers) Buffers(ctx context.Context, peer string) (buffers []Buffer, err error) {
	err = t.with(ctx, peer, t.timeout, func(ctx context.Context, r *remote) error {
		known, err := t.learn(ctx, r)
		if err == nil {
			buffers = known.listed()
		}
		return err
	})
	return buffers, err
}

// Route says which path transfers with a peer take and why.
func (t *Transfers) Route(ctx context.Context, peer string) (path Path, why string, err error) {
	err = t.with(ctx, peer, t.timeout, func(ctx context.Context, r *remote) error {
		known, err := t.learn(ctx, r)
		if err == nil {
			path, why, err = known.peer.Route(ctx)
		}
		return err
	})
	return path, why, err
}

// with gives do the peer of that name, and a time limit. Running into that, or
// into a stall as long, is a context.DeadlineExceeded.
func (t *Transfers) with(ctx context.Context, peer string, limit time.Duration, do func(context.Context, *remote) error) error {
	if t.engine.closed() {
		return ErrClosed
	}
	r := t.remotes.acquire(peer, time.Now())
	defer t.remotes.release(r)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := do(limited, r)
	if err != nil && ctx.Err() == nil && (limited.Err() != nil || errors.Is(err, ErrStalled)) {
		return fmt.Errorf("%s did not answer within %v: %w; check that it runs, or raise MC_TRANSFER_TIMEOUT",
			peer, limit.Round(time.Millisecond), context.DeadlineExceeded)
	}
	return err
}

// Close ends the transfers in progress, cuts peers off from every buffer, closes
// the engine, and gives up the name.
func (t *Transfers) Close() (err error) {
	t.closeOnce.Do(func() {
		t.changing.Lock()
		defer t.changing.Unlock()
		err = t.engine.Close()
		t.registry.clear()
		if t.names != nil {
			err = cmp.Or(err, t.names.release(context.Background(), t.name, recordOf(t.engine)))
		}
	})
	return err
}
