package masterlink

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

const callTime = 10 * time.Millisecond

// reserveOnEveryLane makes rounds changes on each lane at once, which take the master callTime each.
func (c *cluster) reserveOnEveryLane(caller *Caller, rounds int) {
	c.t.Helper()
	c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
		time.Sleep(callTime)
		return answer()
	})
	var threads []func() error
	for range wire.MaxLanes {
		threads = append(threads, background(func() (err error) {
			for range rounds {
				began := time.Now()
				err = errors.Join(err, reserve(c.t.Context(), caller))
				if took := time.Since(began); took > 2*wire.MaxLanes*callTime {
					c.t.Errorf("a call waited for %v, which is more than its turn", took)
				}
			}
			return err
		}))
	}
	for _, result := range threads {
		must(c.t, result())
	}
}

func (c *cluster) wantOpenLanes(want int) {
	c.t.Helper()
	time.Sleep(time.Millisecond)
	c.locked(func() {
		if got := c.open[socket.ProtoLane]; got != want {
			c.t.Fatalf("%d lanes are connected; want %d", got, want)
		}
	})
}

func TestCallsShareTheConnectionThatAFullMasterLeavesThem(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		const rounds = 100
		caller := c.connected()
		c.wantOpenLanes(1)
		c.locked(func() { c.maxLanes, c.asked, c.dials = 1, nil, map[string]int{} })
		began := time.Now()
		c.reserveOnEveryLane(caller, rounds)
		c.locked(func() {
			most := wire.MaxLanes + int(time.Since(began)/crampedDial)
			if dials := c.dials[c.masters[0].address]; len(c.asked) > 0 || dials > most {
				t.Fatalf("it asked for %d roles, and dialled %d times; want none, and at most %d", len(c.asked), dials, most)
			}
		})
		c.wantEffects(slices.Repeat([]string{"reserve"}, rounds*wire.MaxLanes)...)

		c.locked(func() { c.maxLanes = 0 })
		c.reserveOnEveryLane(caller, 1)
		c.wantOpenLanes(wire.MaxLanes)
	})
}

func TestAClientThatFallsIdleKeepsOneLaneConnected(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		c.reserveOnEveryLane(caller, 1)
		must(t, c.beat(caller))
		c.wantOpenLanes(wire.MaxLanes)
		time.Sleep(spareIdle)
		must(t, c.beat(caller))
		c.wantOpenLanes(1)
	})
}

func TestCallsGoOnAtOnceWhenAllTheirConnectionsHaveClosed(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		caller := c.connected()
		c.reserveOnEveryLane(caller, 1)
		c.masters[0].Disconnect()
		c.reserveOnEveryLane(caller, 1)
		c.wantEffects(slices.Repeat([]string{"reserve"}, 2*wire.MaxLanes)...)
	})
}

// firewall is a clients' network that can forget its connections. It then drops what they send, and tells neither end.
type firewall struct {
	*cluster
	restarts atomic.Int32
}

type trackedConn struct {
	net.Conn
	wall  *firewall
	since int32
}

func (f *firewall) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := f.cluster.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return trackedConn{conn, f, f.restarts.Load()}, nil
}

func (c trackedConn) Write(p []byte) (int, error) {
	if c.since != c.wall.restarts.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestACallWaitsOutOnlyOneOfTheConnectionsThatHaveFallenSilent(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		wall := &firewall{cluster: c}
		caller := New([]string{c.masters[0].address}, timeout, socket.Dialer{Network: wall})
		defer caller.Close()
		c.reserveOnEveryLane(caller, 1)
		c.wantOpenLanes(wire.MaxLanes)
		wall.restarts.Add(1)
		expect(t, nil, attemptTimeout, attemptTimeout+onePoll, func() error { return c.lookUp(caller) })
		c.reserveOnEveryLane(caller, 1)
	})
}
