// This file asks the processor to load memory ahead of its use. A load in a
// large table waits a hundred times as long as one in the cache, and this overlaps
// that wait with the work on earlier keys.

package offheap

import "unsafe"

const cacheLine = 64

// Prefetch loads *p, which is no longer than a cache line.
func Prefetch[T any](p *T) { lines(unsafe.Pointer(p), unsafe.Sizeof(*p)) }

// PrefetchBytes loads the start of b, which is not empty.
func PrefetchBytes(b []byte) { PrefetchAll(b[:min(len(b), 4*cacheLine)]) }

// PrefetchAll loads all of b, which is not empty, and small enough for the nearest cache.
func PrefetchAll(b []byte) { lines(unsafe.Pointer(&b[0]), uintptr(len(b))) }
