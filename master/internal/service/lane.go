package service

import (
	"context"
	"errors"
	"net"
	"runtime"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// serveLane answers the calls on one lane until it closes, falls idle or gives way.
func (s *Service) serveLane(raw net.Conn, place *socket.Place) {
	place.GiveWayAfter(usualGrace)
	carrier := &struct{ net.Conn }{raw}
	framer := wire.NewFramer(carrier)
	request := s.answerRoles(raw, framer, place)
	if request == nil {
		_ = raw.Close()
		return
	}
	conn, err := socket.Wrap(raw)
	if err != nil {
		s.config.Logger.Warn("cannot serve a client's connection", "error", err)
		return
	}
	carrier.Conn = conn
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(s.closed, hangUp)()
	place.EndWith(hangUp)
	conn.SetStallTimeout(socket.IdleTimeout)
	lane := &standing{place: place}
	defer s.firstLanes.leave(lane)
	for ; request != nil; request = receive(framer, place) {
		reply := s.answer(request)
		if framer.Send(reply) != nil {
			return
		}
		if reply.Refusal == wire.Refusal_REFUSAL_NONE && reply.Role == nil {
			s.firstLanes.rank(lane, request.Session.GetId())
		}
		s.betweenCalls()
	}
}

// receive returns the next request, or nil if the connection is of no more use.
func receive(framer *wire.Framer, place *socket.Place) *wire.Request {
	request := &wire.Request{}
	err := framer.Receive(request)
	if errors.Is(err, wire.ErrFrame) {
		_ = framer.Send(refuse(err))
	}
	if err != nil {
		return nil
	}
	place.Use()
	return request
}

// betweenCalls runs once a reply has been sent, when the lane would otherwise spin until its next call. It brings the
// eviction policy up to date. In a busy master that means the calls of all lanes, which this one must not wait for.
func (s *Service) betweenCalls() {
	if s.answering.Load() == 0 {
		s.rank()
		return
	}
	runtime.Gosched() // A call that waited for this one is queued to run after this goroutine.
	go s.rank()
}

func (s *Service) rank() {
	if s.mu.TryRLock() {
		s.state.Rank()
		s.mu.RUnlock()
	}
}

func (s *Service) answer(request *wire.Request) *wire.Reply {
	s.answering.Add(1)
	defer s.answering.Add(-1)
	reply, arrived := &wire.Reply{}, time.Now()
	err := request.Check()
	switch {
	case err != nil:
	case request.Lookup != nil:
		reply.Found, err = s.lookUp(request.Session, request.Lookup)
	case request.List != nil:
		err = s.readAs(request.Session, func(l *state.Leader, tenant string, _ sys.Time) (bool, error) {
			reply.Listing = l.List(tenant, request.List)
			return true, nil
		})
	case request.Prefix != nil:
		reply.Prefix, err = s.prefix(request.Prefix, func(l *state.Leader) (string, error) { return l.Tenant(request.Session) })
	case request.DiskPoll != nil:
		err = s.read(func(l *state.Leader, now sys.Time) (_ bool, err error) {
			reply.DiskWork, err = l.DiskWork(request.Session, request.DiskPoll, now)
			return true, err
		})
	case request.Change != nil:
		reply.Outcome, err = s.change(request.Session, request.Change)
	default:
		reply.Role = s.Role()
	}
	s.ledger.noteLane(request, reply, arrived, err)
	if err != nil {
		return refuse(err)
	}
	return reply
}

func (s *Service) change(ref *wire.Session, change *wire.Change) (outcome *wire.Outcome, err error) {
	var matches *wire.Listing
	if change.Purge.GetPattern() != "" {
		if matches, err = s.match(ref, change.Purge); err != nil {
			return nil, err
		}
	}
	err = s.proposeInPlace(func(p *state.Plan) (err error) {
		outcome, err = p.Change(ref, change, matches)
		return err
	})
	return outcome, err
}

// matchSteps bounds the work of one call of match, so that its answer comes well within a client's timeout.
const matchSteps = 8 << 20

// match finds the keys for one step of a removal by pattern. The state is locked only while they are listed.
func (s *Service) match(ref *wire.Session, purge *wire.Purge) (*wire.Listing, error) {
	pattern, err := wire.CompilePattern(purge.Pattern)
	if err != nil {
		return nil, err
	}
	var candidates *wire.Listing
	err = s.readAs(ref, func(l *state.Leader, tenant string, _ sys.Time) (bool, error) {
		candidates = l.Candidates(tenant, purge.Cursor, matchSteps/pattern.Size)
		return true, nil
	})
	return &wire.Listing{Keys: pattern.Filter(candidates.GetKeys()), Cursor: candidates.GetCursor()}, err
}

func refuse(err error) *wire.Reply { return &wire.Reply{Refusal: refusal(err), Reason: err.Error()} }

func refusal(err error) wire.Refusal {
	switch {
	case errors.Is(err, ErrNotLeader):
		return wire.Refusal_REFUSAL_NOT_LEADER
	case errors.Is(err, state.ErrNoSession):
		return wire.Refusal_REFUSAL_NO_SESSION
	}
	return wire.Refusal_REFUSAL_INVALID
}
