// This file sets the deadlines of Raft's connections by the bytes that they move.
//
// Raft gives a batch of up to 64 entries, each of a megabyte, the deadline of a heartbeat. A
// follower on a slow link would be sent the same batch for ever. A snapshot has one deadline for
// its whole size, which is too short for a slow link and hours too long for a frozen member. And
// the receiver has no deadline at all, though it reads a snapshot in its main loop, and so cannot vote meanwhile.

package node

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
)

const (
	// slowestRate is the fewest bytes a second that a link may carry and still be of use.
	slowestRate = 16 << 10
	// buffered is how much of what has been written may still be on its way over a slow link.
	buffered = 2 << 20
	// writeStep is how much is written under one deadline.
	writeStep = 256 << 10
	// gapTimeout is how long a receiver waits for the next bytes of a request.
	gapTimeout = 2 * transportTimeout
	// deadTimeout ends a request whose bytes get nowhere, long before its deadline. After a partition, TCP's
	// back-off would otherwise decide when the follower gets entries again. It also ends one that the follower does
	// not read, so it is longer than a write of a snapshot may take before that follower's disk counts as hung.
	deadTimeout = hungAfter*lookInterval + time.Second
)

// outgoing is a connection on which this member makes requests, one at a time. Small ones keep Raft's deadline.
type outgoing struct {
	net.Conn
	// keep stops the member's shutdown from closing the connection.
	keep     func() bool
	deadline time.Time    // Raft's
	sent     atomic.Int64 // of this request
	open     *outgoings
}

// outgoings is a member's open connections.
type outgoings struct {
	mu      sync.Mutex           // not sys.Mutex, since Raft closes connections under a lock of its own
	seen    map[*outgoing]uint64 // the bytes that each had delivered at the last look
	carried uint64
}

func newOutgoings() *outgoings { return &outgoings{seen: map[*outgoing]uint64{}} }

// add returns a connection that is closed when life ends, since Raft's shutdown waits for its requests.
func (o *outgoings) add(life context.Context, conn net.Conn) *outgoing {
	socket.SetDeadTimeout(conn, deadTimeout)
	c := &outgoing{Conn: conn, keep: context.AfterFunc(life, func() { _ = conn.Close() }), open: o}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen[c] = 0
	return c
}

// Carried is a count that rises by one whenever large requests have delivered a second's worth of the slowest link.
// It tells a link that is slow from one that passes only small packets. It must be called often to be exact.
func (n *Node) Carried() uint64 {
	o := n.streams.open
	o.mu.Lock()
	defer o.mu.Unlock()
	for c, before := range o.seen {
		o.seen[c] = max(before, socket.Acknowledged(c.Conn))
		if c.large() {
			o.carried += o.seen[c] - before
		}
	}
	return o.carried / slowestRate
}

func (c *outgoing) large() bool { return c.sent.Load() > slowestRate }

// SetDeadline is how Raft starts each request.
func (c *outgoing) SetDeadline(t time.Time) error {
	c.deadline = t
	c.sent.Store(0)
	return c.Conn.SetDeadline(t)
}

func (c *outgoing) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		step := p[written:min(len(p), written+writeStep)]
		if c.sent.Add(int64(len(step))); c.large() {
			_ = c.SetWriteDeadline(c.drainedBy())
		}
		var n int
		n, err = c.Conn.Write(step)
		written += n
	}
	return written, err
}

func (c *outgoing) Read(p []byte) (int, error) {
	// Raft's own deadline may be the later, and then leaves time to load a snapshot.
	if c.large() && c.drainedBy().After(c.deadline) {
		_ = c.SetReadDeadline(c.drainedBy())
	}
	return c.Conn.Read(p)
}

// drainedBy is when the slowest link will have delivered what has been written.
func (c *outgoing) drainedBy() time.Time {
	return time.Now().Add(transportTimeout + time.Duration(min(c.sent.Load(), buffered))*time.Second/slowestRate)
}

func (c *outgoing) Close() error {
	c.keep()
	c.open.mu.Lock()
	delete(c.open.seen, c)
	c.open.mu.Unlock()
	return c.Conn.Close()
}

// incoming is a connection on which this member answers requests. It may be idle between them, but not within one.
type incoming struct {
	net.Conn
	begun bool // a request has begun, and has not been answered
}

func (c *incoming) Read(p []byte) (int, error) {
	if !c.begun {
		c.begun = true
		return c.Conn.Read(p)
	}
	_ = c.SetReadDeadline(time.Now().Add(gapTimeout))
	n, err := c.Conn.Read(p)
	if err != nil {
		_ = c.Close() // Or Raft would wait as long again, to discard the rest of a snapshot.
	}
	_ = c.SetReadDeadline(time.Time{})
	return n, err
}

func (c *incoming) Write(p []byte) (int, error) {
	c.begun = false
	return c.Conn.Write(p)
}
