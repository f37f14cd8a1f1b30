package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"
)

// registry holds the buffers that the caller has registered.
type registry struct {
	mu      sync.Mutex
	buffers [][]byte // disjoint, by address
}

func start(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

func end(buf []byte) uintptr { return start(buf) + uintptr(len(buf)) }

func (r *registry) find(base uintptr) (int, bool) {
	return slices.BinarySearchFunc(r.buffers, base, func(buf []byte, base uintptr) int { return cmp.Compare(start(buf), base) })
}

func (r *registry) add(buf []byte) error {
	if start(buf) == 0 || end(buf) <= start(buf) {
		return fmt.Errorf("%w: cannot register %d bytes at %#x; give the address and size of allocated memory",
			ErrInvalid, len(buf), start(buf))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := r.find(start(buf))
	for _, other := range r.buffers[max(i-1, 0):min(i+1, len(r.buffers))] {
		if start(buf) < end(other) && start(other) < end(buf) {
			return fmt.Errorf("%d bytes at %#x: %w of %d bytes at %#x; unregister that one first",
				len(buf), start(buf), ErrOverlap, len(other), start(other))
		}
	}
	r.buffers = slices.Insert(r.buffers, i, buf)
	return nil
}

func (r *registry) remove(base uintptr) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, found := r.find(base)
	if !found {
		return fmt.Errorf("%#x: %w; give the address that was registered", base, ErrNotRegistered)
	}
	r.buffers = slices.Delete(r.buffers, i, i+1)
	return nil
}

func (r *registry) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.buffers = nil
}
