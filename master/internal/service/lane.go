package service

import (
	"context"
	"errors"
	"net"
	"runtime"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/master/internal/state"
)

// ServeLane answers the calls on one lane until it closes or falls idle.
func (s *Service) ServeLane(raw net.Conn) {
	conn, err := sock.Wrap(raw)
	if err != nil {
		s.log.Warn("cannot serve a client's connection", "error", err)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(s.closed, func() { _ = conn.Close() })()
	conn.SetStallTimeout(door.IdleTimeout)
	for framer := pb.NewFramer(conn); ; {
		request := &pb.Request{}
		err := framer.Receive(request)
		if errors.Is(err, pb.ErrFrame) {
			_ = framer.Send(&pb.Reply{Refusal: refusal(err), Reason: err.Error()})
		}
		if err != nil || framer.Send(s.answer(request)) != nil {
			return
		}
		s.betweenCalls()
	}
}

// betweenCalls uses the time until a lane's next call, for which it will spin.
func (s *Service) betweenCalls() {
	if s.answering.Load() > 0 {
		runtime.Gosched() // The call that was waiting for this one is queued behind it.
	} else if s.mu.TryLock() {
		s.state.Rank()
		s.mu.Unlock()
	}
}

func (s *Service) answer(request *pb.Request) *pb.Reply {
	s.answering.Add(1)
	defer s.answering.Add(-1)
	reply, arrived := &pb.Reply{}, time.Now()
	err := request.Check()
	switch {
	case err != nil:
	case request.Lookup != nil:
		reply.Found = &pb.Found{}
		err = s.readAs(request.Session, func(tenant string, now clock.Time) (bool, error) {
			s.renewEarly(now)
			return s.state.Lookup(tenant, request.Lookup, reply.Found, now), nil
		})
	case request.List != nil:
		err = s.readAs(request.Session, func(tenant string, _ clock.Time) (bool, error) {
			reply.Listing = s.state.List(tenant, request.List, s.term)
			return true, nil
		})
	case request.DiskPoll != nil:
		err = s.read(func(now clock.Time) (_ bool, err error) {
			reply.DiskWork, err = s.state.DiskWork(request.Session, request.DiskPoll, s.term, now)
			return true, err
		})
	case request.Change != nil:
		err = s.propose(func(p *state.Plan) (err error) {
			reply.Outcome, err = p.Change(request.Session, request.Change)
			return err
		})
	default:
		reply.Role = s.Role()
	}
	s.ledger.noteLane(request, reply, arrived, err)
	if err != nil {
		return &pb.Reply{Refusal: refusal(err), Reason: err.Error()}
	}
	return reply
}

func refusal(err error) pb.Refusal {
	switch {
	case errors.Is(err, ErrNotLeader):
		return pb.Refusal_REFUSAL_NOT_LEADER
	case errors.Is(err, state.ErrNoSession):
		return pb.Refusal_REFUSAL_NO_SESSION
	}
	return pb.Refusal_REFUSAL_INVALID
}
