package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
)

const (
	// channelsPerPair lets two calls overlap on a pair of ports, and one call use both halves of a bond.
	channelsPerPair = 2
	// checkInterval is how often a holder that is connecting is asked for a sign of life.
	// The wait is counted in these intervals, so any time for which the caller was frozen counts as one.
	checkInterval = 250 * time.Millisecond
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
			c.mayWrite, c.takesTags, c.ports = a.MayWrite, a.TakesTags, a.Ports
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
	ours, now, skipped := c.client.fabric.portStates(), time.Now(), false
	c.mu.Lock()
	pairs := pairUp(ours, theirs, func(p pair) bool {
		// A pair that outlasted an earlier mending is not tried again, or blocked threads would pile up.
		allowed := !c.connecting[p] && c.client.setbacks.allows(p, now)
		skipped = skipped || !allowed
		return allowed
	})
	outcomes := make(chan bool, len(pairs))
	for _, p := range pairs {
		c.connecting[p] = true
		c.users.Go(func() { outcomes <- c.connectPair(p, theirs[p.theirs], probe) })
	}
	c.mu.Unlock()
	down := func(s *portState) bool { return !s.up() }
	return c.awaitPairs(outcomes) && !skipped && !slices.ContainsFunc(ours, down) && !slices.ContainsFunc(theirs, down)
}

// connectPair gives p its channels, and reports whether it could.
func (c *connection) connectPair(p pair, theirs *portState, probe regions) bool {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.connecting, p)
	}()
	for len(c.routesInUse(p)) < channelsPerPair {
		if c.add(p, theirs, probe) {
			continue
		}
		// One lost ARP packet fails a connect. A caller that has no other path tries
		// again at once, which setbacks allows after a first failure only.
		if !c.client.forced || c.life.Err() != nil || !c.client.setbacks.allows(p, time.Now()) {
			return false
		}
	}
	return true
}

// awaitPairs waits for as many outcomes as the channel has room for, but no longer
// than the connect timeout. It reports whether all the pairs are connected. One that
// is late is not given up, since its connect cannot be interrupted: it is used once it is done.
func (c *connection) awaitPairs(outcomes <-chan bool) (connected bool) {
	timeout := connectTimeout
	if c.client.forced {
		timeout = c.client.longConnectTimeout()
	}
	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	connected = true
	for left, waited := cap(outcomes), time.Duration(0); left > 0; {
		select {
		case ok := <-outcomes:
			left, connected = left-1, connected && ok
		case <-c.life.Done():
			return false
		case <-checks.C:
			if waited += checkInterval; waited >= timeout {
				c.noteLate(left, timeout)
				return false
			}
			// A holder that is frozen fails this within the stall timeout, which retires the link.
			if c.takesTags {
				_, _ = c.ask(c.life, &request{})
			}
		}
	}
	return connected
}

func (c *connection) noteLate(pairs int, timeout time.Duration) {
	err := fmt.Errorf("%d of the pairs of ports did not connect within %v; check the kernel's log on both hosts", pairs, timeout)
	c.client.fabric.log.Warn("connecting over RDMA is slow, and goes on in the background", "holder", c.client.dialer.Addr, "error", err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
}

// routesInUse has the route of each of p's channels.
func (c *connection) routesInUse(p pair) (used []route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.channels {
		if ch.pair == p {
			used = append(used, ch.route)
		}
	}
	return used
}

// connectAnyRoute tries the route that works for p already, or else one after another. It returns the first's error.
func (c *connection) connectAnyRoute(p pair, theirs *portState, probe regions) (_ *channel, first error) {
	possible := routes(c.client.fabric.ports[p.ours].state.Load(), theirs)
	if used := c.routesInUse(p); used != nil && slices.Contains(possible, used[0]) {
		possible = used[:1]
	}
	for _, via := range possible {
		ch, err := c.connect(p, via, theirs, probe)
		if err == nil {
			if first != nil {
				c.client.fabric.log.Warn("a pair of RDMA ports uses another GID than the best; MC_GID_INDEX would spare the wait",
					"holder", c.client.dialer.Addr, "port", ch.port.name, "gid_index", via.our.index, "why", first)
			}
			return ch, nil
		}
		if first = cmp.Or(first, err); c.life.Err() != nil {
			break
		}
	}
	return nil, cmp.Or(first, errors.New("a port is down"))
}

func (c *connection) add(p pair, theirs *portState, probe regions) bool {
	ch, err := c.connectAnyRoute(p, theirs, probe)
	if err != nil {
		// A connect also fails when the holder stops the link, and may do so before the hang-up arrives.
		// This request ends with an answer or with the link, so the ports are blamed only if the link lives.
		_, _ = c.ask(c.life, &request{})
	}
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

// mendIfDue starts mend in the background. Only calls do this, so an idle client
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
