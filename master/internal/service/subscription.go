// This file passes the state's feed to subscribers, each at its own pace.

package service

import (
	"context"
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/state"
)

// TooSlow ends a subscription that has fallen behind. It is the number of changes that were dropped with it.
type TooSlow int

func (n TooSlow) Error() string { return fmt.Sprintf("it has fallen %d events behind", int(n)) }

// Subscription gives what is stored, and each change of that, for as long as one leadership lasts.
type Subscription struct {
	// Life ends with the subscription. Its cause is a TooSlow, ErrNotLeader, or that of the caller's context.
	Life context.Context
	// Tenants names those that there were at the start.
	Tenants []string

	service    *Service
	leader     *state.Leader
	subscriber *state.Subscriber
	end        context.CancelCauseFunc
	capacity   int
	caughtUp   bool
	wake       chan struct{}

	mu      sys.Mutex
	backlog []state.Events
	behind  int
}

// Leads reports whether this member serves.
func (s *Service) Leads() bool { return s.servingTerm() != 0 }

// Subscribe starts a subscription, which lasts until ctx ends, or until it is more than capacity changes behind.
func (s *Service) Subscribe(ctx context.Context, capacity int) (*Subscription, error) {
	sub := &Subscription{service: s, capacity: capacity, wake: make(chan struct{}, 1)}
	err := s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
		sub.Life, sub.end = context.WithCancelCause(ctx)
		sub.leader, sub.subscriber, s.subscriptions[sub] = l, l.Subscribe(sub.deliver), struct{}{}
		for _, t := range l.Tenants() {
			sub.Tenants = append(sub.Tenants, t.Name())
		}
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(sub.Life, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscriptions, sub)
		sub.leader.Unsubscribe(sub.subscriber)
	})
	return sub, nil
}

// deliver runs with the state locked, and never waits for the subscriber.
//
// Invariant: a subscriber gets every change or is dropped. See TestASlowSubscriberIsDroppedAndHoldsNobodyUp.
func (sub *Subscription) deliver(events state.Events) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.behind > sub.capacity {
		sub.end(TooSlow(sub.behind))
		return
	}
	sub.backlog, sub.behind = append(sub.backlog, events), sub.behind+events.Changes
	select {
	case sub.wake <- struct{}{}:
	default:
	}
}

var errEnded = errors.New("the subscription has ended")

// Next waits for events. It may return none.
func (sub *Subscription) Next() ([]state.Events, error) {
	if !sub.caughtUp {
		err := sub.service.read(func(l *state.Leader, _ sys.Time) (bool, error) {
			if sub.Life.Err() != nil {
				return true, errEnded
			}
			sub.caughtUp = !l.CatchUp(sub.subscriber)
			return true, nil
		})
		if err != nil {
			sub.end(err)
		}
	}
	select {
	case <-sub.wake:
	case <-sub.Life.Done():
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if err := context.Cause(sub.Life); err != nil {
		return nil, err
	}
	backlog := sub.backlog
	sub.backlog, sub.behind = nil, 0
	return backlog, nil
}
