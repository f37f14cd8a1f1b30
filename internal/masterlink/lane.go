package masterlink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/wire"
)

// lane is the right to have one call in flight. The master knows a repeated change by the lane's
// number and sequence, whichever connection it comes on; see lines.go for those.
type lane struct {
	number   uint32
	sequence uint64
}

// Disconnect lets a socket.Pool lend lanes, though they have no connection of their own.
func (*lane) Disconnect() {}

// Lookup asks where keys are.
func (c *Caller) Lookup(ctx context.Context, session *wire.Session, lookup *wire.Lookup) (*wire.Found, error) {
	reply, err := c.ask(ctx, &wire.Request{Session: session, Lookup: lookup})
	return reply.GetFound(), err
}

// Prefix asks how much of a chain each host has. A master of release 0.1.0 gives nil.
func (c *Caller) Prefix(ctx context.Context, session *wire.Session, chain *wire.Keys) (*wire.Prefix, error) {
	reply, err := c.ask(ctx, &wire.Request{Session: session, Prefix: chain})
	return reply.GetPrefix(), err
}

// List does one step of listing keys.
func (c *Caller) List(ctx context.Context, session *wire.Session, list *wire.List) (*wire.Listing, error) {
	reply, err := c.ask(ctx, &wire.Request{Session: session, List: list})
	return reply.GetListing(), err
}

// PollDisk asks what a holder's disk should do.
func (c *Caller) PollDisk(ctx context.Context, session *wire.Session, poll *wire.DiskPoll) (*wire.DiskWork, error) {
	reply, err := c.ask(ctx, &wire.Request{Session: session, DiskPoll: poll})
	return reply.GetDiskWork(), err
}

func (c *Caller) ask(ctx context.Context, request *wire.Request) (reply *wire.Reply, err error) {
	ln, err := c.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	defer c.lanes.Put(ln)
	reply, _, err = c.send(ctx, request)
	return reply, err
}

// send makes the call of a caller that holds a lane. If no master answers it, the calls that wait for a lane
// fail with it, or each would wait out a timeout of its own in turn.
func (c *Caller) send(ctx context.Context, request *wire.Request) (reply *wire.Reply, attempts int, err error) {
	err = c.do(ctx, func(ld *leader, deadline time.Time) (err error) {
		var tries int
		reply, tries, err = ld.lines.call(ctx, ld, request, deadline)
		if attempts += tries; err != nil {
			return err
		}
		return refused(reply.Refusal.Code(), reply.Reason)
	})
	if errors.Is(err, ErrUnavailable) {
		c.lanes.FailQueue()
	}
	return reply, attempts, err
}

// Change makes a change, which takes effect at most once however often it is sent.
func (c *Caller) Change(ctx context.Context, session *wire.Session, change *wire.Change) (*wire.Outcome, error) {
	ln, err := c.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	ln.sequence++
	outcome, inDoubt, err := c.change(ctx, ln, session, change)
	if inDoubt {
		go c.abandon(ln, session)
	} else {
		c.lanes.Put(ln)
	}
	return outcome, err
}

// change sends change under the lane's present sequence number. It reports a
// failure as in doubt if the change may have taken effect, or may yet.
func (c *Caller) change(ctx context.Context, ln *lane, session *wire.Session, change *wire.Change) (
	outcome *wire.Outcome, inDoubt bool, err error,
) {
	change.Lane, change.Sequence = ln.number, ln.sequence
	reply, attempts, err := c.send(ctx, &wire.Request{Session: session, Change: change})
	switch {
	case errors.Is(err, ErrNoSession) && attempts > 1 && (change.Commit != nil || change.Remove != nil):
		// Doing it again in a new session could bring back a value that has since been removed.
		return nil, false, fmt.Errorf("%w for so long that the session ended, and with it the record of whether the "+
			"call took effect; make it again if that is harmless", ErrUnavailable)
	case err == nil || errors.Is(err, ErrNoSession) || errors.Is(err, ErrInvalid):
		return reply.GetOutcome(), false, err
	}
	return nil, attempts > 0, err
}

// abandon settles a change that its caller gave up on, by sending an empty change with
// the same sequence number. If the first change took effect, the reply is its outcome, and
// abandon releases the space that it was granted. If it did not, the empty change has
// used up the number, so the first can never take effect. The lane stays taken until then.
func (c *Caller) abandon(ln *lane, session *wire.Session) {
	defer c.lanes.Put(ln)
	insist := func(change *wire.Change) *wire.Outcome {
		for {
			if outcome, _, err := c.change(c.life, ln, session, change); !errors.Is(err, ErrUnavailable) {
				return outcome
			}
		}
	}
	var release []uint64
	var decoder wire.ObjectDecoder
	for r := wire.NewReader(insist(&wire.Change{}).GetGrants()); r.More(); {
		for _, replica := range decoder.Replicas(&r) {
			release = append(release, replica.ID)
		}
	}
	if len(release) > 0 {
		ln.sequence++
		insist(&wire.Change{Release: release})
	}
}

// takeLane waits its turn for a lane, while the master answers the calls that have one; see send.
func (c *Caller) takeLane(ctx context.Context) (*lane, error) {
	if ln, ok := c.lanes.TryTake(); ok {
		return ln, nil
	}
	giveUp := time.After(queueTimeouts * c.timeout)
	if _, err := c.awaitLeader(ctx, time.Now().Add(c.timeout)); err != nil {
		return nil, err
	}
	ln, err := c.lanes.Take(ctx, giveUp)
	if err != nil && ctx.Err() == nil {
		return nil, c.unavailable(errQueued)
	}
	return ln, err
}

func exchange(framer *wire.Framer, request proto.Message) (*wire.Reply, error) {
	if err := framer.Send(request); err != nil {
		return nil, err
	}
	reply := &wire.Reply{}
	return reply, framer.Receive(reply)
}
