//go:build rdma

package engine_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/guesttest"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/transport"
)

func TestPacketLoss(t *testing.T) {
	r := newRDMARig(t, on(0), on(1), miB)
	wantPath(t, r.peer, engine.PathRDMA)
	guesttest.Impair(t, 0, "loss 2%")
	guesttest.Impair(t, 1, "loss 2%")
	if got := received(t, func() { r.roundTrip(t, 3, 5, miB/2) })[0]; got <= miB/2/packet {
		t.Fatalf("only %d packets arrived, so none was sent again", got)
	}
}

// keepWriting writes the whole segment until stop is called. A write that fails ends it, and fails the test.
func keepWriting(t *testing.T, r *rdmaRig) (done *atomic.Int64, stop func()) {
	done = new(atomic.Int64)
	var stopped atomic.Bool
	var writing sync.WaitGroup
	writing.Go(func() {
		for ; !stopped.Load(); done.Add(1) {
			if err := r.peer.Write(context.Background(), r.at(0, r.local)); err != nil {
				t.Errorf("write %d: %v", done.Load(), err)
				return
			}
		}
	})
	stop = func() {
		stopped.Store(true)
		writing.Wait()
	}
	t.Cleanup(stop)
	return done, stop
}

func TestWorkMovesOffAFailedPortAndBack(t *testing.T) {
	for name, c := range map[string]struct {
		fail  func(*testing.T) (mend func())
		quiet int // a device whose pair has failed
	}{
		"ours is unplugged":         {func(t *testing.T) func() { return guesttest.Unplug(t, 2) }, 2},
		"the holder's is unplugged": {func(t *testing.T) func() { return guesttest.Unplug(t, 0) }, 0},
		"a switch drops everything": {func(t *testing.T) func() { return guesttest.Impair(t, 1, "loss 100%") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRDMARig(t, on(0, 1), on(2, 3), miB)
			carries := func() bool { return received(t, func() { time.Sleep(300 * time.Millisecond) })[c.quiet] > 8 }
			done, stop := keepWriting(t, r)
			eventually(t, "the port carries data", carries)
			mend := c.fail(t)
			target := done.Load() + 3
			eventually(t, "writes go on", func() bool { return done.Load() >= target })
			mend()
			eventually(t, "the port carries data again", carries)
			stop()
			r.roundTrip(t, 0, 0, miB)
		})
	}
}

func TestTCPStandsInWhileRDMAIsDown(t *testing.T) {
	r := newRDMARig(t, on(0), preferring(1), miB)
	r.holder.HideSocket()
	wantPath(t, r.peer, engine.PathRDMA)
	forced := newEngine(t, on(1)).Peer(r.holder.Addr(), bob)

	done, stop := keepWriting(t, r)
	eventually(t, "it writes", func() bool { return done.Load() > 0 })
	plug := guesttest.Unplug(t, 1)
	eventually(t, "it falls back", func() bool { return r.caller.Stats().RDMAFallbacks > 0 })
	stop()
	r.roundTrip(t, 0, 0, miB)
	wantPath(t, r.peer, engine.PathTCP)
	wantError(t, forced.Write(t.Context(), r.at(0, []byte("a"))), rdma.ErrUnavailable)

	plug()
	eventually(t, "RDMA is used again", func() bool {
		return received(t, func() { r.roundTrip(t, 0, 0, miB/4) })[0] >= miB/4/packet
	})
}

// The NIC does not heed mprotect, so here the packets are held back and the buffer is watched.
func TestATimedOutReadIsFlushedBeforeItReturns(t *testing.T) {
	r := newRDMARig(t, on(0), on(1), miB)
	r.roundTrip(t, 0, 0, 64*kiB)
	guesttest.Impair(t, 1, "delay 1500ms")
	before := guesttest.Packets(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- r.peer.Read(ctx, r.at(0, r.local[:64*kiB])) }()
	eventually(t, "the holder has the request", func() bool { return guesttest.Packets(t, 0) > before })
	cancel()
	wantError(t, <-result, context.Canceled)
	clear(r.local)
	time.Sleep(2 * time.Second)
	if !allAre(0, r.local) {
		t.Fatal("the NIC wrote to the buffer after the call had returned")
	}
}

func TestAFenceStopsPacketsOnTheirWay(t *testing.T) {
	for _, fence := range []bool{false, true} {
		r := newRDMARig(t, on(0), on(1), miB)
		r.roundTrip(t, 0, 0, 1)
		mend := guesttest.Impair(t, 0, "delay 300ms")
		r.local[0] = 'a'
		clear(r.segment.Bytes())
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error, 1)
		go func() { result <- r.peer.Write(ctx, r.at(0, r.local[:1])) }()
		time.Sleep(100 * time.Millisecond)
		if fence {
			r.holder.Fence(withoutAlice)
			r.segment.Bytes()[0] = 0
		}
		err := <-result
		time.Sleep(500 * time.Millisecond)
		cancel()
		mend()
		if landed := r.segment.Bytes()[0] == 'a'; landed == fence || !fence && err != nil {
			t.Fatalf("with the fence %v, the write landed: %v, and gave %v", fence, landed, err)
		}
	}
}

func TestAKilledHolderFailsCallsAndLeavesNothing(t *testing.T) {
	caller := newEngine(t, on(2))
	local := make([]byte, miB)
	must(t, caller.Register(local))
	before := guesttest.Held(t)
	holder := startChild(t, engine.PathRDMA)
	addr, id := holder.hold(miB)
	peer := caller.Peer(addr, alice)
	must(t, peer.Write(t.Context(), one(id, 0, local)))

	// One-sided transfers do not need the holder's CPU.
	holder.freeze()
	must(t, peer.Read(t.Context(), one(id, 0, local)))

	time.AfterFunc(50*time.Millisecond, func() { _ = holder.process.Kill() })
	var err error
	for err == nil {
		err = peer.Write(t.Context(), one(id, 0, local))
	}
	if errors.Is(err, engine.ErrStalled) || transport.IsRefusal(err) {
		t.Fatalf("got %v", err)
	}
	eventually(t, "the queue pairs are gone", func() bool { return guesttest.Held(t) == before })
}
