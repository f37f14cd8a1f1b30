package engine_test

// These run on every path, against a test double of a GPU.

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/transport"
)

func onEachPathWithGPU(t *testing.T, size int64, test func(*testing.T, *rig, *gputest.GPU)) {
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) {
			g := gputest.Install(t)
			t.Cleanup(func() { eventually(t, "nothing is pinned", func() bool { return g.Counts().Pinned == 0 }) })
			test(t, newRig(t, path, size), g)
		})
	}
}

func TestABatchMixesHostAndDevices(t *testing.T) {
	const part = miB + 333
	onEachPathWithGPU(t, 3*part, func(t *testing.T, r *rig, g *gputest.GPU) {
		host := make([]byte, part)
		registered, first := g.Alloc(t, 0, part)
		unregistered, second := g.Alloc(t, 1, part)
		must(t, r.caller.Register(registered))
		contents, data := [][]byte{host, first, second}, noise(1, 3*part)

		random := rand.New(rand.NewPCG(1, 2))
		var ranges []transport.Range
		for i, memory := range [][]byte{host, registered, unregistered} {
			copy(contents[i], data[i*part:])
			for at, n := 0, 0; at < part; at += n {
				n = min(random.IntN(40*kiB), part-at)
				ranges = append(ranges, r.at(uint64(i*part+at), memory[at:at+n])...)
			}
		}
		random.Shuffle(len(ranges), func(i, j int) { ranges[i], ranges[j] = ranges[j], ranges[i] })
		must(t, r.peer.Write(t.Context(), ranges))
		for _, c := range contents {
			clear(c)
		}
		must(t, r.peer.Read(t.Context(), ranges))
		if !bytes.Equal(r.segment.Bytes(), data) || !bytes.Equal(bytes.Join(contents, nil), data) {
			t.Fatal("wrong bytes")
		}
	})
}

func TestCallsWaitForTheDefaultStream(t *testing.T) {
	for value, waits := range map[string]struct{ put, get bool }{"": {true, false}, "1": {true, true}, "perhaps": {true, true}, "0": {}} {
		t.Setenv("MC_GPU_WAIT_DEFAULT_STREAM", value)
		onEachPathWithGPU(t, miB, func(t *testing.T, r *rig, g *gputest.GPU) {
			memory, contents := g.Alloc(t, 1, 4)
			g.Launch(1, func() { copy(contents, "late") })
			must(t, r.peer.Write(t.Context(), r.at(0, memory)))
			var seen string
			g.Launch(1, func() { seen = string(contents) })
			must(t, r.peer.Read(t.Context(), r.at(4, memory)))
			if stored := string(r.segment.Bytes()[:4]); (stored == "late") != waits.put || (seen == "late") != waits.get {
				t.Fatalf("with %q it stored %q, and the caller's work before the read saw %q", value, stored, seen)
			}
		})
	}
}

func TestManySlicesTakeFewDriverCalls(t *testing.T) {
	const slices, size = 512, 2 * kiB
	onEachPathWithGPU(t, miB, func(t *testing.T, r *rig, g *gputest.GPU) {
		memory, _ := g.Alloc(t, 0, 2*slices*size)
		cost := func(stride int) gputest.Counts {
			var ranges []transport.Range
			for i := range slices {
				ranges = append(ranges, r.at(uint64(i*size), memory[i*stride:][:size])...)
			}
			before := g.Counts()
			must(t, r.peer.Write(t.Context(), ranges))
			after := g.Counts()
			return gputest.Counts{Locates: after.Locates - before.Locates, Starts: after.Starts - before.Starts, Copies: after.Copies - before.Copies}
		}
		if got := cost(2 * size); got != (gputest.Counts{Locates: 1, Starts: 1, Copies: slices}) {
			t.Errorf("scattered slices that are not registered cost %+v", got)
		}
		must(t, r.caller.Register(memory))
		if got := cost(size); got != (gputest.Counts{Starts: 1, Copies: 1}) {
			t.Errorf("registered neighbours cost %+v", got)
		}
	})
}

func TestCopiesComeToUsePinnedMemory(t *testing.T) {
	const edge = 32 * miB // between two pinned pieces
	onEachPathWithGPU(t, edge+miB, func(t *testing.T, r *rig, g *gputest.GPU) {
		must(t, r.peer.Write(t.Context(), r.at(0, []byte("host"))))
		if got := g.Counts(); got.Opens > 0 || got.Pinned > 0 {
			t.Fatalf("host memory alone cost %+v", got)
		}
		memory, contents := g.Alloc(t, 0, 64*kiB)
		copy(contents, noise(1, len(contents)))
		eventually(t, "no copy is from pageable memory", func() bool {
			before := g.Counts().Pageable
			must(t, r.peer.Write(t.Context(), r.at(edge-999, memory)))
			return g.Counts().Pageable == before
		})
		if !bytes.Equal(r.segment.Bytes()[edge-999:][:len(contents)], contents) {
			t.Fatal("wrong bytes")
		}
	})
}

func TestFailuresOfTheCallersMemoryAreItsOwn(t *testing.T) {
	onEachPathWithGPU(t, miB, func(t *testing.T, r *rig, g *gputest.GPU) {
		memory, contents := g.Alloc(t, 0, kiB)
		tooLong := unsafe.Slice(unsafe.SliceData(memory), kiB+1)
		wantError(t, r.caller.Register(tooLong), engine.ErrInvalid)
		wantError(t, r.peer.Read(t.Context(), r.at(0, tooLong)), engine.ErrInvalid)

		g.FailCopies(true)
		wantError(t, r.peer.Write(t.Context(), r.at(0, memory)), engine.ErrDevice)
		g.FailCopies(false)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, r.peer.Write(cancelled, r.at(0, memory)), context.Canceled)
		contents[0] = 'a'
		if must(t, r.peer.Write(t.Context(), r.at(0, memory))); r.segment.Bytes()[0] != 'a' {
			t.Fatal("wrong bytes")
		}
	})
}

func TestMemoryThatTheCPUCannotReadIsRefused(t *testing.T) {
	memory, err := unix.Mmap(-1, 0, 4*miB, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	must(t, unix.Mprotect(memory[2*miB:3*miB], unix.PROT_NONE))
	e := newEngine(t, engine.Config{})
	for _, buffer := range [][]byte{memory, memory[2*miB:][:1], memory[:2*miB+1]} {
		if err := e.Register(buffer); err == nil || !strings.Contains(err.Error(), "the CPU cannot read") {
			t.Errorf("%d bytes gave %v", len(buffer), err)
		}
	}
	must(t, e.Register(memory[:2*miB]))
}
