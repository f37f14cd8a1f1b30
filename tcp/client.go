package tcp

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"syscall"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

const (
	// minStripe is the least that is worth a connection and a thread of its own.
	minStripe = 1 << 20
	// narrowStripe is what each connection moves of a batch that is short of connections, before it looks for more.
	narrowStripe = 8 << 20
	// minProgress is what a peer must move in each stall timeout, over all its connections.
	// It is low, since a transfer that misses it fails even if there is no other copy to read.
	minProgress = 64 << 10
)

var maxStripes = min(socket.PeerConns, runtime.GOMAXPROCS(0))

// Client is the TCP path to one peer. It implements transport.Mover.
type Client struct {
	dialer *link.Dialer
	pool   *socket.Pool[*conn]
	life   context.Context
	end    *context.CancelCauseFunc // a pointer, since the released Client is comparable
}

// conn is the caller's end of a link.
type conn struct {
	socket.Slot[*socket.Conn]
	id     uint64
	floor  *socket.Floor
	frame  frame
	status [1]byte
}

// NewClient returns a client that connects when it is first used.
func NewClient(dialer *link.Dialer) *Client {
	life, end := context.WithCancelCause(context.Background())
	floor := &socket.Floor{Bytes: minProgress}
	return &Client{dialer, socket.NewPool(socket.PeerConns, func(int) *conn { return &conn{floor: floor} }), life, &end}
}

// Close ends the transfers in progress and closes the connections.
func (c *Client) Close() {
	(*c.end)(link.ErrClosed)
	c.pool.Trim(0)
}

// Disconnect closes the connections that no call is using. A later call connects again.
func (c *Client) Disconnect() { c.pool.Trim(0) }

// Connect makes sure of a connection ahead of its use.
func (c *Client) Connect(ctx context.Context) error {
	conn, ok := c.pool.TryTake()
	if !ok {
		return nil
	}
	return c.stripe(ctx, conn, transport.Read, transport.Span{})
}

// Move implements transport.Mover. A large batch is striped over the connections that are free.
func (c *Client) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	if op == transport.Write {
		if err := c.dialer.MakeRoom(ctx); err != nil {
			return err
		}
	}
	for rest := transport.SpanOf(ranges); ; {
		if err := c.moveSome(ctx, op, &rest); err != nil || rest.Len() == 0 {
			return err
		}
	}
}

// moveSome moves all of rest if it gets most of the connections that it could use. Otherwise it moves only the
// front, so that a batch which began in a busy moment does not stay on one connection to its end.
func (c *Client) moveSome(ctx context.Context, op transport.Op, rest *transport.Span) (err error) {
	var conns [socket.MaxPeerConns]*conn
	if conns[0], err = c.pool.Take(ctx, nil); err != nil {
		return err
	}
	stripes, wanted := 1, min(maxStripes, rest.Len()/minStripe)
	for ; stripes < wanted; stripes++ {
		var free bool
		if conns[stripes], free = c.pool.TryTake(); !free {
			break
		}
	}
	span := *rest
	if 2*stripes > wanted {
		*rest = transport.Span{}
	} else {
		span = rest.Take(stripes * narrowStripe)
	}
	if stripes == 1 {
		return c.stripe(ctx, conns[0], op, span)
	}
	var others sync.WaitGroup
	var errs [socket.MaxPeerConns]error
	for i := stripes; i > 1; i-- {
		conn, part := conns[i-1], span.Take(span.Len()/i)
		others.Go(func() { errs[i-1] = c.stripe(ctx, conn, op, part) })
	}
	errs[0] = c.stripe(ctx, conns[0], op, span)
	others.Wait()
	return cmp.Or(errs[:]...)
}

// stripe moves span over a borrowed conn, and gives that back.
func (c *Client) stripe(ctx context.Context, conn *conn, op transport.Op, span transport.Span) (err error) {
	defer func() {
		if errors.Is(err, socket.ErrStalled) {
			c.pool.FailQueue()
			c.pool.Trim(0) // The idle connections may be as dead, and each would cost a later call a timeout.
		}
		c.pool.Put(conn)
	}()
	for {
		pooled, before := conn.Connected(), span.Len()
		if !pooled {
			err = conn.Connect(ctx, c.life, func(ctx context.Context) (fresh *socket.Conn, err error) {
				fresh, conn.id, err = c.dialer.Dial(ctx, socket.ProtoTCP)
				return fresh, err
			})
			if err != nil {
				return err
			}
		}
		err = c.use(ctx, conn, op, &span)
		if err == nil || transport.IsRefusal(err) || errors.Is(err, socket.ErrStalled) || errors.Is(err, syscall.EFAULT) ||
			cmp.Or(ctx.Err(), c.life.Err()) != nil || !pooled && span.Len() == before {
			return err
		}
		// The connection may have died while it was idle, as a holder also takes it to be between
		// two frames. So a new one gets a try at the rest, and has to complete a frame to earn another.
		// The first attempt's bytes must be unable to land after the second's
		// success has been reported, when the space may belong to another object.
		if op == transport.Write {
			if err := c.dialer.Settle(ctx); err != nil {
				return err
			}
		}
	}
}

// use moves span over conn, and takes off it the frames that are complete. It disconnects conn unless the holder has answered.
func (c *Client) use(ctx context.Context, conn *conn, op transport.Op, span *transport.Span) (err error) {
	for rest := *span; rest.Len() > 0 && err == nil; {
		conn.frame.fill(op, &rest)
		if err = conn.exchange(ctx, op); err == nil {
			*span = rest
		}
	}
	if err == nil || transport.IsRefusal(err) {
		return err
	}
	conn.Conn.DropUnsent()
	conn.Disconnect()
	if op == transport.Write {
		c.dialer.Abandon(conn.id)
	}
	return err
}

// Disconnect also frees the frame, which would otherwise keep the size of its largest batch for every peer of a fleet.
func (c *conn) Disconnect() {
	c.Slot.Disconnect()
	c.frame = frame{}
}

// exchange sends the frame and reads its reply.
func (c *conn) exchange(ctx context.Context, op transport.Op) error {
	bufs := c.frame.bufs
	defer clear(bufs)
	c.Conn.SetFloor(c.floor)
	bufs[0] = c.frame.head
	request, reply := bufs[:1], bufs
	if op == transport.Write {
		request, reply = bufs, bufs[:1]
	}
	if err := c.Conn.WriteAll(ctx, request...); err != nil {
		return err
	}
	// One call takes the status and the bytes behind it. A refusal has none.
	reply[0] = c.status[:]
	if _, err := c.Conn.ReadAtLeast(ctx, reply, 1); err != nil {
		return err
	}
	if err := transport.Status(c.status[0]).Err(); err != nil {
		return err
	}
	return c.Conn.ReadFull(ctx, reply...)
}
