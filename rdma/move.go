package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mooncake/mooncake/transport"
)

const (
	// minStripe is the least that is worth a NIC and a thread of its own.
	minStripe  = 512 << 10
	maxStripes = 16
)

// move makes one attempt at a batch that local covers. It reports whether a
// write may have been left on its way.
func (c *connection) move(ctx context.Context, op transport.Op, ranges []transport.Range, local regions) (inDoubt bool, err error) {
	if op == transport.Write && !c.mayWrite {
		return false, transport.ErrRevoked
	}
	plan := planner{span: transport.SpanOf(ranges), local: local}
	err = transport.EachRegion(ranges, func(id transport.RegionID, run []transport.Range) (err error) {
		if plan.remote, err = c.describe(ctx, id); err != nil {
			return err
		}
		size := plan.remote[id].size()
		for i := 0; i < len(run) && err == nil; i++ {
			err = transport.CheckBounds(run[i].Offset, uint64(len(run[i].Local)), size)
		}
		return err
	})
	if err != nil || plan.span.Len() == 0 {
		return false, err
	}
	want := preference{farNode: commonNode(plan.remote, ranges)}
	if first := local.at(addressOf(ranges[0].Local)); first != nil {
		want.ports = first.ports
	}
	var room [maxStripes]*channel
	channels, err := c.borrow(ctx, want, room[:0:min(maxStripes, max(1, plan.span.Len()/minStripe))])
	if err != nil {
		return false, err
	}
	if len(channels) == 1 {
		return c.stripe(ctx, channels[0], op, plan)
	}
	return c.stripes(ctx, channels, op, plan)
}

func (c *connection) stripes(ctx context.Context, channels []*channel, op transport.Op, plan planner) (bool, error) {
	var others sync.WaitGroup
	var broken [maxStripes]bool
	var errs [maxStripes]error
	for i := len(channels) - 1; i > 0; i-- {
		part, ch := plan, channels[i]
		part.span = plan.span.Take(plan.span.Len() / (i + 1))
		others.Go(func() { broken[i], errs[i] = c.stripe(ctx, ch, op, part) })
	}
	broken[0], errs[0] = c.stripe(ctx, channels[0], op, plan)
	others.Wait()
	return slices.Contains(broken[:], true), cmp.Or(errs[:]...)
}

// stripe runs a plan on a borrowed channel, and gives that back.
func (c *connection) stripe(ctx context.Context, ch *channel, op transport.Op, plan planner) (broken bool, err error) {
	if broken, err = ch.run(ctx, c, op, plan); broken {
		if ctx.Err() == nil && c.life.Err() == nil {
			c.client.setbacks.note(ch.pair, time.Now())
			c.client.fabric.log.Warn("an RDMA transfer failed, and is tried again", "holder", c.client.dialer.Addr, "error", err)
		}
		c.retire(errors.New("a queue pair of the link broke"))
		return true, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.busy = false
	c.announce()
	return false, err
}

// borrow waits for a free channel, and fills the capacity of into with as many
// as are free.
func (c *connection) borrow(ctx context.Context, want preference, into []*channel) ([]*channel, error) {
	for first := true; c.life.Err() == nil; first = false {
		c.mu.Lock()
		// During an outage, a call that has another path takes it and does not wait for mending.
		waits := c.mending && c.mendWait == 0
		if first {
			c.mendIfDue()
		}
		waits = waits || c.mending && c.client.forced
		into, usable := c.pick(want, into)
		if len(into) > 0 || !usable && !waits {
			defer c.mu.Unlock()
			if len(into) == 0 {
				return nil, c.whyNone()
			}
			return into, nil
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-c.life.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, context.Cause(c.life)
}

// preference says which channels suit a transfer.
type preference struct {
	ports   ranking
	farNode *int
}

// score counts our own port for more than the holder's, since a GPU reaches a far NIC much more slowly than host memory does.
func (p preference) score(ch *channel) int {
	score := 2 * p.ports.of(ch.pair.ours)
	if p.farNode != nil && ch.remoteNode != nil && *p.farNode == *ch.remoteNode {
		score++
	}
	return score
}

// pick takes free channels from among those that score best. It reports whether there is any such
// channel, free or not.
//
// One channel fills a pair of ports, so the pair's other is left for another call. A bond needs both.
func (c *connection) pick(want preference, into []*channel) (_ []*channel, usable bool) {
	best := -1
	for _, ch := range c.channels {
		if ch.port.state.Load().up() {
			best = max(best, want.score(ch))
		}
	}
	c.rotation++
	for _, second := range [...]bool{false, true} {
		for i := 0; i < len(c.channels) && len(into) < cap(into); i++ {
			ch := c.channels[(c.rotation+i)%len(c.channels)]
			if !ch.busy && ch.port.state.Load().up() && want.score(ch) == best &&
				(second && ch.bonded || !slices.ContainsFunc(into, func(other *channel) bool { return other.pair == ch.pair })) {
				ch.busy, into = true, append(into, ch)
			}
		}
	}
	return into, best >= 0
}

func (c *connection) whyNone() error {
	if c.failure != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, c.failure)
	}
	return fmt.Errorf("%w: no active port here has a kind of address in common with an active port of the holder, "+
		"or all such pairs have just failed; check ibv_devinfo -v on both", ErrUnavailable)
}
