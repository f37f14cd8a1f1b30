package segment

import (
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// A segment has a thread to populate it for each perPopulator bytes, since one would take minutes over a large one.
	maxPopulators = 4
	perPopulator  = 64 << 20
	// retryTime bounds RetryHugePages, since the kernel may compact memory for each page.
	retryTime = 5 * time.Second
)

// chunk keeps two threads from creating the same pages.
type chunk struct {
	mu     sys.Mutex
	exists atomic.Bool // set under mu
	small  bool        // it did not get a transparent huge page; guarded by mu
}

// Populated returns the offset below which every page exists.
func (s *Segment) Populated() int64 { return s.populated.Load() }

// Populate creates the pages of a range, as far as it lies within the segment, and
// leaves the contents as they are. Call it before a copy: pages that a copy faults
// in are small ones, which are then copied once more into a huge one.
func (s *Segment) Populate(offset, length int64) error {
	for at := max(offset, s.Populated()); at < min(offset+length, s.size); at = (at/Chunk + 1) * Chunk {
		if err := s.populateChunk(at / Chunk); err != nil {
			return err
		}
	}
	return nil
}

func (s *Segment) populateChunk(number int64) (err error) {
	c := &s.chunks[number]
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.exists.Load() && (s.hugeTLB || !s.mapping.collapse(number*Chunk)) {
		c.small, err = !s.hugeTLB, s.mapping.Prefault(number*Chunk)
	}
	c.exists.Store(err == nil)
	return err
}

// RetryHugePages asks again for the transparent huge pages that populating did not get, and returns how
// many bytes still lack them. It is for memory that is about to be pinned, after which pages cannot change.
func (s *Segment) RetryHugePages() (small int64) {
	began := time.Now()
	for number := range int64(len(s.chunks)) {
		c := &s.chunks[number]
		c.mu.Lock()
		if c.small = c.small && (time.Since(began) > retryTime || !s.mapping.collapse(number*Chunk)); c.small {
			small += min(Chunk, s.size-number*Chunk)
		}
		c.mu.Unlock()
	}
	return small
}

// PopulateAll returns when every page exists.
func (s *Segment) PopulateAll(ctx context.Context) error {
	return s.populateAll(ctx, func(time.Duration) time.Duration { return 0 })
}

// populateAll asks rest how long a thread is to pause after each chunk; see restAfter.
func (s *Segment) populateAll(ctx context.Context, rest func(waited time.Duration) time.Duration) error {
	var next atomic.Int64
	next.Store((s.Populated() + Chunk - 1) / Chunk) // A file counts as populated from the start, and must not be read in.
	chunks := int64(len(s.chunks))
	threads, ctx := errgroup.WithContext(ctx)
	for range min(maxPopulators, runtime.GOMAXPROCS(0), runtime.NumCPU(), 1+int(s.size/perPopulator)) {
		threads.Go(func() (err error) {
			// A thread takes its next chunk only after its rest, or s.populated would stop there meanwhile.
			for number := next.Add(1) - 1; number < chunks; number = next.Add(1) - 1 {
				waited := waitIn(func() { err = s.populateChunk(number) })
				if s.advance(); err != nil || next.Load() >= chunks {
					return err
				}
				if pause := rest(waited); pause > 0 {
					_ = sys.Sleep(ctx, pause)
				}
				if ctx.Err() != nil {
					return ctx.Err()
				}
			}
			return nil
		})
	}
	return threads.Wait()
}

// advance moves s.populated up to the first chunk that does not exist.
func (s *Segment) advance() {
	for at := s.Populated(); at < s.size && s.chunks[at/Chunk].exists.Load(); at = s.Populated() {
		s.populated.CompareAndSwap(at, min(at+Chunk, s.size))
	}
}

func (s *Segment) populateInBackground(ctx context.Context, log *slog.Logger) {
	if err := s.populateAll(ctx, restAfter); err != nil && ctx.Err() == nil {
		log.Warn("cannot populate the rest of a segment; free some memory or mount a smaller one",
			"populated", s.Populated(), "size", s.size, "error", err)
	}
}
