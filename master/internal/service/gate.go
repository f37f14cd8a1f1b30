package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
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

// maxQueue bounds the clients' requests that wait for an entry. It leaves room for one from each client.
const maxQueue = wire.MaxSessions

var (
	errGaveUp = fmt.Errorf("%w for now: its log was too slow for this call", ErrNotLeader)
	errBusy   = fmt.Errorf("%w for now: %d requests wait for its log; give it a faster disk or more processors", ErrNotLeader, maxQueue)
)

func newProposal(plan func(*state.Plan) error) *proposal {
	return &proposal{plan: plan, done: make(chan struct{})}
}

func nothing(*state.Plan) error { return nil }

// propose runs plan and returns once its entry has applied. If plan fails, its error also waits for the entry:
// until that applies, this member may have been deposed, and the error may rest on stale state.
// It gives up if the entry is stuck.
//
// It is for the leader's own work, and so is never refused for a full queue: heartbeats need the leader lease.
func (s *Service) propose(plan func(*state.Plan) error) error {
	return s.submit(nil, math.MaxInt, plan, func() { go s.takeTurn() })
}

// proposeFor is propose for a client's call. If the call ends before its turn has come, plan never runs.
func (s *Service) proposeFor(call context.Context, plan func(*state.Plan) error) error {
	return s.submit(call.Done(), maxQueue, plan, func() { go s.takeTurn() })
}

// proposeInPlace is proposeFor for a lane, whose calls should not wait for another goroutine to be woken. Under a
// stuck entry, the one caller that logged it stays stuck too; its client has a timeout.
func (s *Service) proposeInPlace(plan func(*state.Plan) error) error {
	return s.submit(nil, maxQueue, plan, s.takeTurn)
}

// submit queues plan and waits for it. No goroutine is set aside for planning: whichever caller finds
// no entry in flight calls takeTurn, for all who wait.
func (s *Service) submit(gaveUp <-chan struct{}, room int, plan func(*state.Plan) error, takeTurn func()) error {
	p := newProposal(plan)
	s.mu.Lock()
	err := s.unavailable()
	if err == nil && len(s.queue) >= room {
		err = errBusy
	} else if err == nil {
		s.queue = append(s.queue, p)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	for {
		select {
		case <-p.done:
			return p.err
		case s.turn <- struct{}{}:
			takeTurn()
		case <-gaveUp:
			if gaveUp = nil; s.drop(p) {
				return errGaveUp
			}
		}
	}
}

// drop takes p out of the queue. If it reports false, it is too late, and p will be finished.
func (s *Service) drop(p *proposal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queue, p)
	if i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
	}
	return i >= 0
}

// takeTurn is runQueue, and then gives up s.turn.
func (s *Service) takeTurn() {
	s.runQueue()
	<-s.turn
}

// runQueue logs one entry for as much of the queue as fits. The caller holds s.turn.
func (s *Service) runQueue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.queue
	s.queue = nil
	if len(waiting) == 0 {
		return
	}
	leader := s.state.Leader()
	if leader == nil {
		finish(waiting, ErrNotLeader)
		return
	}
	now := withWallTime(s.config.Now())
	plan, planned := leader.NewPlan(now), waiting[:0]
	for _, p := range waiting {
		p.err = p.plan(plan)
		if errors.Is(p.err, state.ErrNextPlan) {
			s.queue = append(s.queue, p)
		} else {
			planned = append(planned, p)
		}
	}
	entry := plan.Entry()
	s.inFlight = planned

	s.mu.Unlock()
	applied := s.log.Append(entry)
	s.mu.Lock()

	if s.inFlightFor >= stuckAfter && applied {
		s.config.Logger.Info("the log takes entries again")
	}
	planned, s.inFlight, s.inFlightFor = s.inFlight, nil, 0
	plan.Finish()
	s.wakeQuestions()
	if !applied {
		// The entry may still apply later, so this member no longer knows what the state will be. It steps
		// down; a new takeover first waits for every earlier entry.
		s.stepDownLocked()
		finish(planned, ErrNotLeader)
		return
	}
	if s.state.Leader() == leader {
		s.leaderLeaseEnd = now.Add(leaderLease)
	}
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

// question is asked of the leader with the state locked. It reports that it is not done
// if it has met an object that the entry in flight alters.
type question func(l *state.Leader, now sys.Time) (done bool, err error)

// read answers from memory. It asks again until the question is done, and in between waits for the entry in
// flight.
//
// Invariant: a member answers only a request that arrived within its leader lease. The answer itself may come
// later: every change that was acknowledged before the arrival is in this member's state, and a reader times
// its read window from before it asked. See TestADeposedLeaderStopsAnsweringBeforeTheNextStarts.
//
// The clock is read under the lock, here and wherever a time goes into the state. So only lookups
// can bring their times out of order, and only among themselves.
func (s *Service) read(ask question) error { return s.readUnder(&s.alone, ask) }

func (s *Service) readUnder(lock *sync.Cond, ask question) error {
	lock.L.Lock()
	defer lock.L.Unlock()
	arrived := s.config.Now()
	for now := arrived; ; now = s.config.Now() {
		if err := s.unavailable(); err != nil {
			return err
		}
		if arrived >= s.leaderLeaseEnd {
			lock.L.Unlock()
			err := s.propose(nothing)
			lock.L.Lock()
			if err != nil {
				return err
			}
			continue
		}
		if done, err := ask(s.state.Leader(), now); done || err != nil {
			return err
		}
		lock.Wait()
	}
}

func (s *Service) wakeQuestions() {
	s.alone.Broadcast()
	s.sideBySide.Broadcast()
}

// lookUp is readAs for a lookup, which shares the lock with other lookups.
//
// Invariant: a plan holds the lock alone, so it sees the time of every lookup that has been given an
// object, and every later lookup sees its marks. See TestLookupsRunSideBySideAndPlansWaitForThem.
func (s *Service) lookUp(ref *wire.Session, lookup *wire.Lookup) (*wire.Found, error) {
	found := &wire.Found{}
	return found, s.readUnder(&s.sideBySide, func(l *state.Leader, now sys.Time) (bool, error) {
		tenant, err := l.Tenant(ref)
		if err != nil {
			return false, err
		}
		s.renewEarly(now)
		done := l.Lookup(tenant, lookup, found, now)
		if done {
			s.recording.Load().note(tenant, lookup)
		}
		return done, nil
	})
}

// prefix shares the lock as a lookup does.
func (s *Service) prefix(chain *wire.Keys, tenantOf func(*state.Leader) (string, error)) (prefix *wire.Prefix, err error) {
	err = s.readUnder(&s.sideBySide, func(l *state.Leader, now sys.Time) (bool, error) {
		tenant, err := tenantOf(l)
		if s.renewEarly(now); err == nil {
			prefix = l.Prefix(tenant, chain)
		}
		return true, err
	})
	return prefix, err
}

// readAs is read for a client, which must have a live session.
func (s *Service) readAs(ref *wire.Session, ask func(l *state.Leader, tenant string, now sys.Time) (done bool, err error)) error {
	return s.read(func(l *state.Leader, now sys.Time) (bool, error) {
		tenant, err := l.Tenant(ref)
		if err != nil {
			return false, err
		}
		return ask(l, tenant, now)
	})
}

func withWallTime(now sys.Time) state.Now {
	return state.Now{Time: now, UnixMilli: uint64(time.Now().UnixMilli())}
}

// renewEarly has the leader lease renewed in the background once half of it has passed, so that a steady
// stream of lookups never has to wait for an entry.
func (s *Service) renewEarly(now sys.Time) {
	if s.leaderLeaseEnd.Sub(now) < leaderLease/2 {
		select {
		case s.renew <- struct{}{}:
		default:
		}
	}
}
