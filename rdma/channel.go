package rdma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
)

const (
	// maxChains in flight keep a network of 400 Gb/s busy while a sleeping caller wakes.
	maxChains = 8
	// lookInterval is how often a waiting caller looks at its context and its port.
	// A stall is counted in these intervals, so any time for which the caller was frozen counts as one.
	lookInterval = 20 * time.Millisecond
)

// channel is a connected queue pair. It serves one transfer at a time, whose
// caller posts and polls, so no completion is handed between threads.
type channel struct {
	pair         pair
	port         *port
	route        route
	bonded       bool // at either end
	remoteDevice int
	remoteNode   *int
	maxMessage   uint64
	queue        verbs.Initiator
	chains       int          // how many fit the queue
	chain        []verbs.Work // reused
	busy         bool         // guarded by connection.mu
}

// connect opens a queue pair for p, and proves it with a read of the holder's probe page.
func (c *connection) connect(p pair, via route, theirs *portState, probe regions) (_ *channel, err error) {
	f := c.client.fabric
	port := f.ports[p.ours]
	ours, limits := port.state.Load(), port.device.Limits()
	if !ours.up() || theirs.MaxMessage == 0 {
		return nil, errors.New("a port is down")
	}
	if err := f.admitQueuePair(port.device); err != nil {
		return nil, err
	}
	chainLength := min(verbs.MaxChain, limits.Depth)
	ch := &channel{pair: p, port: port, route: via, bonded: ours.Bonded || theirs.Bonded,
		remoteDevice: theirs.Device, remoteNode: theirs.Node, maxMessage: uint64(min(ours.MaxMessage, theirs.MaxMessage)),
		chains: min(maxChains, limits.Depth/chainLength), chain: make([]verbs.Work, 0, chainLength)}
	defer func() {
		if err != nil {
			ch.destroy(f)
		}
	}()
	if ch.queue, err = port.device.NewInitiator(port.number, ch.chains*chainLength); err != nil {
		return nil, err
	}
	o := &offer{HolderPort: p.theirs, Kind: via.our.Kind, HolderGID: via.their.GID, Global: ours.NeedsGlobal || theirs.NeedsGlobal,
		MTU: min(ours.MTU, theirs.MTU), Reads: min(maxReads, limits.ReadsOut, theirs.ReadsIn), End: newEnd(ch.queue, ours, via.our)}
	a, err := c.ask(c.life, &request{Connect: o})
	if err != nil {
		return nil, err
	}
	if a.End == nil {
		return nil, errors.New("the holder did not describe its queue pair")
	}
	defer func() {
		if err != nil {
			_, _ = c.ask(c.life, &request{Release: &targetID{p.theirs, a.End.Number}}) // If this fails, the link has ended.
		}
	}()
	path := o.path(&f.settings, via.our, o.End, *a.End, c.client.dialer.Stall)
	path.ReadsOut = o.Reads
	if err := f.connectQueuePair(c.life, ch.queue, path); err != nil {
		return nil, err
	}
	sink := f.sink.regions[0]
	sink.Start = sink.Address
	span := transport.SpanOf([]transport.Range{{Local: f.sink.bytes[:min(probeSize, probe.size())]}})
	// The stall timeout may be far longer, and the next route is waiting for its turn.
	ctx, cancel := context.WithTimeout(c.life, connectTimeout)
	defer cancel()
	_, err = ch.run(ctx, c, transport.Read, planner{span: span, local: regions{sink}, remote: map[transport.RegionID]regions{0: probe}})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("a read of %s got no answer within %v", size(probeSize), connectTimeout)
	}
	return ch, err
}

func (ch *channel) destroy(f *Fabric) {
	if ch.queue != nil {
		ch.queue.Close()
	}
	f.queuePairs.Add(-1)
}

// run moves what plan holds. If it leaves work unfinished it has closed the queue
// pair, so that the NIC is done with the caller's memory, and reports it broken.
func (ch *channel) run(ctx context.Context, c *connection, op transport.Op, plan planner) (broken bool, err error) {
	plan.localDevice, plan.remoteDevice, plan.maxMessage = ch.port.index, ch.remoteDevice, ch.maxMessage
	open, idle := 0, time.Duration(0)
	for err == nil {
		// A cancelled call posts no more. What is open usually ends at once, which saves the queue pair.
		for ; open < ch.chains && plan.more() && err == nil && ctx.Err() == nil; open++ {
			err = ch.queue.Post(plan.next(ch.chain), op == transport.Write)
		}
		if err != nil {
			break
		}
		if open == 0 && plan.more() {
			return false, ctx.Err()
		}
		if open == 0 {
			return false, nil
		}
		var done int
		if done, err = ch.queue.Await(lookInterval); done > 0 || err != nil {
			open, idle = open-done, 0
			continue
		}
		switch idle += lookInterval; {
		case ctx.Err() != nil:
			err = ctx.Err()
		case c.life.Err() != nil:
			err = context.Cause(c.life)
		case !ch.port.state.Load().up():
			err = errors.New("the port is down")
		case idle >= c.client.dialer.Stall:
			err = socket.ErrStalled
		}
	}
	ch.queue.Close()
	return true, fmt.Errorf("%s: %w", ch.port.name, err)
}
