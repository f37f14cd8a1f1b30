package service

import (
	"errors"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/state"
)

// leaderLease is how long a leader answers from memory after it proposed an
// entry that went on to apply. No other member had been elected when it did, and
// a new leader waits this long before it answers, so the two never overlap.
// It is part of the protocol between members: a release must not lengthen it.
const leaderLease = 200 * time.Millisecond

// proposal is a request that waits for its place in an entry.
type proposal struct {
	plan func(*state.Plan) error
	err  error
	done chan struct{}
}

func newProposal(plan func(*state.Plan) error) *proposal {
	return &proposal{plan: plan, done: make(chan struct{})}
}

func nothing(*state.Plan) error { return nil }

// propose runs plan and returns once its entry has applied. Even plan's error is
// held until then, since a deposed leader's state proves nothing.
//
// There is no planner goroutine to wake: whichever caller finds no entry in
// flight plans for all who wait.
func (s *Service) propose(plan func(*state.Plan) error) error {
	p := newProposal(plan)
	s.mu.Lock()
	serving := s.term != 0
	if serving {
		s.queue = append(s.queue, p)
	}
	s.mu.Unlock()
	if !serving {
		return ErrNotLeader
	}
	for {
		select {
		case <-p.done:
			return p.err
		case s.turn <- struct{}{}:
			s.runQueue()
			<-s.turn
		}
	}
}

// runQueue logs one entry for as much of the queue as fits. The caller has the turn.
func (s *Service) runQueue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.queue
	s.queue = nil
	if len(waiting) == 0 {
		return
	}
	if s.term == 0 {
		finish(waiting, ErrNotLeader)
		return
	}
	now := withWallTime(clock.Now())
	plan, planned := s.state.NewPlan(s.term, now), waiting[:0]
	for _, p := range waiting {
		if p.err = p.plan(plan); errors.Is(p.err, state.ErrNextPlan) {
			s.queue = append(s.queue, p)
		} else {
			planned = append(planned, p)
		}
	}
	entry := plan.Entry()

	s.mu.Unlock()
	future := s.node.Apply(entry, 0)
	applied := future.Error() == nil && future.Response() == nil
	s.mu.Lock()

	plan.Finish()
	s.planDone.Broadcast()
	if !applied {
		// The entry may yet apply. Only a new takeover can be sure of the state again.
		s.endReign()
		finish(planned, ErrNotLeader)
		return
	}
	s.leaseEnd = now.Add(leaderLease)
	finish(planned, nil)
}

func finish(proposals []*proposal, failure error) {
	for _, p := range proposals {
		if failure != nil {
			p.err = failure
		}
		close(p.done)
	}
}

// read calls answer, with the state locked, until it is done. In between it
// waits for the entry in flight.
//
// The lease need only cover the request's arrival: whatever was acknowledged
// before then is in this member's state, and readers time their windows from
// earlier still.
func (s *Service) read(answer func(now clock.Time) (done bool, err error)) error {
	now := clock.Now()
	arrived := now
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.term != 0; now = clock.Now() {
		if arrived >= s.leaseEnd {
			s.mu.Unlock()
			err := s.propose(nothing)
			s.mu.Lock()
			if err != nil {
				return err
			}
			continue
		}
		if done, err := answer(now); done || err != nil {
			return err
		}
		s.planDone.Wait()
	}
	return ErrNotLeader
}

// readAs is read for a client, which must have a live session.
func (s *Service) readAs(ref *pb.Session, answer func(tenant string, now clock.Time) (done bool, err error)) error {
	return s.read(func(now clock.Time) (bool, error) {
		tenant, err := s.state.Tenant(ref)
		if err != nil {
			return false, err
		}
		return answer(tenant, now)
	})
}

func withWallTime(now clock.Time) state.Now {
	return state.Now{Time: now, UnixMilli: uint64(time.Now().UnixMilli())}
}

// renewEarly spares a busy reader the wait for a lease that has run out.
func (s *Service) renewEarly(now clock.Time) {
	if s.leaseEnd.Sub(now) < leaderLease/2 {
		select {
		case s.renew <- struct{}{}:
		default:
		}
	}
}
