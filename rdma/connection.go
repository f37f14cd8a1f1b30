package rdma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/transport"
)

// minChannels lets two threads overlap even on a single pair of ports.
const minChannels = 2

var errHungUp = errors.New("the holder closed the link")

// connection is the caller's end of a link, with its queue pairs. When one of
// them breaks the whole is retired, since only cutting the link makes sure that
// its packets can no longer land.
type connection struct {
	client *Client
	life   context.Context
	retire context.CancelCauseFunc
	// users counts calls and mending. The queue pairs are destroyed after the last.
	users sync.WaitGroup

	// These are set before ready is closed.
	ready    chan struct{}
	control  *sock.Conn
	id       uint64
	mayWrite bool
	ports    []*portState // as first listed; only their devices are relied on

	asking  chan struct{} // held, by sending to it, from a request to its answer
	answers chan *answer
	// described is replaced, never changed.
	described atomic.Pointer[map[transport.RegionID]regions]

	mu       sync.Mutex
	channels []*channel
	changed  chan struct{} // nil, or to be closed when a channel comes free or mending ends
	rotation int
	mending  bool
	mendAt   time.Time // zero while every port of both ends is in use
	mendWait time.Duration
	changes  uint64 // Fabric.changes, as of the last mending
	failure  error  // why the latest pair is not connected
}

func newConnection(client *Client) *connection {
	c := &connection{client: client, ready: make(chan struct{}), asking: make(chan struct{}, 1),
		answers: make(chan *answer, 1), mending: true}
	c.life, c.retire = context.WithCancelCause(client.life)
	c.described.Store(&map[transport.RegionID]regions{})
	return c
}

// live sees the connection through its life.
func (c *connection) live() {
	var err error
	if c.control, c.id, err = c.client.dialer.Dial(c.life, door.RDMA); err != nil {
		c.retire(err)
		return
	}
	c.control.SetStallTimeout(0) // It is idle most of the time; ask has its own timeout.
	var listening sync.WaitGroup
	listening.Go(c.listen)
	c.mend()
	<-c.life.Done()
	_ = c.control.Close()
	listening.Wait()
	c.client.drop(c)
	c.users.Wait()
	for _, ch := range c.channels {
		ch.destroy(c.client.fabric)
	}
}

// listen takes the holder's answers, and so also learns at once of its death.
func (c *connection) listen() {
	defer c.retire(errHungUp)
	for receive := newReceiver(c.control); ; {
		a := &answer{}
		if receive(a) != nil {
			return
		}
		select {
		case c.answers <- a:
		default:
			return
		}
	}
}

// ask makes a request. The exchange runs to its end even if ctx does not, so
// that its answer is not taken for the next one's.
func (c *connection) ask(ctx context.Context, r *request) (*answer, error) {
	done := make(chan *answer, 1)
	go func() {
		c.asking <- struct{}{}
		defer func() { <-c.asking }()
		err := sock.Patiently(c.life, c.client.dialer.Stall, func(ctx context.Context) error {
			if err := send(c.control, r); err != nil {
				return errHungUp
			}
			select {
			case a := <-c.answers:
				done <- a
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err != nil {
			c.retire(err)
		}
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-c.life.Done():
		return nil, context.Cause(c.life)
	case a := <-done:
		if err := a.Status.Err(); transport.IsRefusal(err) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("the holder says: %s", a.Failure)
		}
		return a, nil
	}
}

// mend connects the pairs of ports that are not connected and may be tried.
func (c *connection) mend() {
	changes, whole := c.client.fabric.changes.Load(), false
	a, err := c.ask(c.life, &request{})
	if err == nil && slices.Contains(a.Ports, nil) {
		err = errors.New("the holder's ports are malformed")
	}
	if err == nil {
		err = a.Regions.check(a.Ports)
	}
	if err != nil {
		c.retire(err)
	} else {
		if c.ports == nil {
			c.mayWrite, c.ports = a.MayWrite, a.Ports
			close(c.ready)
		}
		whole = c.connectAll(a.Ports, a.Regions)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mending, c.changes = false, changes
	if whole {
		c.mendAt, c.mendWait = time.Time{}, 0
	} else {
		c.mendWait = min(maxBackoff, max(firstBackoff, 2*c.mendWait))
		c.mendAt = time.Now().Add(c.mendWait)
	}
	c.announce()
}

// connectAll reports whether every port of both ends is now in use.
func (c *connection) connectAll(theirs []*portState, probe regions) (whole bool) {
	ours, now := c.client.fabric.portStates(), time.Now()
	var skipped, failed atomic.Bool
	pairs := pairUp(ours, theirs, func(p pair) bool {
		allowed := c.client.setbacks.allows(p, now)
		skipped.CompareAndSwap(false, !allowed)
		return allowed
	})
	var connecting sync.WaitGroup
	for _, p := range pairs {
		connecting.Go(func() {
			for c.count(p)*len(pairs) < minChannels {
				if !c.add(p, theirs[p.theirs], probe) {
					failed.Store(true)
					return
				}
			}
		})
	}
	connecting.Wait()
	down := func(s *portState) bool { return !s.up() }
	return !skipped.Load() && !failed.Load() && !slices.ContainsFunc(ours, down) && !slices.ContainsFunc(theirs, down)
}

func (c *connection) count(p pair) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.channels {
		if ch.pair == p {
			n++
		}
	}
	return n
}

func (c *connection) add(p pair, theirs *portState, probe regions) bool {
	ch, err := c.connect(p, theirs, probe)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		c.channels = append(c.channels, ch)
		c.announce()
	case c.life.Err() == nil:
		c.failure = fmt.Errorf("from %s to %s: %w", c.client.fabric.ports[p.ours].name, theirs.Name, err)
		c.client.setbacks.note(p, time.Now())
		c.client.fabric.log.Warn("cannot connect a pair of RDMA ports", "holder", c.client.dialer.Addr, "error", c.failure)
	}
	return err == nil
}

// mendIfDue starts mending in the background. Calls drive it, so an idle client
// does nothing. The caller holds c.mu and is a user.
func (c *connection) mendIfDue() {
	if c.mending {
		return
	}
	if c.changes != c.client.fabric.changes.Load() || !c.mendAt.IsZero() && time.Now().After(c.mendAt) {
		c.mending = true
		c.users.Go(c.mend)
	}
}

func (c *connection) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// describe returns a map that has the regions of id.
func (c *connection) describe(ctx context.Context, id transport.RegionID) (map[transport.RegionID]regions, error) {
	if known := *c.described.Load(); known[id] != nil {
		return known, nil
	}
	a, err := c.ask(ctx, &request{Describe: &id})
	if err == nil && len(a.Regions) == 0 {
		err = fmt.Errorf("%w for memory that the holder's NICs cannot reach; see its log", ErrUnavailable)
	}
	if err == nil {
		err = a.Regions.check(c.ports)
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := maps.Clone(*c.described.Load())
	known[id] = a.Regions
	c.described.Store(&known)
	return known, nil
}
