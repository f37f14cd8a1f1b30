package engine_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/transport"
)

// delayWrite starts a write of "old" by alice over TCP, whose bytes do not arrive.
func delayWrite(ctx context.Context, t *testing.T) (*rig, *delayed, <-chan error) {
	r := newRig(t, engine.PathTCP, miB)
	late, result := r.delayWrite(ctx, t)
	return r, late, result
}

func (r *rig) delayWrite(ctx context.Context, t *testing.T) (*delayed, <-chan error) {
	network := newRelay(t, r.holder.Addr())
	r.peer = r.caller.Peer(network.addr, alice)
	must(t, r.peer.Write(t.Context(), r.at(9, []byte("warm"))))
	network.armed.Store(true)
	result := make(chan error, 1)
	go func() { result <- r.peer.Write(ctx, r.at(0, []byte("old"))) }()
	return <-network.delayed, result
}

// reuse gives the space to another object, lets the delayed write arrive, and
// returns what the space then holds.
func reuse(r *rig, late *delayed) string {
	copy(r.segment.Bytes(), "new")
	late.arrive()
	return string(r.segment.Bytes()[:3])
}

func TestAWriteThatWasGivenUpOn(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*testing.T, *rig)
		want   string
	}{
		"can still land":       {func(*testing.T, *rig) {}, "old"},
		"is stopped by Settle": {func(t *testing.T, r *rig) { must(t, r.peer.Settle(t.Context())) }, "new"},
		"is stopped by Fence": {func(t *testing.T, r *rig) {
			if remaining := r.holder.Fence(withoutAlice); len(remaining) != 0 {
				t.Fatalf("sessions %v remain", remaining)
			}
		}, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			r, late, result := delayWrite(ctx, t)
			cancel()
			wantError(t, <-result, context.Canceled)
			c.before(t, r)
			if got := reuse(r, late); got != c.want {
				t.Fatalf("the space holds %q; want %q", got, c.want)
			}
		})
	}
}

func TestARetriedWriteLeavesNoCopyOnItsWay(t *testing.T) {
	r, late, result := delayWrite(t.Context(), t)
	must(t, late.caller.Close())
	must(t, <-result)
	if got := string(r.segment.Bytes()[:3]); got != "old" {
		t.Fatalf("the retry wrote %q", got)
	}
	if got := reuse(r, late); got != "new" {
		t.Fatalf("the first attempt overwrote the next object with %q", got)
	}
}

func TestClosingAPeerEndsItsWaitingCalls(t *testing.T) {
	r, _, result := delayWrite(t.Context(), t)
	r.peer.Close()
	wantError(t, <-result, engine.ErrClosed)
}

// persist repeats a call that a loaded machine may make miss the short stall timeout.
func persist(t *testing.T, call func() error) {
	t.Helper()
	var err error
	eventually(t, "a call does not stall", func() bool {
		err = call()
		return !errors.Is(err, engine.ErrStalled)
	})
	must(t, err)
}

func TestFrozenHolderWithUnreadWrites(t *testing.T) {
	holder := startChild(t, engine.PathTCP)
	addr, id := holder.hold(miB)
	peer := newEngine(t, configFor(engine.PathTCP, shortStall)).Peer(addr, alice)
	write := func(value byte) error { return peer.Write(t.Context(), one(id, 0, filled(value, 32*kiB))) }
	persist(t, func() error { return write('a') })

	holder.freeze()
	var threads sync.WaitGroup
	for range 16 {
		threads.Go(func() {
			if err := write('b'); !errors.Is(err, engine.ErrStalled) {
				t.Errorf("got %v; want a stall", err)
			}
		})
	}
	threads.Wait()
	wantError(t, peer.Settle(t.Context()), engine.ErrStalled)

	holder.thaw()
	persist(t, func() error { return peer.Settle(t.Context()) })
	persist(t, func() error { return write('c') })
	got := make([]byte, 32*kiB)
	persist(t, func() error { return peer.Read(t.Context(), one(id, 0, got)) })
	if !allAre('c', got) {
		t.Fatal("a settled write landed on a later one")
	}
}

func TestCallsToAFrozenHolderCanBeCancelled(t *testing.T) {
	holder := startChild(t, engine.PathTCP)
	addr, id := holder.hold(miB)
	var peers []*engine.Peer
	for _, path := range []engine.Path{engine.PathSharedMemory, engine.PathTCP} {
		e := newEngine(t, configFor(path, time.Hour))
		routed := e.Peer(addr, alice)
		wantPath(t, routed, path)
		peers = append(peers, routed, e.Peer(addr, alice))
	}
	holder.freeze()
	for _, peer := range peers {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		wantError(t, peer.Read(ctx, one(id, 0, make([]byte, 1))), context.DeadlineExceeded)
		cancel()
	}
}

func TestAFrozenCallerDoesNotBlameItsPeer(t *testing.T) {
	r := newRig(t, engine.PathTCP, miB)
	network, caller := newRelay(t, r.holder.Addr()), startChild(t, engine.PathTCP)
	caller.tell("scribble", r.segment.ID(), network.addr)
	awaitScribbles(t, r)
	network.armed.Store(true)
	<-network.delayed
	time.Sleep(20 * time.Millisecond) // Its timeout starts to count.
	caller.freeze()
	time.Sleep(childStall + 100*time.Millisecond)
	woken := time.Now()
	caller.thaw()
	// The request never arrives, so the call does stall, but only after the
	// caller has waited for most of the timeout while awake.
	if answer := caller.answer(); time.Since(woken) < childStall/8 {
		t.Fatalf("the caller gave up as soon as it woke: %s", answer)
	}
}

func awaitScribbles(t *testing.T, r *rig) {
	eventually(t, "the child writes", func() bool { return r.segment.Bytes()[miB-1] == 'c' })
}

func TestFrozenWriter(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			r, writer := newRig(t, engine.PathOwn, miB), startChild(t, path)
			writer.tell("scribble", r.segment.ID(), r.holder.Addr())
			awaitScribbles(t, r)
			writer.freeze()

			// A connection is cut at once. A mapping stays until its owner wakes.
			var want []uint64
			if path == engine.PathSharedMemory {
				want = []uint64{alice.Session}
			}
			for range 20 {
				if remaining := r.holder.Fence(withoutAlice); !slices.Equal(remaining, want) {
					t.Fatalf("sessions %v remain; want %v", remaining, want)
				}
				time.Sleep(time.Millisecond)
			}
			if path == engine.PathSharedMemory {
				writer.thaw()
				eventually(t, "the writer gives its word", func() bool { return len(r.holder.Fence(withoutAlice)) == 0 })
			}
			clear(r.segment.Bytes())
			writer.thaw()
			if answer := writer.answer(); !allAre(0, r.segment.Bytes()) {
				t.Fatalf("bytes landed after the fence; the writer got: %s", answer)
			}
		})
	}
}

func TestWithdrawDoesNotWaitForAFrozenWriter(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			r, writer := newRig(t, engine.PathOwn, miB), startChild(t, path)
			writer.tell("scribble", r.segment.ID(), r.holder.Addr())
			awaitScribbles(t, r)
			writer.freeze()
			r.holder.Withdraw(r.segment.ID())
			must(t, r.segment.Close())
			if n := mappings(t, os.Getpid()); n != 0 {
				t.Fatalf("%d segments are still mapped", n)
			}
			writer.thaw()
			writer.answer()
			eventually(t, "the writer unmaps", func() bool { return mappings(t, writer.process.Pid) == 0 })
		})
	}
}

func TestAWritersDeathIsSeenThoughItsChildKeepsTheSocket(t *testing.T) {
	r, writer := newRig(t, engine.PathOwn, miB), startChild(t, engine.PathSharedMemory)
	writer.do("write", r.segment.ID(), r.holder.Addr())
	writer.do("fork")
	writer.freeze()
	if len(r.holder.Fence(withoutAlice)) != 1 {
		t.Fatal("the frozen writer does not remain")
	}
	writer.kill()
	eventually(t, "the dead writer is gone", func() bool { return len(r.holder.Fence(withoutAlice)) == 0 })
}

func TestAHoldersDeathIsSeenThoughItsChildKeepsTheSocket(t *testing.T) {
	holder := startChild(t, engine.PathSharedMemory)
	addr, id := holder.hold(miB)
	peer := newEngine(t, engine.Config{}).Peer(addr, alice)
	peer.Prepare(id)
	eventually(t, "Prepare maps the segment", func() bool { return mappings(t, os.Getpid()) == 1 })
	holder.do("fork")
	holder.kill()
	eventually(t, "the segment is unmapped", func() bool { return mappings(t, os.Getpid()) == 0 })
	if peer.Read(t.Context(), one(id, 0, make([]byte, 1))) == nil || peer.Settle(t.Context()) == nil {
		t.Fatal("a dead holder answers")
	}
}

func TestAHolderRestartsAtItsAddress(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			// No other test has ports on this address, so the old one stays free.
			config := holderConfig
			config.Host = "127.0.0.77:0"
			holder := newEngine(t, config)
			config.Host = holder.Addr()
			old := expose(t, holder, 4*miB)
			peer, data := newEngine(t, configFor(path, patience)).Peer(holder.Addr(), alice), filled('a', 4*miB)
			must(t, peer.Write(t.Context(), one(old.ID(), 0, data)))
			for _, move := range []func(context.Context, []transport.Range) error{peer.Write, peer.Read} {
				must(t, holder.Close())
				holder = newEngine(t, config)
				must(t, move(t.Context(), one(expose(t, holder, 4*miB).ID(), 0, data)))
				wantError(t, move(t.Context(), one(old.ID(), 0, data)), transport.ErrNoRegion)
				wantPath(t, peer, path)
			}
		})
	}
}
