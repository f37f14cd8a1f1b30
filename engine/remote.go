package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// Peers do not say when they leave. So each new peer displaces those that have been idle
// for remoteIdle and, if there are still maxRemotes, the one that has been idle longest.
const (
	maxRemotes = 1024
	remoteIdle = 10 * time.Minute
)

// remotes holds the peers of Transfers by name.
type remotes struct {
	mu     sys.Mutex
	byName map[string]*remote
}

// remote is a name, and what was last learnt of the engine that has it.
type remote struct {
	name     string
	known    atomic.Pointer[listing]
	learning chan struct{} // a lock that a waiter can give up on; held by sending to it
	asked    atomic.Uint64 // counts the times that learning began

	// These are guarded by remotes.mu.
	users int
	used  time.Time
}

// listing is one engine's buffers at one time.
//
// Invariant: a stale listing can make a transfer fail, but not reach other
// memory, because each registration is a region with a new id. See
// TestAStaleListingReachesNoOtherBuffer.
type listing struct {
	number    uint64 // remote.asked, when it was asked for
	engine    uint64
	peer      *Peer
	oldest    []link.Buffer
	byAddress []link.Buffer
	// doubted is set by a failure. The next call then looks the name up first, rather
	// than spend all its time on an address that has gone silent.
	doubted atomic.Bool
}

func (rs *remotes) acquire(name string, now time.Time) *remote {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.byName[name]
	if r == nil {
		if rs.byName == nil {
			rs.byName = map[string]*remote{}
		}
		rs.makeRoom(now)
		r = &remote{name: name, learning: make(chan struct{}, 1)}
		rs.byName[name] = r
	}
	r.users++
	r.used = now
	return r
}

func (rs *remotes) release(r *remote) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.users--; r.users == 0 && r.known.Load() == nil {
		rs.drop(r)
	}
}

func (rs *remotes) makeRoom(now time.Time) {
	var longest *remote
	for _, r := range rs.byName {
		switch {
		case r.users > 0:
		case now.Sub(r.used) > remoteIdle && !r.unsettled():
			rs.drop(r)
		case longest == nil || r.goesBefore(longest):
			longest = r
		}
	}
	if len(rs.byName) >= maxRemotes && longest != nil {
		rs.drop(longest)
	}
}

// unsettled reports whether a failed write may still land. Dropping the remote would forget that.
func (r *remote) unsettled() bool {
	known := r.known.Load()
	return known != nil && known.peer.dialer.Unsettled()
}

func (r *remote) goesBefore(other *remote) bool {
	if unsettled := other.unsettled(); unsettled != r.unsettled() {
		return unsettled
	}
	return r.used.Before(other.used)
}

func (rs *remotes) drop(r *remote) {
	delete(rs.byName, r.name)
	if known := r.known.Load(); known != nil {
		go known.peer.Close() // Engine.Close waits for it.
	}
}

// learn returns a listing that was asked for after the call began. Calls at one time share it.
func (t *Transfers) learn(ctx context.Context, r *remote) (*listing, error) {
	before := r.asked.Load()
	select {
	case r.learning <- struct{}{}:
		defer func() { <-r.learning }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	last := r.known.Load()
	if last != nil && last.number > before {
		return last, nil
	}
	next := &listing{number: r.asked.Add(1)}
	owner, err := t.resolve(ctx, r.name)
	if err != nil {
		return nil, err
	}
	dialer := &link.Dialer{Addr: owner.Address, Writer: link.Direct, Stall: t.timeout, Security: t.engine.cfg.Security}
	found, buffers, err := dialer.List(ctx)
	if errors.Is(err, ErrDenied) {
		return nil, fmt.Errorf("reach %s: %w", r.name, err)
	} else if err != nil {
		return nil, fmt.Errorf("reach %s: %w; check that the peer runs and that this host can reach its address", r.name, err)
	}
	if owner.Engine != 0 && owner.Engine != found.Engine {
		return nil, fmt.Errorf("%q has ended, and another engine has its address %s; start it again", r.name, owner.Address)
	}
	next.engine, next.oldest = found.Engine, buffers
	next.byAddress = slices.SortedFunc(slices.Values(buffers), func(a, b link.Buffer) int { return cmp.Compare(a.Address, b.Address) })
	if last != nil && last.engine == next.engine {
		next.peer = last.peer
	} else if next.peer = t.engine.newPeer(dialer, &t.registry); last != nil {
		defer last.peer.Close()
	}
	r.known.Store(next)
	return next, nil
}

func (t *Transfers) resolve(ctx context.Context, name string) (record, error) {
	if t.names != nil {
		return t.names.lookUp(ctx, name)
	}
	if host, port, _ := net.SplitHostPort(name); host == "" || port == "" {
		return record{}, fmt.Errorf("%w: %q is not a peer's address; write host:port or [IPv6]:port", ErrInvalid, name)
	}
	return record{Address: name}, nil
}

func (l *listing) listed() []Buffer {
	buffers := make([]Buffer, len(l.oldest))
	for i, b := range l.oldest {
		buffers[i] = Buffer{b.Address, b.Length}
	}
	return buffers
}

func (l *listing) move(ctx context.Context, op transport.Op, pieces []Piece) (err error) {
	defer func() {
		if err != nil {
			l.doubted.Store(true)
		}
	}()
	ranges, err := l.place(pieces)
	// The bytes of a write that failed must not land on top of this transfer's.
	if err == nil && l.peer.dialer.Unsettled() {
		err = l.peer.Settle(ctx)
	}
	switch {
	case err != nil:
		return err
	case op == transport.Write:
		return l.peer.Write(ctx, ranges)
	}
	return l.peer.Read(ctx, ranges)
}

// place turns addresses into regions and offsets. A piece may run on into a buffer that adjoins.
func (l *listing) place(pieces []Piece) ([]transport.Range, error) {
	ranges := make([]transport.Range, 0, len(pieces))
	var b link.Buffer
	for _, p := range pieces {
		for local, at := p.Local, p.Remote; len(local) > 0; {
			if at-b.Address >= b.Length {
				i := sort.Search(len(l.byAddress), func(i int) bool { return l.byAddress[i].Address > at }) - 1
				if i < 0 || at-l.byAddress[i].Address >= l.byAddress[i].Length {
					return nil, fmt.Errorf("%d bytes at %#x of %s: %w", len(p.Local), p.Remote, l.peer.dialer.Addr, ErrOutside)
				}
				b = l.byAddress[i]
			}
			n := min(uint64(len(local)), b.Address+b.Length-at)
			ranges = append(ranges, transport.Range{Region: b.Region, Offset: at - b.Address, Local: local[:n]})
			local, at = local[n:], at+n
		}
	}
	return ranges, nil
}
