package segment

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/testutil"
)

func TestPopulatingKeepsTheContentsAndStaysWithinTheSegment(t *testing.T) {
	const size = perPopulator + Chunk/2
	s, err := New(size, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	tail := s.Bytes()[size-Chunk-5:]
	copy(tail, bytes.Repeat([]byte{7}, len(tail)))
	if err := s.Populate(size-Chunk-5, 4*Chunk); err != nil {
		t.Fatal(err)
	}
	if err := s.PopulateAll(t.Context()); err != nil || s.Populated() != size {
		t.Fatalf("%d bytes are populated (%v)", s.Populated(), err)
	}
	if bytes.Count(tail, []byte{7}) != len(tail) {
		t.Fatal("the contents have changed")
	}
}

func TestOnlyAThreadThatWasKeptFromItsProcessorRests(t *testing.T) {
	const ms = time.Millisecond
	before := usage{ran: 100 * ms, preempted: 7}
	for name, c := range map[string]struct {
		after      usage
		took, want time.Duration
	}{
		"blocked":           {usage{102 * ms, 7}, 50 * ms, 0},
		"briefly preempted": {usage{102 * ms, 8}, 3 * ms, 0},
		"preempted":         {usage{102 * ms, 8}, 6 * ms, 60 * ms},
		"starved":           {usage{102 * ms, 9}, time.Hour, time.Second},
	} {
		if got := restAfter(c.after.waitSince(before, c.took)); got != c.want {
			t.Errorf("%s: it rests for %v, want %v", name, got, c.want)
		}
	}
}

func TestAFileIsNotReadIn(t *testing.T) {
	const size = 2*Chunk + MinSize
	name := filepath.Join(t.TempDir(), "pool")
	must(t, errors.Join(os.WriteFile(name, nil, 0o600), os.Truncate(name, size)))
	s, err := New(size, Options{File: name})
	must(t, err)
	defer s.Close()
	s.populating.Wait()
	must(t, s.PopulateAll(t.Context()))
	for i := range s.chunks {
		if s.chunks[i].exists.Load() {
			t.Errorf("chunk %d was populated", i)
		}
	}
}

func TestOtherThreadsPopulatePastOneThatRests(t *testing.T) {
	s := unpopulated(t, perPopulator+Chunk)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // Only one thread has a timer, so the race detector can bear two.
	synctest.Test(t, func(t *testing.T) {
		var rested atomic.Bool
		ended := make(chan error, 1)
		go func() {
			ended <- s.populateAll(t.Context(), func(time.Duration) time.Duration {
				if rested.Swap(true) {
					return 0
				}
				return time.Hour
			})
		}()
		if synctest.Wait(); s.Populated() != s.size {
			t.Errorf("%d bytes of %d are populated", s.Populated(), s.size)
		}
		must(t, <-ended)
	})
}

// unpopulated returns a segment that nothing populates in the background.
func unpopulated(t *testing.T, size int64) *Segment {
	s := &Segment{size: size, chunks: make([]chunk, size/Chunk)}
	must(t, s.create(0))
	t.Cleanup(func() { must(t, errors.Join(s.mapping.Close(), unix.Close(s.fd))) })
	return s
}

func TestARestingThreadHoldsUpNobody(t *testing.T) {
	s := unpopulated(t, 4*Chunk)
	testutil.InVirtualTime(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		ended, began := make(chan error, 1), time.Now()
		go func() { ended <- s.populateAll(ctx, func(time.Duration) time.Duration { return time.Hour }) }()
		synctest.Wait()
		if s.Populated() != Chunk {
			t.Fatalf("%d bytes were populated before the first rest", s.Populated())
		}
		must(t, s.Populate(Chunk, 1))
		must(t, s.PopulateAll(t.Context()))
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) || s.Populated() != s.size || time.Since(began) > 0 {
			t.Fatalf("%d bytes are populated after %v, and the rest ended with %v", s.Populated(), time.Since(began), err)
		}
	})
}

// BenchmarkPopulate fills a segment in the background, on an idle host and on one whose every processor is busy.
func BenchmarkPopulate(b *testing.B) {
	for name, rivals := range map[string]int{"idle": 0, "busy": runtime.NumCPU()} {
		b.Run(name, func(b *testing.B) {
			for range rivals {
				rival := exec.CommandContext(b.Context(), "sh", "-c", "while :; do :; done")
				if err := rival.Start(); err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { _ = rival.Wait() })
			}
			const size = 1 << 30
			b.SetBytes(size)
			for b.Loop() {
				s, err := New(size, Options{})
				if err != nil {
					b.Fatal(err)
				}
				s.populating.Wait()
				_ = s.Close()
			}
		})
	}
}

func TestRetryingCountsWhatStaysInSmallPages(t *testing.T) {
	s := unpopulated(t, 2*Chunk)
	// This is how a chunk is left when the kernel has no huge page at the time.
	must(t, s.mapping.Prefault(0))
	s.chunks[0].small, s.Bytes()[5] = true, 7
	// Any one request for a huge page may fail. It is wrong only if the other chunk's keep succeeding and these do not.
	small := s.RetryHugePages()
	for tries := 0; small == Chunk && s.mapping.collapse(Chunk); small = s.RetryHugePages() {
		if tries++; tries == 100 {
			t.Fatal("the chunk never gets a huge page")
		}
	}
	if (small != 0 && small != Chunk) || s.chunks[0].small != (small == Chunk) || s.Bytes()[5] != 7 {
		t.Fatalf("%d bytes are in small pages, and a byte is %d", small, s.Bytes()[5])
	}
}
