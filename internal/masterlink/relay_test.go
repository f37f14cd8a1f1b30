package masterlink

import (
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func (c *Caller) isRelayed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leader.relayed
}

func TestOnlyAFollowerThatOffersToRelayIsAsked(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.masters[0].Isolate()
		expect(t, ErrUnavailable, timeout, timeout, func() error { return c.lookUp(c.caller("", c.masters[1])) })

		c.locked(func() { c.features = wire.Features })
		caller := c.caller("", c.masters[1])
		expect(t, nil, headStart, relayAfter+onePoll+headStart, func() error { return c.lookUp(caller) })
		if address, _, err := caller.Leader(t.Context()); address != c.masters[0].address {
			t.Fatalf("the leader is given as %q, %v", address, err)
		}
		c.masters[0].Rejoin()
		if time.Sleep(directPoll + time.Millisecond); caller.isRelayed() {
			t.Fatal("it has not gone back to the direct route")
		}
	})
}

func TestANewLeaderIsCalledDirectly(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.locked(func() { c.features = wire.Features })
		caller := c.connected()
		for outage := range 8 {
			c.elect(nil)
			result := background(func() error { return c.lookUp(caller) })
			time.Sleep(time.Duration(outage) * 500 * time.Millisecond)
			c.elect(c.masters[outage%len(c.masters)])
			if must(t, result()); caller.isRelayed() {
				t.Fatal("it calls through a follower")
			}
		}
	})
}
