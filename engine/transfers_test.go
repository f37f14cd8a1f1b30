package engine_test

// Transfers never map, so these run on each path that crosses a network.

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

func openTransfers(t testing.TB, cfg engine.TransferConfig) *engine.Transfers {
	t.Helper()
	if cfg.Engine.Host == "" {
		cfg.Engine.Host = "127.0.0.1:0"
	}
	if !usesRDMA(cfg.Engine) {
		cfg.Timeout, cfg.Engine.StallTimeout = cmp.Or(cfg.Timeout, patience), patience
	}
	cfg.Engine.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	cfg.Engine.Security = cmp.Or(cfg.Engine.Security, credentials)
	transfers, err := engine.OpenTransfers(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { must(t, transfers.Close()) })
	return transfers
}

// ends is two transfer engines, of which near reaches far over one path.
type ends struct {
	near, far *engine.Transfers
	path      engine.Path
}

func newEnds(t *testing.T, path engine.Path) ends {
	t.Helper()
	near := engine.Config{Protocol: string(path), Devices: configFor(path, patience).Devices}
	e := ends{openTransfers(t, engine.TransferConfig{Engine: near}), openTransfers(t, engine.TransferConfig{Engine: holderConfig}), path}
	if got, why, err := e.near.Route(t.Context(), e.far.Name()); got != path || err != nil {
		t.Fatalf("the route is %q (%s), %v; want %q", got, why, err, path)
	}
	return e
}

func onEachNetwork(t *testing.T, test func(*testing.T, engine.Path)) {
	for _, path := range paths {
		if path == engine.PathTCP || path == engine.PathRDMA {
			t.Run(string(path), func(t *testing.T) { test(t, path) })
		}
	}
}

// offHeap returns memory that the race detector does not watch: it cannot see
// the order that a socket or a NIC gives.
func offHeap(t testing.TB, size int) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory
}

func to(remote, local []byte) []engine.Piece {
	return []engine.Piece{{Local: local, Remote: uint64(gpu.Address(remote))}}
}

func TestTransfersMixEveryKindOfMemoryAtBothEnds(t *testing.T) {
	const size = miB + 333
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		g := gputest.Install(t)
		t.Cleanup(func() { eventually(t, "nothing is pinned", func() bool { return g.Counts().Pinned == 0 }) })
		// Kind 0 is the host, and the others are GPUs.
		alloc := func(kind int) (memory, contents []byte) {
			if kind == 0 {
				memory = offHeap(t, size)
				return memory, memory
			}
			return g.Alloc(t, kind, size)
		}
		e, random := newEnds(t, path), rand.New(rand.NewPCG(1, 2))
		var pieces []engine.Piece
		var near, far [][]byte
		for i, kinds := range [][2]int{{0, 0}, {0, 1}, {1, 0}, {1, 2}, {2, 1}} {
			local, here := alloc(kinds[0])
			remote, there := alloc(kinds[1])
			if must(t, e.far.Register(remote)); i%2 == 0 {
				must(t, e.near.Register(local))
			}
			copy(here, noise(byte(i), size))
			near, far = append(near, here), append(far, there)
			for at, n := 0, 0; at < size; at += n {
				n = min(random.IntN(200*kiB), size-at)
				pieces = append(pieces, to(remote[at:], local[at:at+n])...)
			}
		}
		data := bytes.Join(near, nil)
		must(t, e.near.Write(t.Context(), e.far.Name(), pieces))
		for _, contents := range near {
			clear(contents)
		}
		random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
		must(t, e.near.Read(t.Context(), e.far.Name(), pieces))
		if !bytes.Equal(bytes.Join(far, nil), data) || !bytes.Equal(bytes.Join(near, nil), data) {
			t.Fatal("wrong bytes")
		}
		for _, contents := range far {
			clear(contents)
		}
		must(t, e.near.Write(t.Context(), e.far.Name(), pieces))
		if !bytes.Equal(bytes.Join(far, nil), data) || g.Counts().Pageable > 0 {
			t.Fatalf("wrong bytes, or copies that were not pinned: %+v", g.Counts())
		}
	})
}

func TestATransferWaitsForTheDefaultStreamOnlyIfAsked(t *testing.T) {
	for value, want := range map[string]string{"": "soon", "1": "late"} {
		t.Setenv("MC_GPU_WAIT_DEFAULT_STREAM", value)
		onEachNetwork(t, func(t *testing.T, path engine.Path) {
			g := gputest.Install(t)
			e, remote := newEnds(t, path), offHeap(t, len(want))
			must(t, e.far.Register(remote))
			local, contents := g.Alloc(t, 0, len(want))
			copy(contents, "soon")
			g.Launch(0, func() { copy(contents, "late") })
			if must(t, e.near.Write(t.Context(), e.far.Name(), to(remote, local))); string(remote) != want {
				t.Fatalf("with %q it sent %q", value, remote)
			}
		})
	}
}

func TestPeersReachRegisteredBuffersOnly(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		// Its parts: not registered, two buffers that adjoin, and a store's buffer.
		const part = 8 * kiB
		memory, e := offHeap(t, 4*part), newEnds(t, path)
		must(t, e.far.Register(memory[2*part:3*part]))
		must(t, e.far.Register(memory[part:2*part]))
		must(t, e.far.Engine().Register(memory[3*part:]))
		s := expose(t, e.far.Engine(), miB)

		good, local := to(memory[part:], filled('x', 1)), filled('x', 2)
		for _, bad := range [][]engine.Piece{to(memory[part-1:], local), to(memory[3*part-1:], local), to(memory[3*part:], local),
			to(s.Bytes(), local), {{Local: local}}, {{Local: local, Remote: math.MaxUint64}}} {
			wantError(t, e.near.Write(t.Context(), e.far.Name(), append(good, bad...)), engine.ErrOutside)
			wantError(t, e.near.Read(t.Context(), e.far.Name(), bad), engine.ErrOutside)
		}
		if !allAre(0, memory) || !allAre(0, s.Bytes()) || !allAre('x', local) {
			t.Fatal("a refused batch moved bytes")
		}
		must(t, e.near.Write(t.Context(), e.far.Name(), to(memory[part:], filled('y', 2*part))))
		if !allAre(0, memory[:part]) || !allAre('y', memory[part:3*part]) || !allAre(0, memory[3*part:]) {
			t.Fatal("wrong bytes")
		}
		buffers, err := e.near.Buffers(t.Context(), e.far.Name())
		if must(t, err); len(buffers) != 2 || buffers[0] != (engine.Buffer{Address: uint64(gpu.Address(memory[2*part:])), Length: part}) {
			t.Fatalf("the buffers are %x", buffers)
		}
	})
}

// The holder enforces this itself, whatever a peer's listing says.
func TestTransfersAndStoresCannotReachEachOthersMemory(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		memory, e := offHeap(t, 8*kiB), newEnds(t, path)
		must(t, e.far.Register(memory))
		s, local := expose(t, e.far.Engine(), miB), filled('x', 8)
		_, listed, err := (&link.Dialer{Addr: e.far.Name(), Stall: patience}).List(t.Context())
		must(t, err)

		direct := e.near.Engine().Peer(e.far.Name(), link.Direct)
		wantError(t, direct.Write(t.Context(), one(s.ID(), 0, local)), transport.ErrNoRegion)
		wantError(t, direct.Read(t.Context(), one(s.ID(), 0, local)), transport.ErrNoRegion)
		wantError(t, direct.Write(t.Context(), one(listed[0].Region, 8*kiB-1, local)), transport.ErrBounds)
		for _, caller := range []*engine.Engine{e.far.Engine(), e.near.Engine(), newEngine(t, configFor(path, patience))} {
			wantError(t, caller.Peer(e.far.Name(), alice).Write(t.Context(), one(listed[0].Region, 0, local)), transport.ErrNoRegion)
		}
		if !allAre(0, memory) || !allAre(0, s.Bytes()) {
			t.Fatal("a refused write landed")
		}
		e.far.Engine().Fence(withoutAlice)
		must(t, e.near.Write(t.Context(), e.far.Name(), to(memory, local)))
	})
}

func TestABufferServesATransferEngineAndAStoreAtOnce(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		memory, e := offHeap(t, 64*kiB), newEnds(t, path)
		holder := newEngine(t, holderConfig)
		s, store := expose(t, holder, miB), e.far.Engine()
		put := func(value byte) {
			t.Helper()
			memory[kiB] = value
			if must(t, store.Peer(holder.Addr(), alice).Write(t.Context(), one(s.ID(), 0, memory))); s.Bytes()[kiB] != value {
				t.Fatal("wrong bytes")
			}
		}
		must(t, e.far.Register(memory[kiB:]))
		must(t, store.Register(memory))
		wantError(t, e.far.Register(memory), engine.ErrOverlap)
		wantError(t, e.far.Unregister(gpu.Address(memory)), engine.ErrNotRegistered)
		put('a')
		must(t, store.Unregister(gpu.Address(memory)))
		must(t, e.near.Write(t.Context(), e.far.Name(), to(memory[kiB:], []byte("b"))))
		must(t, store.Register(memory))
		must(t, e.far.Unregister(gpu.Address(memory[kiB:])))
		wantError(t, e.near.Write(t.Context(), e.far.Name(), to(memory[kiB:], []byte("c"))), engine.ErrOutside)
		put('d')
	})
}

func TestNothingLandsAfterUnregister(t *testing.T) {
	const size = 256 * kiB
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		memory, other, e := offHeap(t, size), offHeap(t, size), newEnds(t, path)
		must(t, e.far.Register(other))
		var landed, refused atomic.Int64
		var writers sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		defer writers.Wait()
		defer stop()
		for range 2 {
			writers.Go(func() {
				for data := filled('x', size); ctx.Err() == nil; {
					if e.near.Write(ctx, e.far.Name(), to(memory, data)) == nil {
						landed.Add(1)
					} else {
						refused.Add(1)
						time.Sleep(time.Millisecond)
					}
				}
			})
		}
		for range 3 {
			before := landed.Load()
			must(t, e.far.Register(memory))
			eventually(t, "writes land", func() bool { return landed.Load() > before+2 })
			must(t, e.far.Unregister(gpu.Address(memory)))
			clear(memory)
			before = refused.Load()
			must(t, e.near.Write(t.Context(), e.far.Name(), to(other, []byte("unaffected"))))
			eventually(t, "writes are refused", func() bool { return refused.Load() > before+4 })
			if !allAre(0, memory) {
				t.Fatal("a write landed after Unregister had returned")
			}
		}
	})
}

func TestAStaleListingReachesNoOtherBuffer(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		listed, successor, e := offHeap(t, 8*kiB), offHeap(t, 8*kiB), newEnds(t, path)
		must(t, e.far.Register(listed))
		must(t, e.near.Write(t.Context(), e.far.Name(), to(listed, []byte{0})))
		must(t, e.far.Unregister(gpu.Address(listed)))
		must(t, e.far.Register(successor))
		wantError(t, e.near.Write(t.Context(), e.far.Name(), to(listed, []byte{1})), engine.ErrOutside)
		if !allAre(0, listed) || !allAre(0, successor) {
			t.Fatal("the write landed")
		}
	})
}

func TestAPeerThatRestartsOnItsPortIsPickedUp(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, path engine.Path) {
		memory, e := offHeap(t, 8*kiB), newEnds(t, path)
		again := holderConfig
		again.Host = e.far.Name()
		for round := range byte(3) {
			must(t, e.far.Register(memory))
			if must(t, e.near.Write(t.Context(), again.Host, to(memory, []byte{round + 1}))); memory[0] != round+1 {
				t.Fatal("wrong bytes")
			}
			must(t, e.far.Close())
			if round == 1 && e.near.Write(t.Context(), again.Host, to(memory, []byte{9})) == nil {
				t.Fatal("a write to a closed peer succeeded")
			}
			e.far = openTransfers(t, engine.TransferConfig{Engine: again})
		}
	})
}

func TestAPeerCannotCrashTheOwnerOfABadBuffer(t *testing.T) {
	g := gputest.Install(t)
	device, _ := g.Alloc(t, 0, kiB)
	readOnly, good, e := offHeap(t, miB), offHeap(t, kiB), newEnds(t, engine.PathTCP)
	for _, buf := range [][]byte{device, readOnly, good} {
		must(t, e.far.Register(buf))
	}
	must(t, unix.Mprotect(readOnly, unix.PROT_READ))
	g.FailCopies(true)
	for _, pieces := range [][]engine.Piece{to(readOnly, []byte("small")), to(readOnly, noise(1, miB)), to(device, []byte("x"))} {
		if e.near.Write(t.Context(), e.far.Name(), pieces) == nil {
			t.Error("a write succeeded")
		}
		must(t, e.near.Write(t.Context(), e.far.Name(), to(good, []byte("x"))))
	}
	if e.near.Read(t.Context(), e.far.Name(), to(device, make([]byte, 1))) == nil {
		t.Error("a read succeeded")
	}
}
