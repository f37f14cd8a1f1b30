package service

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestASlowSubscriberIsDroppedAndHoldsNobodyUp(t *testing.T) {
	inVirtualTime(t, []uint64{0, 0}, func(c *cluster) {
		leader, cl := c.members[0], c.join()
		_, err := c.members[1].Subscribe(c.t.Context(), 4)
		c.want(err, ErrNotLeader)
		slow, _ := leader.Subscribe(c.t.Context(), 4)
		quick, _ := leader.Subscribe(c.t.Context(), 4)
		heard := 0
		hear := func(sub *Subscription) {
			backlog, err := sub.Next()
			c.must(err)
			for _, events := range backlog {
				heard += events.Changes
			}
		}
		hear(slow)
		for i := range 10 {
			c.want(cl.put(leader, fmt.Sprint(i)), wire.Status_STATUS_OK)
			hear(quick)
		}
		c.want(heard, 19)
		_, err = slow.Next()
		c.want(err, error(TooSlow(5)))

		c.elect(c.members[1])
		time.Sleep(time.Second)
		c.want(cl.get(leader, "0"), wire.Refusal_REFUSAL_NOT_LEADER) // This is how it finds out.
		c.want(errors.Is(context.Cause(quick.Life), ErrNotLeader), true)
	})
}
