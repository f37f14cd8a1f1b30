package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// This file gives a connection its channels. One round of that is a mending: it asks the holder for its
// ports, pairs them with ours, and connects the pairs that lack a channel. The first runs when the link opens.
// A call starts another if one of our ports has changed since, or after a backoff if some port was left unused.

const (
	// channelsPerPair lets two calls overlap on a pair of ports, and one call use both halves of a bond.
	channelsPerPair = 2
	// checkInterval is how often a holder that is connecting is asked for a sign of life.
	// The wait is counted in these intervals, so any time for which the caller was frozen counts as one.
	checkInterval = 250 * time.Millisecond
)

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
