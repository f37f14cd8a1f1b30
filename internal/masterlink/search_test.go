package masterlink

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

func (c *cluster) beat(caller *Caller) error {
	_, err := caller.Heartbeat(c.t.Context(), &wire.HeartbeatRequest{})
	return err
}

func TestAnyMemberLeadsToTheLeaderThoughAnotherIsFrozen(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.masters[1].Isolate()
		caller := c.caller("", c.masters[1], c.masters[2])
		expect(t, nil, 0, 0, func() error { return c.lookUp(caller) })
		if host, err := caller.Connect(t.Context()); host != clientHost {
			t.Fatalf("this host is given as %q, %v", host, err)
		}
	})
}

func TestACallFindsTheNextLeaderWithinOnePoll(t *testing.T) {
	for _, election := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond, 2 * time.Second} {
		simulate(t, func(t *testing.T, c *cluster) {
			caller := c.connected()
			c.masters[0].stop()
			time.AfterFunc(election, func() { c.elect(c.masters[2]) })
			expect(t, nil, election, election+onePoll, func() error { return c.lookUp(caller) })
		})
	}
}

func TestALeaderIsSoughtAgainOnlyWhenItFails(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		time.Sleep(time.Second)
		c.locked(func() { c.asked = nil })
		must(t, errors.Join(c.lookUp(caller), c.beat(caller)))
		time.Sleep(time.Second)
		c.locked(func() {
			if len(c.asked) > 0 {
				t.Fatalf("it asked for %d roles while the leader answered", len(c.asked))
			}
		})
		c.elect(c.masters[1])
		expect(t, nil, 0, 0, func() error { return c.lookUp(caller) })
		c.elect(c.masters[2])
		expect(t, nil, 0, 0, func() error { return c.beat(caller) })
	})
}

func TestAHeartbeatTellsOfNewMembers(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		c.locked(func() { c.masters[1].member, c.masters[2].member = false, false })
		caller := c.connected()
		c.locked(func() { c.masters[2].member = true })
		must(t, c.beat(caller))
		c.masters[0].stop()
		c.elect(c.masters[2])
		must(t, c.lookUp(caller))
	})
}

func TestTheHeartbeatFreesCallsFromAFrozenLeader(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.masters[0].Isolate()
		c.elect(c.masters[1])
		beaten := background(func() error { return c.beat(caller) })
		expect(t, nil, heartbeatTimeout, heartbeatTimeout, func() error { return errors.Join(c.lookUp(caller), beaten()) })

		// Without a heartbeat, a call waits out its own attempt.
		c.masters[1].Isolate()
		c.elect(c.masters[2])
		expect(t, nil, attemptTimeout, attemptTimeout, func() error { return c.lookUp(caller) })
	})
}

func TestALeaderThatIsMerelySlowIsHeardAndKeepsItsCalls(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		const slow = 2 * time.Second
		caller := c.connected()
		c.locked(func() { c.heartbeatDelay = 2*heartbeatTimeout + time.Millisecond })
		c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
			time.Sleep(slow)
			return answer()
		})
		beaten := background(func() error { return c.beat(caller) })
		expect(t, nil, slow, slow, func() error { return c.lookUp(caller) })
		must(t, beaten())
	})
}

func TestOnlyTheFirstCallsOfAnOutageWaitForTheTimeout(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		for _, m := range c.masters {
			m.stop()
		}
		lookUp := func() error { return c.lookUp(caller) }
		expect(t, ErrUnavailable, timeout, timeout, lookUp)
		expect(t, syscall.ECONNREFUSED, 0, retryPause, lookUp)
		c.masters[0].start("")
		time.Sleep(2 * slowPoll)
		expect(t, nil, 0, 0, lookUp)
	})
}

func TestALongSearchSlowsDownAndClientsFallOutOfStep(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.elect(nil)
		caller := c.caller("", c.masters[:]...)
		expect(t, ErrUnavailable, timeout, timeout, func() error { return c.lookUp(caller) })
		c.locked(func() { c.asked = nil })
		time.Sleep(100 * slowPoll)
		c.locked(func() {
			questions := len(c.asked)
			if moments := len(slices.CompactFunc(c.asked, time.Time.Equal)); questions < 240 || questions > 400 || moments < questions*9/10 {
				t.Fatalf("three masters got %d questions at %d moments in 100 slow polls", questions, moments)
			}
		})
	})
}

func TestACallGivesUpOnALeaderThatFailsEveryAttempt(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.intercept(func(*wire.Request, func() *wire.Reply) *wire.Reply { return nil })
		expect(t, ErrUnavailable, timeout, timeout+retryPause, func() error { return c.lookUp(caller) })
	})
}

func TestCancellingAndClosingEndCallsAtOnce(t *testing.T) {
	for name, trouble := range map[string]func(*cluster){
		"in a search": func(c *cluster) { c.elect(nil) },
		"on a lane":   func(c *cluster) { c.masters[0].Isolate() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				first, second := c.connected(), c.connected()
				trouble(c)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				expect(t, context.DeadlineExceeded, time.Second, time.Second, func() error {
					_, err := first.Lookup(ctx, nil, &wire.Lookup{})
					return err
				})
				time.AfterFunc(time.Second, second.Close)
				expect(t, ErrClosed, time.Second, time.Second, func() error { return c.lookUp(second) })
			})
		})
	}
}

func TestADenialEndsOnlyAFirstContactAndOnlyByAMajority(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		veteran := c.connected()
		firstContact := func() error { return c.lookUp(c.caller("", c.masters[:]...)) }
		c.elect(nil)
		c.masters[1].restart("new token")
		expect(t, ErrUnavailable, timeout, timeout, firstContact)
		c.masters[2].restart("new token")
		expect(t, socket.ErrDenied, 0, 0, firstContact)

		time.AfterFunc(time.Second, func() { c.elect(c.masters[0]) })
		expect(t, nil, time.Second, time.Second+onePoll, func() error { return c.lookUp(veteran) })
	})
}

func TestMembersAreListedWithTheirRoles(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.masters[2].Isolate()
		expect(t, nil, askTimeout, askTimeout, func() error {
			members, err := caller.Members(t.Context())
			for i, role := range []string{RoleLeader, RoleStandby, RoleUnreachable} {
				version := []string{"0.1.0", "0.1.0", ""}[i] // These masters give none, as the first release does not.
				if address := c.masters[i].address; err == nil && members[i] != (Member{address, role, address, version}) {
					t.Errorf("got %v; want a %s at %s", members[i], role, address)
				}
			}
			return err
		})
	})
}
