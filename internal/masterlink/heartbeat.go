package masterlink

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

// heartbeatTimeout is that of a heartbeat's first attempt, and so how soon a frozen leader is doubted.
const heartbeatTimeout = 500 * time.Millisecond

// beatLine is the connection for heartbeats. It carries nothing else, so that they wait behind no call.
type beatLine struct {
	socket.Slot[net.Conn]
	framer *wire.Framer
	term   context.Context // of the leader that the connection goes to
}

// Heartbeat is a call with a short timeout. It notices a silent leader on behalf of all other calls.
func (c *Caller) Heartbeat(ctx context.Context, request *wire.HeartbeatRequest) (reply *wire.HeartbeatReply, err error) {
	timeout := heartbeatTimeout
	var asked *leader
	err = c.doFrom(ctx, c.stillBeating(), func(ld *leader, _ time.Time) (err error) {
		asked = ld
		// The timeout grows with each attempt, so that a master which is merely slow is heard in the end.
		defer func() { timeout = min(timeout+heartbeatTimeout, attemptTimeout) }()
		ld.lines.closeIdleSpares()
		if ld.role.Offers(wire.Feature_FEATURE_HEARTBEAT_PROTOCOL) {
			reply, err = c.beat(ctx, ld, timeout, request)
			return err
		}
		return ld.call(ctx, timeout, func(ctx context.Context, master wire.ControlClient) (err error) {
			reply, err = master.Heartbeat(ctx, request)
			return err
		})
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.beating = nil; err == nil {
		c.beating, c.members, c.interval = asked, reply.Masters, time.Duration(reply.IntervalNs)
	}
	return reply, err
}

// stillBeating returns the leader if it answered the last heartbeat, and nil otherwise. The next heartbeat then does
// not wait for a search that another call has begun. A search needs a new connection, which a full port or a
// client without descriptors cannot give, and the client would be expired although its heartbeats get through.
func (c *Caller) stillBeating() *leader {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.beating == nil || c.beating.term != c.leader.term || c.life.Err() != nil {
		return nil
	}
	return c.leader
}

// beat makes one attempt under socket.ProtoHeartbeat.
func (c *Caller) beat(ctx context.Context, ld *leader, timeout time.Duration, request *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	line, err := c.beats.Take(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer c.beats.Put(line)
	if !line.Connected() || line.term != ld.term {
		dial := func(ctx context.Context) (net.Conn, error) { return ld.dial(ctx, socket.ProtoHeartbeat) }
		if err := line.Connect(ctx, ld.term, dial); err != nil {
			return nil, err
		}
		line.framer, line.term = wire.NewHeartbeatFramer(line.Conn, wire.MaxControlReply), ld.term
	}
	conn := line.Conn
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, err := exchange(line.framer, request)
	if !stop() || err != nil {
		line.Disconnect()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case reply.Refusal == wire.Refusal_REFUSAL_NONE && reply.Heartbeat == nil:
		return nil, errors.New("the master's reply is not one to a heartbeat")
	}
	return reply.Heartbeat, refused(reply.Refusal.Code(), reply.Reason)
}
