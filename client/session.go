package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/host"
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

	// beating is held, by sending to it, for a heartbeat and by close.
	beating  chan struct{}
	segment  *segment.Segment // nil if the client holds none
	roster   transport.Roster
	interval atomic.Int64
}

// join opens a session and mounts a new segment.
func (c *Client) join(ctx context.Context) (*session, error) {
	s := &session{client: c, replaced: make(chan struct{}), beating: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancel(c.life)
	s.topology.Store(&topology{})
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
	if c.config.SegmentSize > 0 && !c.drained.Load() {
		options := segment.Options{HugePageSize: c.config.HugePageSize, Logger: c.config.Logger}
		if s.segment, err = segment.New(c.config.SegmentSize, options); err != nil {
			return invalid(err)
		}
		if err := c.engine.Expose(s.segment); err != nil {
			return invalid(err)
		}
	}
	open := &pb.OpenSessionRequest{Nonce: rand.Uint64(), Tenant: c.config.Tenant, Name: c.Name()}
	err = c.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) (err error) {
		s.ref, err = master.OpenSession(ctx, open)
		return err
	})
	if err == nil && s.segment != nil {
		err = s.mount(ctx)
	}
	if err != nil {
		return err
	}
	return s.beat(ctx)
}

func (s *session) mount(ctx context.Context) error {
	described := &pb.Segment{Region: uint64(s.segment.ID()), Size: uint64(s.client.config.SegmentSize),
		Address: s.client.Name(), Host: thisHost()}
	return s.client.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) error {
		_, err := master.Mount(ctx, &pb.MountRequest{Session: s.ref, Segment: described})
		return err
	})
}

// thisHost is equal for clients that fail together. Without /proc all such
// clients count as one host, which only makes replicas avoid them more.
func thisHost() string {
	id, _ := host.BootID()
	return id
}

// beat tells the master that the client lives and whom it has cut off, and
// learns the current segments.
func (s *session) beat(ctx context.Context) error {
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.life.Err() != nil {
		return masterlink.ErrNoSession
	}
	request := &pb.HeartbeatRequest{Session: s.ref, Topology: s.topology.Load().version, Roster: s.roster.Version}
	if s.roster.Version > 0 {
		request.StillWriting = s.client.engine.Fence(s.roster)
	}
	reply, err := s.client.link.Heartbeat(ctx, request)
	if err != nil {
		return err
	}
	s.interval.Store(reply.IntervalNs)
	if reply.Topology != nil {
		s.setTopology(reply.Topology)
		s.dropIfUnmounted(reply.Topology.Segments)
	}
	if reply.Copies && s.segment != nil {
		s.startCopier(s.segment)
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
			_, _ = s.change(s.life, &pb.Change{}) // The next heartbeat tries again.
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
	// Space that is given back now need not wait for the holders to cut us off.
	if s.stash.expire(time.Now().Add(time.Hour)) {
		_, _ = s.change(ctx, &pb.Change{})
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
	for _, h := range s.topology.Load().ordered {
		h.close()
	}
	if s.segment != nil {
		s.client.free(s.segment)
		s.segment = nil
	}
}

func (c *Client) free(own *segment.Segment) {
	c.engine.Withdraw(own.ID())
	_ = own.Close()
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
