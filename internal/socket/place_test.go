package socket

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

// cramped is a port in virtual time. The first byte of a connection is its grace in seconds, or 255 if it never gives way.
type cramped struct {
	t     *testing.T
	pipes *Listener
	// slow is how long a caller takes to start its greeting.
	slow time.Duration
}

const never = 255

func inCrampedPort(t *testing.T, l limits, test func(*cramped)) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		c := &cramped{t: t, pipes: NewListener(nil)}
		handle := func(conn net.Conn, place *Place) {
			grace := make([]byte, 1)
			if _, _ = conn.Read(grace); grace[0] != never {
				place.GiveWayAfter(time.Duration(grace[0]) * time.Second)
			}
			echo(place.Watch(conn))
		}
		relay := func(conn net.Conn, place *Place) {
			if !place.Grow() {
				_ = conn.Close()
			}
			handle(conn, place)
		}
		handlers := PlacedHandlers{ProtoLane: handle, ProtoRelayedLane: relay}
		defer serve(c.pipes, handlers, Security{Token: "right"}, l, slog.New(slog.DiscardHandler)).Close()
		test(c)
	})
}

func (c *cramped) dial(p Protocol, token string, grace byte) (net.Conn, error) {
	conn, accepted := net.Pipe()
	go c.pipes.Handle(accepted)
	time.Sleep(time.Millisecond + c.slow)
	_, err := enter(conn, "", p, Security{Token: token})
	if err == nil {
		_, err = conn.Write([]byte{grace})
	}
	if err != nil {
		_ = conn.Close()
	}
	time.Sleep(time.Millisecond)
	return conn, err
}

func (c *cramped) join(grace byte) net.Conn {
	c.t.Helper()
	conn, err := c.dial(ProtoLane, "right", grace)
	if err != nil {
		c.t.Fatal(err)
	}
	return conn
}

func (c *cramped) wantEnded(conn net.Conn, want bool) {
	c.t.Helper()
	if err := echoes(conn, "x"); (err != nil) != want {
		c.t.Fatalf("a connection gave %v; want it ended: %v", err, want)
	}
}

func (c *cramped) wantFull() {
	c.t.Helper()
	if _, err := c.dial(ProtoLane, "right", never); !errors.Is(err, ErrFull) {
		c.t.Fatalf("got %v; want %v", err, ErrFull)
	}
}

func TestTheLeastNeededConnectionGivesWay(t *testing.T) {
	inCrampedPort(t, limits{5, 5, 0}, func(c *cramped) {
		fixed, patient, idle, older, newer := c.join(never), c.join(60), c.join(1), c.join(0), c.join(0)
		time.Sleep(2 * time.Second)
		c.wantEnded(older, false) // That is a use.
		for _, next := range []net.Conn{newer, older, idle} {
			c.join(never)
			c.wantEnded(next, true)
		}
		c.wantFull()
		time.Sleep(50 * time.Second)
		c.wantEnded(patient, false)
		time.Sleep(50 * time.Second)
		c.wantFull()
		time.Sleep(50 * time.Second)
		c.join(never)
		c.wantEnded(patient, true)
		c.wantEnded(fixed, false)
	})
}

func TestAStrangerTakesNobodysPlace(t *testing.T) {
	inCrampedPort(t, limits{1, 1, 0}, func(c *cramped) {
		spare := c.join(0)
		if _, err := c.dial(ProtoLane, "wrong", never); !errors.Is(err, ErrDenied) {
			c.t.Fatalf("got %v", err)
		}
		c.wantEnded(spare, false)
	})
}

func TestASecondDescriptorTakesRoomToo(t *testing.T) {
	inCrampedPort(t, limits{2, 2, 0}, func(c *cramped) {
		spare := c.join(0)
		relayed, _ := c.dial(ProtoRelayedLane, "right", never)
		c.wantEnded(relayed, false)
		c.wantEnded(spare, true)
		c.wantFull()

		_ = relayed.Close()
		c.join(never)
		relayed, _ = c.dial(ProtoRelayedLane, "right", never)
		c.wantEnded(relayed, true)
		c.join(never)
	})
}

func TestACrowdThatArrivesAtOnceDoesNotPushItselfOut(t *testing.T) {
	const crowd = 64
	inCrampedPort(t, limits{crowd, crowd / 16, 0}, func(c *cramped) {
		c.slow = greetingGrace / 2
		var callers sync.WaitGroup
		for range crowd {
			callers.Go(func() {
				if _, err := c.dial(ProtoLane, "right", never); err != nil {
					c.t.Error(err)
				}
			})
		}
		callers.Wait()
	})
}

// Holding a connection back is the kernel's work, so this needs real sockets.
func TestACallerThatIsSlowToSendItsGreetingIsNotPushedOut(t *testing.T) {
	const crowd = 4
	listener, handlers := listen(t), Handlers{ProtoLane: echo}.placed()
	defer serve(listener, handlers, Security{}, limits{crowd, 1, 0}, slog.New(slog.DiscardHandler)).Close()
	var conns [crowd]net.Conn
	for i := range conns {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		conns[i] = conn
	}
	time.Sleep(crowd * greetingGrace)
	for i, conn := range conns {
		if _, err := enter(conn, "", ProtoLane, Security{}); err != nil {
			t.Errorf("caller %d: %v", i, err)
		}
	}
}
