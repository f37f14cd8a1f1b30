package rdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
)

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
	ready     chan struct{}
	control   io.ReadWriteCloser
	id        uint64
	mayWrite  bool
	takesTags bool
	ports     []*portState // as first listed; only their devices are relied on

	asking  chan struct{} // held, by sending to it, from a request without a tag to its answer
	lastTag atomic.Uint64
	// described is replaced, never changed.
	described atomic.Pointer[map[transport.RegionID]regions]

	mu         sync.Mutex
	awaited    map[uint64]chan<- *answer // the open requests, by tag
	connecting map[pair]bool
	channels   []*channel
	changed    chan struct{} // nil, or to be closed when a channel comes free or mending ends
	rotation   int
	mending    bool
	mendAt     time.Time // zero while every port of both ends is in use
	mendWait   time.Duration
	changes    uint64 // Fabric.changes, as of the last mending
	failure    error  // why the latest pair is not connected
}

func newConnection(client *Client) *connection {
	c := &connection{client: client, ready: make(chan struct{}), asking: make(chan struct{}, 1),
		awaited: map[uint64]chan<- *answer{}, connecting: map[pair]bool{}, mending: true}
	c.life, c.retire = context.WithCancelCause(client.life)
	c.described.Store(&map[transport.RegionID]regions{})
	return c
}

// live opens the connection, and destroys its queue pairs once it is retired and has no user.
func (c *connection) live() {
	var err error
	if c.control, c.id, err = c.client.dial(c.life); err != nil {
		c.retire(err)
		return
	}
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

// worthReopening reports whether the link has ended in a way that a new one need not.
// A holder that is silent would be so again.
func (c *connection) worthReopening() bool {
	return c.life.Err() != nil && !errors.Is(context.Cause(c.life), socket.ErrStalled)
}

// listen takes the holder's answers, and so also learns at once of its death.
func (c *connection) listen() {
	defer c.retire(errHungUp)
	for receive := newReceiver(c.control); ; {
		a := &answer{}
		if receive(a) != nil {
			return
		}
		c.mu.Lock()
		asker := c.awaited[a.Tag]
		delete(c.awaited, a.Tag)
		c.mu.Unlock()
		if asker == nil {
			return
		}
		asker <- a
	}
}

// ask makes a request. The exchange runs to its end even if ctx does not, so
// that its answer is not taken for the next one's.
func (c *connection) ask(ctx context.Context, r *request) (*answer, error) {
	done := make(chan *answer, 1)
	go c.exchange(r, done)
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

// exchange sends a request and waits for its answer. If none comes, it retires the link.
func (c *connection) exchange(r *request, done chan<- *answer) {
	roundTrip := func(ctx context.Context) error {
		answered := make(chan *answer, 1)
		c.mu.Lock()
		c.awaited[r.Tag] = answered
		c.mu.Unlock()
		// The end of the link frees c.asking while a request is still open, so nothing is sent after it.
		if c.life.Err() != nil || send(c.control, r) != nil {
			return errHungUp
		}
		select {
		case a := <-answered:
			done <- a
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var err error
	if r.Connect != nil && c.takesTags {
		// A slow connect says nothing about the link, so it has no timeout here. See awaitPairs.
		r.Tag = c.lastTag.Add(1)
		err = roundTrip(c.life)
	} else {
		timeout := c.client.dialer.Stall
		if r.Connect != nil {
			// This holder answers nothing else meanwhile, so only time can tell it from a dead one.
			timeout = c.client.longConnectTimeout()
		}
		c.asking <- struct{}{}
		defer func() { <-c.asking }()
		err = socket.Patiently(c.life, timeout, roundTrip)
	}
	if err != nil {
		c.retire(err)
	}
}

// announce wakes the calls that wait for a channel. The caller holds c.mu.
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
