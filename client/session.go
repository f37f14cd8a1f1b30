package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

const rejoinPause = 500 * time.Millisecond

// session is one membership of a cluster.
//
// Invariant: nothing of a session is used in the next. Its reservations may have
// been given to others, and its segment may still be written by those who were
// told of it, so the next has new peers and new memory.
type session struct {
	client   *Client
	ref      *pb.Session
	topology atomic.Pointer[topology]
	stash    stash
	// At most one goroutine of each kind runs.
	copying, auditing atomic.Bool

	life     context.Context
	end      context.CancelFunc
	replaced chan struct{} // closed once the client has a later session

	// beating is held, by sending to it, for a heartbeat, a mount and by close.
	beating  chan struct{}
	segments map[MountID]*segment.Segment
	roster   transport.Roster
	interval atomic.Int64
}

// join opens a session and mounts new segments.
func (c *Client) join(ctx context.Context) (*session, error) {
	s := &session{client: c, replaced: make(chan struct{}), beating: make(chan struct{}, 1),
		segments: map[MountID]*segment.Segment{}}
	s.life, s.end = context.WithCancel(c.life)
	s.topology.Store(&topology{downs: new(atomic.Int64)})
	if err := s.open(ctx); err != nil {
		s.farewell()
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) open(ctx context.Context) (err error) {
	c := s.client
	// The memory comes first: preparing it may take longer than a session may stay silent.
	prepared := map[MountID]*segment.Segment{}
	defer func() {
		for _, memory := range prepared {
			c.free(memory)
		}
	}()
	for id, options := range c.mounts.all() {
		memory, err := c.prepare(options)
		if err != nil {
			return err
		}
		prepared[id] = memory
	}
	open := &pb.OpenSessionRequest{Nonce: rand.Uint64(), Tenant: c.config.Tenant, Name: c.Name()}
	err = c.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) (err error) {
		s.ref, err = master.OpenSession(ctx, open)
		return err
	})
	for id, memory := range prepared {
		if err == nil {
			delete(prepared, id)
			err = s.mount(ctx, id, memory, func() {})
		}
	}
	if err != nil {
		return err
	}
	if c.tier != nil {
		s.startTier()
	}
	return s.beat(ctx)
}

// alone runs step while it holds s.beating, unless the session has ended.
func (s *session) alone(ctx context.Context, step func() error) error {
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.life.Err() != nil {
		return masterlink.ErrNoSession
	}
	return step()
}

// beat tells the master that the client lives and whom it has cut off, and
// learns the current segments.
func (s *session) beat(ctx context.Context) error {
	return s.alone(ctx, func() error { return s.heartbeat(ctx) })
}

func (s *session) heartbeat(ctx context.Context) error {
	request := &pb.HeartbeatRequest{Session: s.ref, Topology: s.topology.Load().version, Roster: s.roster.Version,
		Report: s.client.meter.report(s.client.engine.Stats())}
	if s.roster.Version > 0 {
		request.StillWriting = s.client.engine.Fence(s.roster)
	}
	reply, err := s.client.link.Heartbeat(ctx, request)
	if err != nil {
		return err
	}
	s.client.meter.delivered(request.Report)
	s.interval.Store(reply.IntervalNs)
	if reply.Topology != nil {
		s.setTopology(reply.Topology)
		s.dropUnmounted()
	}
	if reply.Copies {
		s.startCopier()
	}
	if r := reply.Roster; r != nil {
		s.roster = transport.Roster{Cluster: s.ref.Cluster, Version: r.Version, Next: r.Next, Live: r.Live}
		s.client.engine.Fence(s.roster)
	}
	return nil
}

// keepAlive sends heartbeats, and rejoins when the master has ended the session.
func (c *Client) keepAlive() {
	for s := c.session.Load(); ; {
		s.beatUntilEnd()
		if c.life.Err() != nil {
			return
		}
		c.config.Logger.Warn("the master no longer knows this client, which was silent for too long or whose master "+
			"lost its state; it rejoins, with its segment empty", "client", c.Name())
		s.close()
		next := c.rejoin()
		if next == nil {
			return
		}
		c.session.Store(next)
		close(s.replaced)
		s = next
	}
}

func (s *session) beatUntilEnd() {
	defer s.end()
	log, cutOff := s.client.config.Logger, false
	for sleep(s.life, time.Duration(s.interval.Load())) == nil {
		err := s.beat(s.life)
		switch {
		case errors.Is(err, masterlink.ErrNoSession) || s.life.Err() != nil:
			return
		case err != nil && !cutOff:
			log.Warn("lost the master; calls fail until it is back", "error", err)
		case err == nil && cutOff:
			log.Info("the master is back")
		}
		if cutOff = err != nil; !cutOff && s.stash.expire(time.Now().Add(-stashIdle)) {
			_ = s.sendReleases(s.life) // The next heartbeat tries again.
		}
	}
}

// rejoin returns nil if the client closes first.
func (c *Client) rejoin() *session {
	for {
		s, err := c.join(c.life)
		if err == nil || c.life.Err() != nil {
			return s
		}
		c.config.Logger.Error("cannot rejoin; trying again", "error", err)
		_ = sleep(c.life, rejoinPause)
	}
}

// farewell ends the session at the master, if that answers soon.
func (s *session) farewell() {
	if s.ref == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	s.lastReports(ctx)
	// Space that is given back now need not wait for the holders to cut us off.
	if s.stash.expire(time.Now().Add(time.Hour)) {
		_ = s.sendReleases(ctx)
	}
	_ = s.client.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) error {
		_, err := master.CloseSession(ctx, s.ref)
		return err
	})
}

// close ends the session's transfers and frees its memory. It may be called again.
func (s *session) close() {
	s.end()
	s.beating <- struct{}{}
	defer func() { <-s.beating }()
	for _, h := range s.topology.Load().byID {
		h.close()
	}
	for _, memory := range s.segments {
		s.client.free(memory)
	}
	clear(s.segments)
}

func (s *session) sendReleases(ctx context.Context) error {
	_, err := s.change(ctx, &pb.Change{})
	return err
}

// change makes a change, and sends along the reservations that wait to be released.
func (s *session) change(ctx context.Context, change *pb.Change) (*pb.Outcome, error) {
	change.Release = s.stash.takeReleases()
	outcome, err := s.client.link.Change(ctx, s.ref, change)
	if err == nil && (len(outcome.GetCommitted()) != change.Commit.GetKeys().Len() ||
		len(outcome.GetReserved()) != len(change.Reserve.GetSizes()) ||
		len(outcome.GetRemoved()) != change.Remove.GetKeys().Len()) {
		err = errBadReply
	}
	if err != nil {
		s.stash.release(change.Release...)
	}
	return outcome, err
}
