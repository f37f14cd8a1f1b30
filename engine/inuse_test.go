package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/transport"
)

// gated is a carrier whose calls wait for a gate. The real ones would hide a wrong Disconnect by connecting again.
type gated struct {
	ownCarrier
	gate        chan struct{}
	disconnects atomic.Int64
}

func (g *gated) Prepare(context.Context, transport.RegionID) error {
	<-g.gate
	return nil
}

func (g *gated) Disconnect() { g.disconnects.Add(1) }

func TestACallInProgressKeepsItsConnection(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		e := &Engine{peers: map[*Peer]struct{}{}, closing: make(chan struct{})}
		defer close(e.closing)
		e.limitPeers()
		e.network.limit = 1
		// callTwice leaves a handle that is listed, and in its second call.
		callTwice := func() *gated {
			p, g := e.Peer("", transport.Writer{}), &gated{gate: make(chan struct{})}
			p.route = &route{chosen: make(chan struct{}), carrier: g}
			close(p.route.chosen)
			p.Prepare(1)
			p.Prepare(1)
			g.gate <- struct{}{}
			synctest.Wait()
			return g
		}
		first, second := callTwice(), callTwice()
		time.Sleep(time.Hour)
		if first.disconnects.Load()+second.disconnects.Load() > 0 {
			t.Error("a handle was disconnected in mid-call")
		}
		for i, g := range []*gated{first, second} {
			close(g.gate)
			synctest.Wait()
			if first.disconnects.Load() != 1 || second.disconnects.Load() != 0 {
				t.Errorf("after %d calls have ended, only the first handle should have been disconnected", i+1)
			}
		}
	})
}
