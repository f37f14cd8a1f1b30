package rdma

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// overPipe returns a client whose link needs no socket, so that it works in virtual time.
func overPipe(t *testing.T, near, far []*verbstest.NIC) (*Client, *link.Table) {
	holder, _, err := openNICs(t, true, Settings{}, far...)
	must(t, err)
	caller, _, err := openNICs(t, true, Settings{}, near...)
	must(t, err)
	table, c := link.NewTable(), caller.NewClient(&link.Dialer{Stall: defaultStall})
	t.Cleanup(table.Close)
	t.Cleanup(c.Close)
	c.dial = func(context.Context) (io.ReadWriteCloser, uint64, error) {
		l, err := table.Admit(writer, link.Served)
		if err != nil {
			return nil, 0, err
		}
		ours, theirs := net.Pipe()
		go holder.serve(theirs, l)
		return ours, l.ID, nil
	}
	return c, table
}

func TestAnHourOfFailedConnectsLeavesNoQueuePair(t *testing.T) {
	fails := func() error { return unix.ETIMEDOUT }
	for name, spoil := range map[string]func(near, far *verbstest.NIC){
		"packets are dropped":       func(near, _ *verbstest.NIC) { near.Dropping.Store(true) },
		"the caller cannot connect": func(near, _ *verbstest.NIC) { near.OnConnect = fails },
		"the holder cannot connect": func(_, far *verbstest.NIC) { far.OnConnect = fails },
	} {
		t.Run(name, func(t *testing.T) {
			testutil.InVirtualTime(t, func(t *testing.T) {
				network, hosts := verbstest.NewSwitch(t), verbstest.Like(2, func(*verbstest.NIC, int) {})
				near, far := hosts(network, 2), hosts(network, 1)
				spoil(near[1], far[1])
				c, _ := overPipe(t, near, far)
				must(t, c.Check(t.Context()))
				first := connectionOf(c)
				for range 3600 / 5 {
					must(t, c.Check(t.Context()))
					time.Sleep(5 * time.Second)
					// There are four possible pairs, each with two queue pairs at each end.
					if n := network.Count(); n > 16 {
						t.Fatalf("there are %d queue pairs", n)
					}
				}
				if tries := far[1].Connects.Load(); tries < maxPerLink || connectionOf(c) != first {
					t.Fatalf("the bad pair was tried %d times; the link is the same: %v", tries, connectionOf(c) == first)
				}
			})
		})
	}
}

func TestAFenceWaitsForAQueuePairThatIsBeingReleased(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		network := verbstest.NewSwitch(t)
		near, far := network.NewNIC("a"), network.NewNIC("a")
		c, table := overPipe(t, []*verbstest.NIC{near}, []*verbstest.NIC{far})
		near.OnConnect, far.OnDestroy = func() error { return unix.ETIMEDOUT }, func() { time.Sleep(3 * time.Second) }
		began := time.Now()
		if c.Check(t.Context()) == nil {
			t.Fatal("it connected")
		}
		if synctest.Wait(); time.Since(began) > 0 || network.Count() != 1 {
			t.Fatalf("the release held up the link for %v, and %d queue pairs are left", time.Since(began), network.Count())
		}
		table.Fence(transport.Roster{Cluster: writer.Cluster, Version: 1, Next: writer.Session + 1})
		if network.Count() > 0 {
			t.Fatal("the fence returned before the queue pair was destroyed")
		}
	})
}

func TestAProbeDoesNotWaitForALongStallTimeout(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		network := verbstest.NewSwitch(t)
		near := network.NewNIC("a")
		near.Dropping.Store(true)
		c, _ := overPipe(t, []*verbstest.NIC{near}, []*verbstest.NIC{network.NewNIC("a")})
		c.dialer.Stall = time.Minute
		c.Force()
		began := time.Now()
		if err := c.Check(t.Context()); !errors.Is(err, ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || time.Since(began) > longConnectTimeout {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
	})
}
