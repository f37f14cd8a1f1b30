package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// holdLog keeps an entry in flight until release is called.
func (c *cluster) holdLog() (release func()) {
	held := make(chan struct{})
	c.setInFlight(func() bool {
		<-held
		return true
	})
	go func() { _ = c.members[0].propose(nothing) }()
	synctest.Wait()
	return func() { close(held) }
}

func TestJoinsThatWaitTogetherShareAnEntry(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m := c.members[0]
		release, before := c.holdLog(), m.Role().Applied
		var joining sync.WaitGroup
		for i := range uint64(100) {
			joining.Go(func() {
				_, _ = control{s: &Server{Service: m.Service}}.OpenSession(c.t.Context(), &wire.OpenSessionRequest{Nonce: i, Name: fmt.Sprint(i)})
			})
		}
		synctest.Wait()
		release()
		joining.Wait()
		c.want(m.Stats().Sessions, 100)
		c.want(m.Role().Applied-before, uint64(2))
	})
}

func TestACallThatEndsInTheQueueIsNeverPlanned(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m, release := c.members[0], c.holdLog()
		call, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		_, err := control{s: &Server{Service: m.Service}}.OpenSession(call, &wire.OpenSessionRequest{Nonce: 1})
		c.want(fmt.Sprint(err), fmt.Sprint(toStatus(errGaveUp)))
		release()
		c.must(m.propose(nothing))
		c.want(m.Stats().Sessions, 0)
	})
}

func TestAFarewellCountsEvenIfItsClientHasGone(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m, cl := c.members[0], c.join()
		time.AfterFunc(time.Second, c.holdLog())
		call, cancel := context.WithCancel(c.t.Context())
		cancel()
		_, err := control{s: &Server{Service: m.Service}}.CloseSession(call, cl.Session)
		c.must(err)
		c.want(m.Stats().Sessions, 0)
	})
}

func TestACallThatEndsInFlightWaitsForItsEntry(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		call, cancel := context.WithCancel(c.t.Context())
		defer cancel()
		c.must(c.members[0].proposeFor(call, func(*state.Plan) error {
			c.setInFlight(func() bool {
				cancel()
				time.Sleep(time.Millisecond)
				return true
			})
			return nil
		}))
	})
}

func TestAFullQueueRefusesChangesAndStillAnswersHeartbeats(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m, cl := c.members[0], c.join()
		time.Sleep(2 * leaderLease) // The heartbeat will need an entry too.
		release := c.holdLog()
		m.mu.Lock()
		for range maxQueue {
			m.queue = append(m.queue, newProposal(nothing))
		}
		m.mu.Unlock()
		c.want(errors.Is(m.proposeFor(c.t.Context(), nothing), errBusy), true)
		c.want(cl.remove(m, "a").Reason, errBusy.Error())
		time.AfterFunc(time.Millisecond, release)
		_, err := m.heartbeat(&wire.HeartbeatRequest{Session: cl.Session})
		c.must(err)
	})
}

// The caller takes the turn just as its call ends, so the entry is logged for nobody.
func TestAStuckEntryIsNoticedAlsoIfAllItsCallsWereDropped(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl := c.members[0], c.join()
		time.Sleep(2 * leaderLease)
		defer c.hangLog()()
		call, cancel := context.WithCancel(c.t.Context())
		var turn func()
		err := m.submit(call.Done(), maxQueue, nothing, func() { turn = m.takeTurn; cancel() })
		c.want(errors.Is(err, errGaveUp), true)
		go turn()
		synctest.Wait()
		answered := make(chan any, 1)
		go func() { answered <- cl.get(m, "k") }()
		time.Sleep(time.Minute)
		if len(answered) == 0 || m.Role().Serving {
			c.t.Errorf("after a minute %d of 1 lookups have an answer; serving: %v", len(answered), m.Role().Serving)
		}
	})
}

func TestDroppedCallsDoNotKeepTheQueueFull(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m := c.members[0]
		m.turn <- struct{}{} // as while an entry is in flight
		call, cancel := context.WithCancel(c.t.Context())
		cancel()
		for range maxQueue {
			_ = m.proposeFor(call, nothing)
		}
		<-m.turn
		time.Sleep(time.Minute)
		if err := m.proposeFor(c.t.Context(), nothing); err != nil {
			c.t.Errorf("a minute later, with an idle log: %v", err)
		}
	})
}
