package masterlink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func reserve(ctx context.Context, caller *Caller) error {
	_, err := caller.Change(ctx, nil, &wire.Change{Reserve: &wire.Reserve{}})
	return err
}

// wantEffects lets all that is under way end, and checks which changes took effect.
func (c *cluster) wantEffects(want ...string) {
	c.t.Helper()
	time.Sleep(time.Minute)
	var got []string
	c.locked(func() {
		for _, change := range c.effects {
			if change.Reserve != nil {
				got = append(got, "reserve")
			} else {
				got = append(got, fmt.Sprint("release ", change.Release))
			}
		}
	})
	if !slices.Equal(got, want) {
		c.t.Fatalf("the effects are %q; want %q", got, want)
	}
}

func TestAChangeWhoseReplyIsLostTakesEffectOnce(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.interceptOnce(func(answer func() *wire.Reply) *wire.Reply {
			answer()
			c.elect(c.masters[1])
			return nil
		})
		outcome, err := caller.Change(t.Context(), nil, &wire.Change{Reserve: &wire.Reserve{}})
		if err != nil || len(outcome.Grants) == 0 {
			t.Fatalf("got %v, %v; want the first attempt's grant", outcome, err)
		}
		c.wantEffects("reserve")
		must(t, reserve(t.Context(), caller))
		c.wantEffects("reserve", "reserve")
	})
}

func TestAnAbandonedChangeIsSettled(t *testing.T) {
	for name, test := range map[string]struct {
		before, after time.Duration // how long the master takes before the change takes effect, and after
		want          []string
	}{
		"what it was granted is released": {0, 2 * time.Second, []string{"reserve", "release [1]"}},
		"it cannot take effect later":     {2 * time.Second, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				caller := c.connected()
				c.interceptOnce(func(answer func() *wire.Reply) *wire.Reply {
					time.Sleep(test.before)
					defer time.Sleep(test.after)
					return answer()
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				expect(t, context.DeadlineExceeded, time.Second, time.Second, func() error { return reserve(ctx, caller) })
				c.wantEffects(test.want...)
				must(t, reserve(t.Context(), caller))
				c.wantEffects(append(test.want, "reserve")...)
			})
		})
	}
}

func TestAChangeIsSettledAfterAnOutageOfAnyLength(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.interceptOnce(func(answer func() *wire.Reply) *wire.Reply {
			answer()
			c.elect(nil)
			return nil
		})
		expect(t, ErrUnavailable, timeout, timeout, func() error { return reserve(t.Context(), caller) })
		c.wantEffects("reserve")
		c.elect(c.masters[2])
		c.wantEffects("reserve", "release [1]")
	})
}

func TestARefusalIsNotRepeated(t *testing.T) {
	for refusal, want := range map[wire.Refusal]error{wire.Refusal_REFUSAL_NO_SESSION: ErrNoSession, wire.Refusal_REFUSAL_INVALID: ErrInvalid} {
		simulate(t, func(t *testing.T, c *cluster) {
			caller := c.connected()
			c.interceptOnce(func(func() *wire.Reply) *wire.Reply { return &wire.Reply{Refusal: refusal} })
			expect(t, want, 0, 0, func() error { return reserve(t.Context(), caller) })
			c.wantEffects()
		})
	}
}

// ErrNoSession makes the client repeat a call in a new session, which is safe only if the call had no effect or a harmless one.
func TestACommitOrRemovalInDoubtIsNotReportedAsHavingNoEffect(t *testing.T) {
	for name, test := range map[string]struct {
		change *wire.Change
		lost   bool
		want   error
	}{
		"commit":                {&wire.Change{Commit: &wire.Commit{}}, true, ErrUnavailable},
		"remove":                {&wire.Change{Remove: &wire.Remove{}}, true, ErrUnavailable},
		"reserve":               {&wire.Change{Reserve: &wire.Reserve{}}, true, ErrNoSession},
		"commit, first attempt": {&wire.Change{Commit: &wire.Commit{}}, false, ErrNoSession},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				caller := c.connected()
				expired := func(func() *wire.Reply) *wire.Reply { return &wire.Reply{Refusal: wire.Refusal_REFUSAL_NO_SESSION} }
				c.interceptOnce(func(answer func() *wire.Reply) *wire.Reply {
					if !test.lost {
						return expired(answer)
					}
					c.interceptOnce(expired)
					return nil
				})
				if _, err := caller.Change(t.Context(), nil, test.change); !errors.Is(err, test.want) {
					t.Fatalf("got %v; want %v", err, test.want)
				}
			})
		})
	}
}

func TestCallsBeyondTheLanesWaitTheirTurn(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		// The last calls wait for longer than the timeout, which is only for finding a leader.
		const rounds, each = 7, 2 * time.Second
		caller := c.connected()
		c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
			time.Sleep(each)
			return answer()
		})
		var calls []func() error
		for range rounds * wire.MaxLanes {
			calls = append(calls, background(func() error { return reserve(t.Context(), caller) }))
		}
		expect(t, nil, rounds*each, rounds*each, func() (err error) {
			for _, result := range calls {
				err = errors.Join(err, result())
			}
			return err
		})
		c.wantEffects(slices.Repeat([]string{"reserve"}, len(calls))...)
	})
}

func TestACallDoesNotWaitForALaneWithoutALeader(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
			time.Sleep(time.Second)
			c.elect(nil)
			return answer()
		})
		// Each of these ends in doubt, and keeps its lane until there is a leader again.
		for range wire.MaxLanes {
			background(func() error { return reserve(t.Context(), caller) })
		}
		time.Sleep(time.Second + timeout)
		expect(t, ErrUnavailable, 0, retryPause, func() error { return c.lookUp(caller) })
	})
}

func TestCallsFailInTheirTimeUnderALeaderThatAnswersOnlyForItsRole(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.intercept(func(*wire.Request, func() *wire.Reply) *wire.Reply {
			time.Sleep(2 * attemptTimeout)
			return nil
		})
		var calls []func() error
		for range 3 * wire.MaxLanes {
			calls = append(calls, background(func() error { return reserve(t.Context(), caller) }))
		}
		began := time.Now()
		for _, result := range calls {
			expect(t, ErrUnavailable, 0, timeout+attemptTimeout-time.Since(began), result)
		}
		// The changes that were given up now hold every lane.
		expect(t, ErrUnavailable, 0, timeout+attemptTimeout, func() error { return c.lookUp(caller) })
		c.intercept(nil)
		time.Sleep(time.Millisecond) // Others of them fail at this same moment, and each fails the calls that queue.
		expect(t, nil, 0, 2*attemptTimeout, func() error { return c.lookUp(caller) })
	})
}

func TestTheWaitForALaneHasABound(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
			time.Sleep(1900 * time.Millisecond)
			return answer()
		})
		for range 20 * wire.MaxLanes {
			background(func() error { return c.lookUp(caller) })
		}
		time.Sleep(time.Millisecond)
		expect(t, ErrUnavailable, 0, queueTimeouts*timeout, func() error { return c.lookUp(caller) })
	})
}

func TestACallWhoseReplyTricklesFailsInItsTime(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.locked(func() { c.trickle = true })
		expect(t, ErrUnavailable, timeout, timeout+attemptTimeout+2*deadlineSlack, func() error { return c.lookUp(caller) })
	})
}
