package service

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/wire"
)

// opener returns a function that opens sessions at m, up to a limit.
func opener(m *member, limit int) func(context.Context, *wire.OpenSessionRequest) (*wire.Session, error) {
	intercept, calls := m.LimitClients(limit), control{s: &Server{Service: m.Service}}
	return func(ctx context.Context, request *wire.OpenSessionRequest) (*wire.Session, error) {
		reply, err := intercept(ctx, request, nil, func(ctx context.Context, _ any) (any, error) { return calls.OpenSession(ctx, request) })
		session, _ := reply.(*wire.Session)
		return session, err
	}
}

func TestACrowdFillsTheLimitOfClientsExactly(t *testing.T) {
	inVirtualTime(t, []uint64{0}, func(c *cluster) {
		const limit = 20
		c.setInFlight(func() bool { time.Sleep(time.Millisecond); return true })
		open := opener(c.members[0], limit)
		var joined atomic.Int64
		var crowd sync.WaitGroup
		for i := range uint64(3 * limit) {
			crowd.Go(func() {
				time.Sleep(time.Duration(i) * 300 * time.Microsecond)
				if _, err := open(c.t.Context(), &wire.OpenSessionRequest{Nonce: i + 1}); err == nil {
					joined.Add(1)
				} else if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "ulimit -n") {
					c.t.Error(err)
				}
			})
		}
		crowd.Wait()
		c.want(joined.Load(), int64(limit))
	})
}

func TestWhoGetsIntoAMasterThatIsAtItsLimitOfClients(t *testing.T) {
	inVirtualTime(t, []uint64{0, 0}, func(c *cluster) {
		ctx, open := c.t.Context(), opener(c.members[0], 1)
		try := func(ctx context.Context, request *wire.OpenSessionRequest) codes.Code {
			_, err := open(ctx, request)
			return status.Code(err)
		}
		first := &wire.OpenSessionRequest{Nonce: 1 << 32, Name: "a"}
		session, err := open(ctx, first)
		c.must(err)
		calls := control{s: &Server{Service: c.members[0].Service}}
		_, err = calls.Mount(ctx, &wire.MountRequest{Session: session, Segment: &wire.Segment{Region: 1, Size: 64, Address: "a"}})
		c.must(err)
		newcomer := &wire.OpenSessionRequest{Nonce: 2 << 32, Name: "b", Displace: true}
		c.want(try(ctx, newcomer), codes.InvalidArgument)
		c.want(try(ctx, first), codes.OK) // Its first reply was lost.

		session, err = open(ctx, &wire.OpenSessionRequest{Nonce: 3 << 32, Name: "a", Displace: true}) // It has restarted.
		c.must(err)
		_, err = calls.CloseSession(ctx, session)
		c.must(err)
		c.want(try(ctx, newcomer), codes.OK)

		// The next leader keeps the places of the clients that have yet to find it.
		open = opener(c.members[1], 1)
		c.want(try(ctx, first), codes.Unavailable)
		c.elect(c.members[1])
		time.Sleep(time.Second)
		c.want(try(ctx, first), codes.InvalidArgument)

		operator := metadata.NewIncomingContext(ctx, metadata.Pairs(wire.OperatorHeader, "1"))
		for i := range uint64(operatorSessions) {
			c.want(try(operator, &wire.OpenSessionRequest{Nonce: i}), codes.OK)
		}
		c.want(try(operator, first), codes.InvalidArgument)
	})
}
