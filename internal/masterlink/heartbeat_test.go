package masterlink

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

// onEachRelease runs test with masters that behave as those of release 0.1.0 do, and as today's.
func onEachRelease(t *testing.T, test func(*testing.T, *cluster)) {
	t.Run("0.1.0", func(t *testing.T) { simulate(t, test) })
	t.Run("today", func(t *testing.T) {
		simulate(t, func(t *testing.T, c *cluster) {
			c.locked(func() { c.features, c.holds = wire.Features, true })
			test(t, c)
		})
	})
}

func (c *cluster) wantServed(p socket.Protocol, want int) {
	c.t.Helper()
	c.locked(func() {
		if c.served[p] != want {
			c.t.Fatalf("the masters have taken %d connections of protocol %d; want %d", c.served[p], p, want)
		}
	})
}

func TestHeartbeatsUseTheirOwnProtocolWithALeaderThatOffersIt(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.locked(func() { c.features = wire.Features })
		caller := c.connected()
		must(t, errors.Join(c.beat(caller), c.beat(caller)))
		c.wantServed(socket.ProtoHeartbeat, 1)
		c.wantServed(socket.ProtoControl, 0)

		c.locked(func() { c.features = 0 })
		c.elect(c.masters[1])
		must(t, errors.Join(c.beat(caller), c.beat(caller)))
		c.wantServed(socket.ProtoHeartbeat, 1)
		c.wantServed(socket.ProtoControl, 1)
	})
}

func TestHeartbeatsGoOnWhileNoNewConnectionCanBeMade(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		caller := c.connected()
		must(t, c.beat(caller))
		c.locked(func() { c.dialsFail = true })
		c.interceptOnce(func(func() *wire.Reply) *wire.Reply { return nil })
		if err := c.lookUp(caller); !errors.Is(err, ErrUnavailable) {
			t.Fatalf("a lookup without a lane gave %v", err)
		}
		must(t, errors.Join(c.beat(caller), c.beat(caller)))

		c.elect(c.masters[1])
		if err := c.beat(caller); !errors.Is(err, ErrUnavailable) {
			t.Fatalf("a heartbeat to a former leader gave %v", err)
		}
		c.locked(func() { c.dialsFail = false })
		time.Sleep(2 * slowPoll)
		must(t, errors.Join(c.beat(caller), c.lookUp(caller)))
	})
}

func TestAHeartbeatsReplyMayHaveMoreElementsThanALaneAllows(t *testing.T) {
	onEachRelease(t, func(t *testing.T, c *cluster) {
		segment := &wire.Segment{Id: 1, Region: 1, Size: 1, Address: "a", Host: "h", Session: 1}
		topology := &wire.Topology{Segments: slices.Repeat([]*wire.Segment{segment}, 3*wire.MaxSegments)}
		c.locked(func() { c.topology = topology })
		reply, err := c.connected().Heartbeat(t.Context(), &wire.HeartbeatRequest{})
		if must(t, err); proto.Size(reply.Topology) != proto.Size(topology) {
			t.Fatal("the topology did not arrive whole")
		}
	})
}
