//go:build simulation

package simulation

import (
	"errors"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
)

var checks = map[string]func(*user) error{
	"Exists":       func(u *user) error { _, err := u.Exists(u.t.Context(), "first"); return err },
	"Peek":         func(u *user) error { _, err := u.Peek(u.t.Context(), "first"); return err },
	"CountLeading": func(u *user) error { _, err := u.CountLeading(u.t.Context(), "first"); return err },
}

var strikes = map[string]func(*node) (heal func()){
	"killed":   func(n *node) func() { n.kill(); return n.start },
	"frozen":   (*node).freeze,
	"isolated": (*node).isolate,
}

// failsWithin makes a check, which must give ErrUnavailable after a time between least and most.
func (u *user) failsWithin(check func(*user) error, least, most time.Duration) {
	u.t.Helper()
	start := time.Now()
	if err, took := check(u), time.Since(start); !errors.Is(err, client.ErrUnavailable) || took < least || took > most {
		u.t.Fatalf("a check gave %v after %v", err, took)
	}
}

func TestExistenceChecksDoNotSitOutAnOutage(t *testing.T) {
	for how, strike := range strikes {
		for name, check := range checks {
			t.Run(how+"/"+name, func(t *testing.T) {
				simulate(t, groupOf(1), func(t *testing.T, c *cluster) {
					u := c.newUser()
					for _, outage := range []time.Duration{time.Second, 15 * time.Second} {
						heal := strike(c.masters[0])
						u.failsWithin(check, 2*time.Second, 2100*ms)
						for end := time.Now().Add(outage); time.Now().Before(end); time.Sleep(300 * ms) {
							u.failsWithin(check, 0, 0)
						}
						heal()
						c.awaitWhole()
						c.await("a put works", func() bool { return u.putAndGet() == nil })
						time.Sleep(100 * ms)
						must(t, check(u))
					}
				})
			})
		}
	}
}

func TestATimeoutThatIsGivenGovernsExistenceChecks(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, 10 * time.Second} {
		simulate(t, groupOf(1), func(_ *testing.T, c *cluster) {
			u := c.newUser(func(c *client.Config) { c.Timeout = timeout })
			c.masters[0].kill()
			u.failsWithin(checks["Exists"], timeout, timeout+100*ms)
		})
	}
}

func TestExistenceChecksOutlastAFailover(t *testing.T) {
	for how, strike := range strikes {
		t.Run(how, func(t *testing.T) {
			simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
				u := c.newUser()
				strike(c.leader())
				must(t, checks["Exists"](u))
			})
		})
	}
}
