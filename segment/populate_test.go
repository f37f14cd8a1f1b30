package segment

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"runtime"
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

func TestOnlyAThreadThatWasKeptWaitingRests(t *testing.T) {
	for waited, want := range map[time.Duration]time.Duration{
		-time.Microsecond: 0, time.Millisecond: 0, 4 * time.Millisecond: 60 * time.Millisecond, time.Hour: time.Second,
	} {
		if got := restAfter(waited); got != want {
			t.Errorf("after a wait of %v it rests for %v, want %v", waited, got, want)
		}
	}
	const nap = 50 * time.Millisecond
	if waited := waitIn(func() { time.Sleep(nap) }); restAfter(waited) == 0 {
		t.Errorf("a thread that did not run for %v has waited for %v", nap, waited)
	}
}

func TestARestingThreadHoldsUpNobody(t *testing.T) {
	s := &Segment{size: 4 * Chunk, chunks: make([]chunk, 4)}
	must(t, s.create(0))
	defer func() { must(t, errors.Join(s.mapping.Close(), unix.Close(s.fd))) }()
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
