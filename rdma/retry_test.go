package rdma

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
)

// breakNextWrite returns a connected client whose next write breaks its queue pair.
func (r *rig) breakNextWrite() *Client {
	var breaks atomic.Bool
	r.near[0].OnPost = func() error {
		if breaks.Swap(false) {
			return errors.New("the retries are used up")
		}
		return nil
	}
	c := r.newClient(true)
	must(r.t, r.write(c))
	eventually(r.t, "the probes are over", func() bool { return len(connectionOf(c).routesInUse(pair{})) == channelsPerPair })
	breaks.Store(true)
	return c
}

func TestARepeatedWriteWaitsForAHolderThatIsSlowToDestroy(t *testing.T) {
	r := newRig(t, "a")
	var destroyed atomic.Bool
	r.far[0].OnDestroy = sync.OnceFunc(func() {
		time.Sleep(3 * defaultStall / 2)
		destroyed.Store(true)
	})
	must(t, r.write(r.breakNextWrite()))
	if !destroyed.Load() {
		t.Fatal("the write returned while its first attempt could still land")
	}
}

func TestARepeatedWriteDoesNotWaitForEver(t *testing.T) {
	r := newRig(t, "a")
	hook, _ := r.gate()
	r.far[0].OnDestroy = func() { _ = hook() }
	c := r.breakNextWrite()
	if err := r.write(c); !errors.Is(err, socket.ErrStalled) || !c.dialer.Unsettled() {
		t.Fatalf("got %v; is the write still in doubt? %v", err, c.dialer.Unsettled())
	}
}
