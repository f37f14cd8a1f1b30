package client

import (
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
)

const rejoinPause = 500 * time.Millisecond

// session is one membership of a cluster, from joining until the client closes or the master ends it. Every
// call runs in a session, which has what it needs to find holders and to reserve space. Heartbeats keep the
// session alive, and also carry the messages of the client's role as a holder (holding).
//
// Invariant: nothing of a session is used in the next. Its reservations may have been given
// to others, and its segment may still be written by those who were told of it, so the next
// has new peers and new memory, or takes a kept segment up as a successor would. See TestAnExpiredClientRejoinsWithNewMemory.
type session struct {
	client   *Client
	ref      *wire.Session
	topology atomic.Pointer[topology]
	stash    stash
	hints    atomic.Int32 // see loadAhead
	auditing atomic.Bool  // set while auditLater runs
	holding  *holding
	suspects chan *holder // see suspect

	life     context.Context
	end      context.CancelFunc
	replaced chan struct{} // closed once the client has a later session

	beating  chan struct{} // see alone
	interval atomic.Int64  // between heartbeats
}

// join opens a session and mounts new segments.
func (c *Client) join(ctx context.Context) (*session, error) {
	s := &session{client: c, replaced: make(chan struct{}), beating: make(chan struct{}, 1), suspects: make(chan *holder)}
	s.holding = &holding{session: s, client: c, segments: map[MountID]*segment.Segment{}}
	s.life, s.end = context.WithCancel(c.life)
	s.topology.Store(&topology{troubles: new(atomic.Int64)})
	if err := s.open(ctx); err != nil {
		s.farewell()
		s.close()
		return nil, err
	}
	go s.examineSuspects()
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
		memory, err := c.newMemory(ctx, options)
		if err != nil {
			return err
		}
		prepared[id] = memory
	}
	open := &wire.OpenSessionRequest{Nonce: c.newNonce(), Tenant: c.config.Tenant, Name: c.Name()}
	// Displace ends the sessions of earlier holders at this address. Only a holder's first session asks for
	// it, or two live hosts that claim one address would end each other's sessions for ever.
	open.Displace = c.session.Load() == nil && (len(prepared) > 0 || c.tier != nil)
	err = c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
		s.ref, err = master.OpenSession(ctx, open)
		return err
	})
	for id, memory := range prepared {
		if err == nil {
			delete(prepared, id)
			err = s.holding.mount(ctx, id, memory, func() {})
		}
	}
	if err != nil {
		return err
	}
	if c.tier != nil {
		s.holding.startTier()
	}
	return s.beat(ctx)
}

var processSeed = maphash.MakeSeed()

// newNonce returns a number by which the master knows a repeated request to open a session. Its low half is
// random. Its high half is the same for all clients of one engine, so that they do not displace each other.
func (c *Client) newNonce() uint64 {
	return maphash.Comparable(processSeed, c.engine)<<32 | uint64(rand.Uint32())
}

// alone runs step while no heartbeat or close of this session runs. It fails if the session has ended.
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
	request := &wire.HeartbeatRequest{Session: s.ref, Topology: s.topology.Load().listed.GetVersion(), TakesNews: true,
		Version: sys.Version, Report: s.client.meter.report(s.client.engine.Stats())}
	s.holding.describe(request)
	reply, err := s.client.masters.Heartbeat(ctx, request)
	if err != nil {
		return err
	}
	s.client.meter.delivered(request.Report)
	s.interval.Store(reply.IntervalNs)
	if reply.Unfold(s.topology.Load().listed, s.holding.roster) != nil {
		return errBadReply
	}
	if reply.Topology != nil {
		s.setTopology(reply.Topology)
	}
	s.holding.follow(reply)
	return nil
}

// keepAlive sends heartbeats, and rejoins when the master has ended the session.
func (c *Client) keepAlive() {
	for s := c.session.Load(); ; {
		s.beatUntilEnd()
		if c.life.Err() != nil {
			return
		}
		c.config.Logger.Warn("the master no longer knows this client: it was silent for too long, another client "+
			"gave the same address, or the master lost its state; it rejoins, with its segment empty unless that is kept", "client", c.Name())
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
	var releasing atomic.Bool
	for sys.Sleep(s.life, time.Duration(s.interval.Load())) == nil {
		err := s.beat(s.life)
		switch {
		case errors.Is(err, masterlink.ErrNoSession) || s.life.Err() != nil:
			return
		case err != nil && !cutOff:
			log.Warn("lost the master; calls fail until it is back", "error", err)
		case err == nil && cutOff:
			log.Info("the master is back")
		}
		cutOff = err != nil
		if !cutOff && s.stash.expire(time.Now().Add(-stashIdle)) && releasing.CompareAndSwap(false, true) {
			// A release waits for a lane and for the log, and the next heartbeat must not wait with it.
			s.client.background.Go(func() {
				defer releasing.Store(false)
				_ = s.sendReleases(s.life) // After a failure, a later heartbeat tries again.
			})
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
		_ = sys.Sleep(c.life, rejoinPause)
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
	_ = s.client.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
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
	s.holding.close()
}

func (s *session) sendReleases(ctx context.Context) error {
	_, err := s.change(ctx, &wire.Change{})
	return err
}

// change makes a change, and sends along the reservations that wait to be released.
func (s *session) change(ctx context.Context, change *wire.Change) (*wire.Outcome, error) {
	change.Release, change.KnowsQuotas = s.stash.takeReleases(), true
	outcome, err := s.client.masters.Change(ctx, s.ref, change)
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
