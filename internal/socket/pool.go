// This file has the pool of connections to one server, which the TCP path, the readers of a disk and
// heartbeats use. It also lends a client's lanes, though not their connections.

package socket

import (
	"context"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
)

// MaxPeerConns is the most that PeerConns can be.
const MaxPeerConns = 8

// PeerConns bounds the connections that move bytes to and from one peer. Each keeps a core busy, at 2 to
// 4 GB/s, so a large host has more of them. It is set before the C library lowers GOMAXPROCS, which does not
// bound the threads that are in system calls.
var PeerConns = min(max(runtime.GOMAXPROCS(0)/2, 4), MaxPeerConns)

// Slot is room for one connection. A pool's item embeds it, beside whatever
// should outlive the connection, such as buffers.
// Only the borrower of the item may use it.
type Slot[C net.Conn] struct {
	// Conn is valid while Connected. The other end may have closed it meanwhile.
	Conn C
	// keep stops the end of life from closing Conn. It is nil without a connection.
	keep func() bool
}

// Connected reports whether the slot has a connection.
func (s *Slot[C]) Connected() bool { return s.keep != nil }

// Connect gives the slot a new connection in place of any that it has. The end of
// ctx interrupts only the dial. The end of life also closes the connection, even in use.
func (s *Slot[C]) Connect(ctx, life context.Context, dial func(context.Context) (C, error)) error {
	s.Disconnect()
	if life.Err() != nil {
		return context.Cause(life)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	conn, err := dial(ctx)
	if err != nil {
		return err
	}
	s.Conn, s.keep = conn, context.AfterFunc(life, func() { _ = conn.Close() })
	return nil
}

// Disconnect closes the slot's connection, if it has one.
func (s *Slot[C]) Disconnect() {
	if s.Connected() {
		s.keep()
		_ = s.Conn.Close()
		*s = Slot[C]{}
	}
}

// Pool lends a bounded number of items, each to one borrower at a time. The item
// that came back last is lent first, so light use keeps a single connection open.
// Borrowing allocates nothing, and involves no other goroutine while an item is free.
type Pool[T interface{ Disconnect() }] struct {
	newItem func(number int) T
	lent    chan struct{} // has an element for each item that is lent

	mu      sys.Mutex
	made    int
	idle    []T           // in the order in which they came back
	stalled chan struct{} // closed and replaced by FailQueue
}

// NewPool returns a pool of up to size items, which it makes as they are needed and numbers from 0.
func NewPool[T interface{ Disconnect() }](size int, newItem func(number int) T) *Pool[T] {
	return &Pool[T]{newItem: newItem, lent: make(chan struct{}, size), stalled: make(chan struct{})}
}

// TryTake borrows an item if one is free.
func (p *Pool[T]) TryTake() (item T, ok bool) {
	select {
	case p.lent <- struct{}{}:
		return p.pop(), true
	default:
		return item, false
	}
}

// Take waits its turn for an item. It has no timeout of its own, because a queue is no
// fault of the server's. If giveUp is not nil and fires, the error is os.ErrDeadlineExceeded.
func (p *Pool[T]) Take(ctx context.Context, giveUp <-chan time.Time) (T, error) {
	item, ok := p.TryTake()
	if ok {
		return item, nil
	}
	p.mu.Lock()
	stalled := p.stalled
	p.mu.Unlock()
	select {
	case p.lent <- struct{}{}:
		return p.pop(), nil
	case <-stalled:
		return item, ErrStalled
	case <-giveUp:
		return item, os.ErrDeadlineExceeded
	case <-ctx.Done():
		return item, ctx.Err()
	}
}

func (p *Pool[T]) pop() (item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		item, p.idle = p.idle[last], p.idle[:last]
		return item
	}
	p.made++
	return p.newItem(p.made - 1)
}

// Put gives an item back, with or without a connection.
func (p *Pool[T]) Put(item T) {
	p.mu.Lock()
	p.idle = append(p.idle, item)
	p.mu.Unlock()
	<-p.lent
}

// FailQueue fails the calls that are waiting in Take with ErrStalled. A borrower calls
// it on finding the server stalled, so that they do not each wait out a timeout in turn.
func (p *Pool[T]) FailQueue() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.stalled)
	p.stalled = make(chan struct{})
}

// Trim disconnects the idle items, except for the keep that came back last.
func (p *Pool[T]) Trim(keep int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.idle[:max(0, len(p.idle)-keep)] {
		item.Disconnect()
	}
}
