package sys

import "sync"

// Scratch lends slices that live for one call. A call may have an item for each of 65,536 slices of memory,
// and new memory for those costs more than the work on them: its pages must be faulted in, and later collected.
type Scratch[T any] struct{ spare sync.Pool }

// Take returns an empty slice with room for n items. All that it has room for is zero.
func (s *Scratch[T]) Take(n int) []T {
	if spare, ok := s.spare.Get().(*[]T); ok && cap(*spare) >= n {
		return *spare
	}
	return make([]T, 0, n)
}

// Return takes back a slice that nothing uses any more, and that is zero beyond its length.
func (s *Scratch[T]) Return(items []T) {
	clear(items) // They may point to memory that the caller is about to free.
	s.spare.Put(new(items[:0]))
}
