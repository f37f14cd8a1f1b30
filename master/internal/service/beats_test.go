package service

import (
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestHeartbeatsAreAskedToArriveInClumps(t *testing.T) {
	inVirtualTime(t, []uint64{0}, func(c *cluster) {
		const interval = 500 * time.Millisecond
		request, moments := &wire.HeartbeatRequest{Session: c.join().Session}, map[time.Duration]bool{}
		for range interval / time.Millisecond {
			time.Sleep(time.Millisecond)
			pause := time.Duration(c.members[0].answerHeartbeat(request).Heartbeat.IntervalNs)
			if pause > interval || pause <= interval-interval/clumps {
				c.t.Fatalf("the next heartbeat is due in %v", pause)
			}
			moments[time.Duration(time.Now().Add(pause).UnixNano())%interval] = true
		}
		c.want(len(moments), clumps)
		c.want(c.members[0].answerHeartbeat(&wire.HeartbeatRequest{}).Refusal, wire.Refusal_REFUSAL_NO_SESSION)
	})
}
