package paged

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// onHeap is how much a Memory takes from Go's heap first, so that a small one costs no mapping.
	onHeap = 1 << 20
	// Only the part of a mapping that has been used is resident.
	mappingSize = 64 << 20
	// A huge page takes up to milliseconds to create, so that is done this far ahead of need.
	lead     = 512 << 10
	hugePage = 2 << 20
)

// Memory hands out zeroed bytes for tables that only grow, and frees them all
// once it is itself unreachable. Its zero value is ready.
//
// Large tables lie outside Go's heap for two reasons: the collector lets garbage
// grow as large as the heap, and lookups all over a table need huge pages.
type Memory struct {
	taken    int
	rest     []byte
	mappings []*mapping
}

type mapping struct{ bytes []byte }

// Make returns n items, which have no pointers. They are aligned as the sizes taken before allow.
func Make[T any](m *Memory, n int) []T {
	bytes := m.take(n * int(unsafe.Sizeof(*new(T))))
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), n)
}

func (m *Memory) take(n int) []byte {
	if m.taken += n; m.taken <= onHeap || n > len(m.rest) && !m.mapMore(n) {
		return make([]byte, n)
	}
	taken := m.rest[:n:n]
	m.rest = m.rest[n:]
	start := uintptr(unsafe.Pointer(unsafe.SliceData(taken)))
	if ahead := int((start+uintptr(n)+lead)&^(hugePage-1) - start); ahead > lead && 0 <= ahead-n && ahead-n < len(m.rest) {
		go m.mappings[len(m.mappings)-1].populate(m.rest[ahead-n:][:1])
	}
	return taken
}

func (m *mapping) populate(at []byte) {
	_ = unix.Madvise(at, unix.MADV_POPULATE_WRITE) // Otherwise its first use does.
	runtime.KeepAlive(m)
}

func (m *Memory) mapMore(least int) bool {
	bytes, err := unix.Mmap(-1, 0, max(least, mappingSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // Small pages are only slower.
	owner := &mapping{bytes}
	runtime.AddCleanup(owner, func(bytes []byte) { _ = unix.Munmap(bytes) }, bytes)
	m.rest, m.mappings = bytes, append(m.mappings, owner)
	return true
}
