package rdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
	"github.com/mooncake/mooncake/transport/staging"
)

const (
	// maxAttempts lets a transfer outlast a broken queue pair, and the cut of a link
	// that another call's failure brings.
	maxAttempts = 4
	// connectTimeout is how long calls wait for a queue pair before they take another
	// path. Each end may wait a second for the other's MAC address, one after the other.
	connectTimeout = 3 * time.Second
	// longConnectTimeout takes its place where giving up would fail the call.
	longConnectTimeout = 10 * time.Second
	// destroyTimeout is how long a holder may take to destroy a link's queue pairs. Soft-RoCE waits for
	// their packets, and those on a port that has just gone down are dropped only when ARP gives up, after 3 s.
	destroyTimeout = 10 * time.Second
)

// Client is the RDMA path to one peer. It implements transport.Mover.
type Client struct {
	fabric   *Fabric
	dialer   *link.Dialer
	dial     func(context.Context) (io.ReadWriteCloser, uint64, error) // opens a link, and returns its id
	forced   bool
	setbacks setbacks

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	current *connection
}

// NewClient returns a client that connects when it is first used.
func (f *Fabric) NewClient(dialer *link.Dialer) *Client {
	c := &Client{fabric: f, dialer: dialer}
	c.dial = func(ctx context.Context) (io.ReadWriteCloser, uint64, error) {
		conn, id, err := dialer.Dial(ctx, socket.ProtoRDMA)
		if err == nil {
			conn.SetStallTimeout(0) // It is idle most of the time; ask has its own timeout.
		}
		return conn, id, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Force says that the caller has no other path, so that calls try harder to connect
// before they return ErrUnavailable. It must come before the client's first use.
func (c *Client) Force() { c.forced = true }

func (c *Client) longConnectTimeout() time.Duration { return max(longConnectTimeout, c.dialer.Stall) }

// Close ends the transfers in progress, and returns when the queue pairs are destroyed.
func (c *Client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.running.Wait()
}

// Disconnect has the queue pairs destroyed in the background. No call may be in progress, and the next connects again.
func (c *Client) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		c.current.retire(errors.New("the link was not in use"))
		c.current = nil
	}
}

// Prepare connects, learns a region's keys and readies a staging buffer, ahead of their use.
func (c *Client) Prepare(ctx context.Context, id transport.RegionID) error {
	c.fabric.staging.Warm()
	return c.useRetrying(ctx, func(conn *connection) error {
		_, err := conn.describe(ctx, id)
		return err
	})
}

// Check returns nil if a transfer could start now. It connects if need be.
func (c *Client) Check(ctx context.Context) error {
	return c.useRetrying(ctx, func(conn *connection) error {
		channels, err := conn.borrow(ctx, preference{}, make([]*channel, 0, 1))
		if err == nil {
			_, err = conn.stripe(ctx, channels[0], transport.Read, planner{})
		}
		return err
	})
}

// Move implements transport.Mover. Memory that is not registered goes through a
// staging buffer.
func (c *Client) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	return c.move(ctx, op, ranges, c.fabric.staging, staging.CopyHost)
}

// MoveDevice is Move for ranges that are all in the memory of d, or in the host's if that is nil.
func (c *Client) MoveDevice(ctx context.Context, op transport.Op, d *gpu.Device, ranges []transport.Range) error {
	if d == nil {
		return c.Move(ctx, op, ranges)
	}
	return c.move(ctx, op, ranges, c.fabric.deviceStaging, staging.CopyDevice(d, nil))
}

func (c *Client) move(ctx context.Context, op transport.Op, ranges []transport.Range, pool *staging.Pool, copier staging.Copy) (err error) {
	for range maxAttempts {
		var retry bool
		if retry, err = c.attempt(ctx, op, ranges, pool, copier); !retry {
			return err
		}
	}
	return fmt.Errorf("%w: %d attempts failed, the last with: %w", ErrUnavailable, maxAttempts, err)
}

func (c *Client) attempt(ctx context.Context, op transport.Op, ranges []transport.Range, pool *staging.Pool, copier staging.Copy) (
	retry bool, err error,
) {
	for _, local := range [...]regions{*c.fabric.local.Load(), *c.fabric.published.Load()} {
		var direct []transport.Range
		if direct, ranges = local.partition(ranges); len(direct) > 0 {
			retry, err = c.moveDirect(ctx, op, direct, local)
		}
		if err != nil || len(ranges) == 0 {
			return retry, err
		}
	}
	return false, pool.Move(ctx, op, ranges, copier, c)
}

// partition splits a batch into the ranges whose local side rs covers, and the others.
func (rs regions) partition(ranges []transport.Range) (covered, others []transport.Range) {
	var last *region
	return transport.Partition(ranges, func(r *transport.Range) bool {
		address, length := addressOf(r.Local), uint64(len(r.Local))
		if length == 0 || last.holds(address) && last.holds(address+length-1) {
			return true
		}
		last = rs.at(address)
		return rs.cover(address, length)
	})
}

func (c *Client) moveDirect(ctx context.Context, op transport.Op, ranges []transport.Range, local regions) (retry bool, err error) {
	if op == transport.Write {
		if err := c.dialer.MakeRoom(ctx); err != nil {
			return false, err
		}
	}
	var broken bool
	err = c.use(ctx, func(conn *connection) (err error) {
		if broken, err = conn.move(ctx, op, ranges, local); broken && op == transport.Write {
			c.dialer.Abandon(conn.id)
		}
		retry = broken || err != nil && conn.worthReopening()
		return err
	})
	if !retry || ctx.Err() != nil || c.life.Err() != nil {
		return false, err
	}
	// The first attempt's packets must be unable to land after the second's
	// success has been reported, when the space may belong to another object.
	if broken && op == transport.Write {
		if err := c.dialer.SettleWithin(ctx, destroyTimeout); err != nil {
			return false, err
		}
	}
	return true, err
}

// useRetrying is use for work that writes nothing, and so can simply be repeated if the holder stops the link.
func (c *Client) useRetrying(ctx context.Context, do func(*connection) error) error {
	for attempt := 1; ; attempt++ {
		var retry bool
		err := c.use(ctx, func(conn *connection) error {
			err := do(conn)
			retry = err != nil && conn.worthReopening()
			return err
		})
		if !retry || attempt == maxAttempts || ctx.Err() != nil {
			return err
		}
	}
}

// use runs do on the connection, which it opens if there is none.
func (c *Client) use(ctx context.Context, do func(*connection) error) error {
	c.mu.Lock()
	if c.life.Err() != nil {
		c.mu.Unlock()
		return link.ErrClosed
	}
	if c.current == nil || c.current.life.Err() != nil {
		c.current = newConnection(c)
		c.running.Go(c.current.live)
	}
	conn := c.current
	conn.users.Add(1)
	c.mu.Unlock()
	defer conn.users.Done()
	select {
	case <-conn.ready:
		return do(conn)
	case <-conn.life.Done():
		select {
		case <-conn.ready: // The holder may just have stopped an idle link, and do decides whether to try again.
			return do(conn)
		default:
			return context.Cause(conn.life)
		}
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drop makes sure that a retired connection gets no further user.
func (c *Client) drop(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == conn {
		c.current = nil
	}
}
