package engine_test

// The transport suite: every test in this file runs on every path. nics_test.go lists them, to run them on each kind of NIC.

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
)

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v; want %v", got, want)
	}
}

// scatter covers local with ranges of up to longest bytes in random order, with
// gaps, empty ranges and neighbours among them. Offsets equal places in local.
func scatter(random *rand.Rand, id transport.RegionID, local []byte, longest int) (ranges []transport.Range) {
	for offset := 0; offset < len(local); {
		n := min(random.IntN(longest+1), len(local)-offset)
		if random.IntN(4) > 0 {
			ranges = append(ranges, one(id, uint64(offset), local[offset:offset+n])...)
		}
		offset += n
	}
	half := ranges[:len(ranges)/2]
	random.Shuffle(len(half), func(i, j int) { half[i], half[j] = half[j], half[i] })
	return ranges
}

func TestScatteredBatches(t *testing.T) {
	const size = 6*miB + 123
	onEachPath(t, size, func(t *testing.T, r *rig) {
		random, model := rand.New(rand.NewPCG(1, 0)), make([]byte, size)
		// Half of the caller's memory is registered, so a batch mixes both kinds.
		got := make([]byte, size)
		must(t, r.caller.Register(got[size/4:][:size/2]))
		for round, longest := range []int{300, 9 * kiB, 200 * kiB, 3 * miB} {
			copy(got, noise(byte(round), size))
			ranges := scatter(random, r.segment.ID(), got, longest)
			must(t, r.peer.Write(t.Context(), ranges))
			for _, written := range ranges {
				copy(model[written.Offset:], written.Local)
			}
			if !bytes.Equal(r.segment.Bytes(), model) {
				t.Fatalf("wrong bytes after writing ranges of up to %d", longest)
			}

			want := make([]byte, size)
			clear(got)
			ranges = scatter(random, r.segment.ID(), got, longest)
			must(t, r.peer.Read(t.Context(), ranges))
			for _, read := range ranges {
				copy(want[read.Offset:], model[read.Offset:][:len(read.Local)])
			}
			if !bytes.Equal(got, want) {
				t.Fatalf("wrong bytes after reading ranges of up to %d", longest)
			}
		}
	})
}

func TestBatchOverSeveralRegions(t *testing.T) {
	onEachPath(t, miB, func(t *testing.T, r *rig) {
		other := expose(t, r.holder, miB)
		batch := func(b []byte) []transport.Range {
			return append(append(r.at(0, b[:2]), one(other.ID(), 2, b[2:4])...), r.at(miB-2, b[4:])...)
		}
		must(t, r.peer.Write(t.Context(), batch([]byte("abcdef"))))
		got := make([]byte, 6)
		must(t, r.peer.Read(t.Context(), batch(got)))
		if string(got) != "abcdef" || string(other.Bytes()[:5]) != "\x00\x00cd\x00" {
			t.Fatalf("read %q; the second region begins %q", got, other.Bytes()[:5])
		}
	})
}

func TestRefusals(t *testing.T) {
	onEachPath(t, miB+1, func(t *testing.T, r *rig) {
		data := filled('x', 300*kiB)
		for _, c := range []struct {
			ranges []transport.Range
			want   error
		}{
			{r.at(miB, data[:2]), transport.ErrBounds},
			{r.at(miB, data), transport.ErrBounds},
			{r.at(1<<40, data), transport.ErrBounds},
			{r.at(math.MaxUint64, data[:2]), transport.ErrBounds},
			{one(r.segment.ID()+1, 0, data), transport.ErrNoRegion},
		} {
			wantError(t, r.peer.Write(t.Context(), c.ranges), c.want)
			wantError(t, r.peer.Read(t.Context(), c.ranges), c.want)
		}
		reader := r.as(transport.Writer{})
		wantError(t, reader.Write(t.Context(), r.at(0, data)), transport.ErrRevoked)
		if !allAre(0, r.segment.Bytes()) || !allAre('x', data) {
			t.Fatal("a refused transfer moved bytes")
		}

		must(t, r.peer.Write(t.Context(), nil))
		must(t, r.peer.Write(t.Context(), r.at(miB, []byte("z"))))
		must(t, reader.Read(t.Context(), r.at(miB, data[:1])))
		if data[0] != 'z' {
			t.Fatalf("the last byte reads as %q", data[0])
		}
	})
}

func TestManyThreadsShareFewDescriptors(t *testing.T) {
	onEachPath(t, miB, func(t *testing.T, r *rig) {
		must(t, r.peer.Write(t.Context(), r.at(0, []byte("warm"))))
		before := descriptors(t)
		var threads sync.WaitGroup
		for thread := range 32 {
			threads.Go(func() {
				got := make([]byte, 4*kiB)
				for round := range 50 {
					offset, value := uint64(thread*len(got)), byte(thread+round)
					err := errors.Join(r.peer.Write(t.Context(), r.at(offset, filled(value, len(got)))), r.peer.Read(t.Context(), r.at(offset, got)))
					if err != nil || !allAre(value, got) {
						t.Errorf("thread %d got wrong bytes or %v", thread, err)
						return
					}
				}
			})
		}
		threads.Wait()
		// Both ends of the other connections are in this process.
		if after := descriptors(t); after > before+2*(socket.PeerConns-1) {
			t.Fatalf("descriptors went from %d to %d", before, after)
		}
	})
}

// Once a call returns its buffer is made inaccessible, so a late touch by a copy
// kills the test.
func TestCancelledCallsLetGoOfTheBuffer(t *testing.T) {
	const size = 16 * miB
	onEachPath(t, size, func(t *testing.T, r *rig) {
		local, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		must(t, err)
		defer func() { must(t, unix.Munmap(local)) }()
		for round := range 20 {
			move := []func(context.Context, []transport.Range) error{r.peer.Read, r.peer.Write}[round%2]
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round)*200*time.Microsecond)
			for err = nil; err == nil; {
				err = move(ctx, r.at(0, local))
			}
			must(t, unix.Mprotect(local, unix.PROT_NONE))
			cancel()
			wantError(t, err, context.DeadlineExceeded)
			must(t, r.peer.Settle(t.Context()))
			must(t, unix.Mprotect(local, unix.PROT_READ|unix.PROT_WRITE))
		}
		must(t, r.peer.Write(t.Context(), r.at(0, local)))
	})
}

// scribble writes 'a' over the whole segment until that fails. It returns once
// the first write is in place.
func scribble(t *testing.T, r *rig) <-chan error {
	ranges := r.at(0, filled('a', int(r.segment.Size())))
	must(t, r.peer.Write(t.Context(), ranges))
	failed := make(chan error, 1)
	go func() {
		for {
			if err := r.peer.Write(t.Context(), ranges); err != nil {
				failed <- err
				return
			}
		}
	}()
	return failed
}

func TestFenceStopsARunningWriter(t *testing.T) {
	onEachPath(t, 8*miB, func(t *testing.T, r *rig) {
		failed := scribble(t, r)
		eventually(t, "alice is cut off", func() bool { return len(r.holder.Fence(withoutAlice)) == 0 })
		clear(r.segment.Bytes())
		if err := <-failed; !allAre(0, r.segment.Bytes()) {
			t.Fatalf("bytes landed after the fence; the writer got %v", err)
		}
		wantError(t, r.peer.Write(t.Context(), r.at(0, []byte("a"))), transport.ErrRevoked)
		must(t, r.peer.Settle(t.Context()))
	})
}

func TestFenceCoversLinksNotYetMade(t *testing.T) {
	onEachPath(t, miB, func(t *testing.T, r *rig) {
		write := func(w transport.Writer) error { return r.as(w).Write(t.Context(), r.at(0, []byte("w"))) }
		r.holder.Fence(withoutAlice)
		wantError(t, write(alice), transport.ErrRevoked)

		r.holder.Fence(transport.Roster{Cluster: 7, Version: 4, Next: 3, Live: []uint64{1}}) // out of date
		r.holder.Fence(transport.Roster{Cluster: 8, Version: 9, Next: 1})
		wantError(t, write(alice), transport.ErrRevoked)
		must(t, r.peer.Read(t.Context(), r.at(0, make([]byte, 1))))
		must(t, write(bob))
		must(t, write(transport.Writer{Cluster: 7, Session: 3})) // newer than the roster
		must(t, write(transport.Writer{Cluster: 8, Session: 1}))
		if remaining := r.holder.Fence(withoutAlice); len(remaining) != 0 {
			t.Fatalf("sessions %v remain, though alice has only read", remaining)
		}
	})
}

func TestWithdrawUnderLoadAndMountAgain(t *testing.T) {
	onEachPath(t, 8*miB, func(t *testing.T, r *rig) {
		failed := scribble(t, r)
		r.holder.Withdraw(r.segment.ID())
		must(t, r.segment.Close())
		fresh := expose(t, r.holder, 8*miB)
		t.Log("the writer got:", <-failed)
		eventually(t, "only the new segment is mapped", func() bool { return mappings(t, os.Getpid()) == 1 })
		wantError(t, r.peer.Write(t.Context(), r.at(0, []byte("a"))), transport.ErrNoRegion)
		if !allAre(0, fresh.Bytes()) {
			t.Fatal("a write to the old segment reached the new one")
		}
		must(t, r.peer.Write(t.Context(), one(fresh.ID(), 0, []byte("a"))))
	})
}

func TestCloseEndsCallsAndFreesEverything(t *testing.T) {
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) {
			warmUp(t)
			before := descriptors(t)

			r := newRig(t, path, 8*miB)
			failed := scribble(t, r)
			must(t, r.caller.Close())
			wantError(t, <-failed, engine.ErrClosed)
			wantError(t, r.as(bob).Read(t.Context(), r.at(0, make([]byte, 1))), engine.ErrClosed)
			wantError(t, r.peer.Settle(t.Context()), engine.ErrClosed)
			must(t, errors.Join(r.holder.Close(), r.segment.Close()))
			eventually(t, "all is closed and unmapped", func() bool { return descriptors(t) <= before && mappings(t, os.Getpid()) == 0 })
		})
	}
}
