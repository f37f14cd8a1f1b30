package tcp

import (
	"context"
	"sync"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/transport/link"
)

// maxConns bounds the connections to one peer.
const maxConns = 4

// conn is the caller's end of a link.
type conn struct {
	*sock.Conn
	id     uint64
	frame  frame
	status [1]byte
}

// pool lends connections. A borrower holds one of maxConns slots, and with it
// at most one connection.
type pool struct {
	dialer *link.Dialer
	slots  chan struct{}
	life   context.Context
	end    context.CancelFunc

	mu      sync.Mutex
	open    map[*conn]struct{}
	idle    []*conn
	stalled chan struct{} // closed and replaced whenever a transfer stalls
}

func newPool(dialer *link.Dialer) *pool {
	p := &pool{dialer: dialer, slots: make(chan struct{}, maxConns), open: map[*conn]struct{}{}, stalled: make(chan struct{})}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

func (p *pool) trySlot() bool {
	select {
	case p.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitSlot has no timeout, because a queue is no fault of the peer's. But when
// a transfer ahead stalls, the queue fails with it, rather than each in turn.
func (p *pool) awaitSlot(ctx context.Context) error {
	if p.trySlot() {
		return nil
	}
	p.mu.Lock()
	stalled := p.stalled
	p.mu.Unlock()
	select {
	case p.slots <- struct{}{}:
		return nil
	case <-stalled:
		return sock.ErrStalled
	case <-p.life.Done():
		return link.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pool) freeSlot() { <-p.slots }

func (p *pool) failQueue() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.stalled)
	p.stalled = make(chan struct{})
}

// takeIdle returns the connection that was used last, or nil.
func (p *pool) takeIdle() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return c
}

func (p *pool) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	socket, id, err := p.dialer.Dial(ctx, door.TCP)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		_ = socket.Close()
		return nil, link.ErrClosed
	}
	c := &conn{Conn: socket, id: id}
	p.open[c] = struct{}{}
	return c, nil
}

func (p *pool) giveBack(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
}

func (p *pool) discard(c *conn) {
	_ = c.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, c)
}

func (p *pool) close() {
	p.end()
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.open {
		_ = c.Close()
	}
}
