package tcp

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// minStripe is the least that is worth a connection and a thread of its own.
const minStripe = 1 << 20

var maxStripes = min(maxConns, runtime.GOMAXPROCS(0))

// Client is the TCP path to one peer. It implements transport.Mover.
type Client struct {
	dialer *link.Dialer
	pool   *pool
}

// NewClient returns a client that connects when it is first used.
func NewClient(dialer *link.Dialer) *Client { return &Client{dialer, newPool(dialer)} }

// Close ends the transfers in progress and closes the connections.
func (c *Client) Close() { c.pool.close() }

// Connect makes sure of a connection ahead of its use.
func (c *Client) Connect(ctx context.Context) error {
	if !c.pool.trySlot() {
		return nil
	}
	return c.stripe(ctx, transport.Read, transport.Span{})
}

// Move implements transport.Mover. A large batch is striped over the
// connections that happen to be free.
func (c *Client) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	if op == transport.Write {
		if err := c.dialer.MakeRoom(ctx); err != nil {
			return err
		}
	}
	if err := c.pool.awaitSlot(ctx); err != nil {
		return err
	}
	span, stripes := transport.SpanOf(ranges), 1
	for stripes < min(maxStripes, span.Len()/minStripe) && c.pool.trySlot() {
		stripes++
	}
	if stripes == 1 {
		return c.stripe(ctx, op, span)
	}
	var others sync.WaitGroup
	var errs [maxConns]error
	for i := stripes; i > 1; i-- {
		part := span.Take(span.Len() / i)
		others.Go(func() { errs[i-1] = c.stripe(ctx, op, part) })
	}
	errs[0] = c.stripe(ctx, op, span)
	others.Wait()
	return cmp.Or(errs[:]...)
}

// stripe moves span over one connection, and frees the slot that its caller took.
func (c *Client) stripe(ctx context.Context, op transport.Op, span transport.Span) (err error) {
	defer func() {
		if errors.Is(err, sock.ErrStalled) {
			c.pool.failQueue()
		}
		c.pool.freeSlot()
	}()
	if idle := c.pool.takeIdle(); idle != nil {
		err := c.use(ctx, idle, op, span)
		if err == nil || transport.IsRefusal(err) || errors.Is(err, sock.ErrStalled) || cmp.Or(ctx.Err(), c.pool.life.Err()) != nil {
			return err
		}
		// The connection may have died while it was idle, so a new one gets a try.
		// The first attempt's bytes must be unable to land after the second's
		// success has been reported, when the space may belong to another object.
		if op == transport.Write {
			if err := c.dialer.Settle(ctx); err != nil {
				return err
			}
		}
	}
	fresh, err := c.pool.dial(ctx)
	if err != nil {
		return err
	}
	return c.use(ctx, fresh, op, span)
}

// use moves span over conn, and then gives it back or discards it.
func (c *Client) use(ctx context.Context, conn *conn, op transport.Op, span transport.Span) (err error) {
	for span.Len() > 0 && err == nil {
		conn.frame.fill(op, &span)
		err = conn.exchange(ctx, op)
	}
	if err == nil || transport.IsRefusal(err) {
		c.pool.giveBack(conn)
		return err
	}
	c.pool.discard(conn)
	if op == transport.Write {
		c.dialer.Abandon(conn.id)
	}
	return err
}

// exchange sends the frame and reads its reply.
func (c *conn) exchange(ctx context.Context, op transport.Op) error {
	bufs := c.frame.bufs
	defer clear(bufs)
	bufs[0] = c.frame.head
	request, reply := bufs[:1], bufs
	if op == transport.Write {
		request, reply = bufs, bufs[:1]
	}
	if err := c.WriteAll(ctx, request...); err != nil {
		return err
	}
	// One call takes the status and the bytes behind it. A refusal has none.
	reply[0] = c.status[:]
	if _, err := c.ReadAtLeast(ctx, reply, 1); err != nil {
		return err
	}
	if err := transport.Status(c.status[0]).Err(); err != nil {
		return err
	}
	return c.ReadFull(ctx, reply...)
}
