package service

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

func TestAQuestionIsHeldUntilTheMemberServes(t *testing.T) {
	inVirtualTime(t, []uint64{0, 0}, func(c *cluster) {
		held := func(m *member) time.Duration {
			near, far := net.Pipe()
			defer near.Close()
			go m.answerRoles(far, wire.NewFramer(far), &socket.Place{})
			began, lane := time.Now(), wire.NewFramer(near)
			c.must(errors.Join(lane.Send(&wire.Request{Hold: true}), lane.Receive(&wire.Reply{})))
			return time.Since(began)
		}
		standby := c.members[1]
		c.want(held(c.members[0]), time.Duration(0))
		c.want(held(standby), wire.RoleHold)

		c.elect(standby)
		time.Sleep(takeoverWait)
		c.want(standby.Role().Serving, false)
		c.want(held(standby) < wire.RoleHold, true)
		c.want(standby.Role().Serving, true)
	})
}
