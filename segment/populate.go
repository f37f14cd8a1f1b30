package segment

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync"

	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// Several threads populate a segment, since one would take minutes over a large one.
	maxPopulators = 4
	// stretch is what each of them does between reports of progress.
	stretch = 4 * Chunk
)

// chunk keeps two threads from creating the same pages.
type chunk struct {
	mu     sys.Mutex
	exists bool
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
	if !c.exists && (s.hugeTLB || !s.mapping.collapse(number*Chunk)) {
		err = s.mapping.Prefault(number * Chunk)
	}
	c.exists = err == nil
	return err
}

// PopulateAll returns when every page exists.
func (s *Segment) PopulateAll(ctx context.Context) error {
	errs := make([]error, min(maxPopulators, runtime.GOMAXPROCS(0)))
	for from := s.Populated(); from < s.size; from = s.Populated() {
		var threads sync.WaitGroup
		for i := range errs {
			threads.Go(func() { errs[i] = s.Populate(from+int64(i)*stretch, stretch) })
		}
		threads.Wait()
		if err := cmp.Or(ctx.Err(), cmp.Or(errs...)); err != nil {
			return err
		}
		s.populated.CompareAndSwap(from, min(from+int64(len(errs))*stretch, s.size))
	}
	return nil
}

func (s *Segment) populateInBackground(ctx context.Context, log *slog.Logger) {
	if err := s.PopulateAll(ctx); err != nil && ctx.Err() == nil {
		log.Warn("cannot populate the rest of a segment; free some memory or mount a smaller one",
			"populated", s.Populated(), "size", s.size, "error", err)
	}
}
