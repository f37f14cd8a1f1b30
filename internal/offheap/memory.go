package offheap

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// onHeap is how much a Memory takes from Go's heap first, so that a small one costs no mapping.
	onHeap = 1 << 20
	// Only the part of a mapping that has been used is resident.
	mappingSize = 64 << 20
	hugePage    = 2 << 20
	// A huge page takes up to milliseconds to create, so another thread does that ahead of need.
	minLead, maxLead = 512 << 10, 16 << 20
	leadShare        = 128
)

// Memory hands out zeroed bytes for tables that only grow, and frees them all
// once it is itself unreachable. Its zero value is ready.
//
// Large tables lie outside Go's heap for two reasons: the collector lets garbage
// grow as large as the heap, and lookups all over a table need huge pages.
type Memory struct {
	taken     int
	rest      []byte
	populated int // of rest
	mappings  []*mapping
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
	m.populated = max(0, m.populated-n)
	lead := min(max(m.taken/leadShare, minLead), maxLead, len(m.rest))
	if m.populated < lead {
		// Up to the end of a huge page.
		end := min(lead+int(-(uintptr(unsafe.Pointer(&m.rest[0]))+uintptr(lead))%hugePage), len(m.rest))
		go m.mappings[len(m.mappings)-1].populate(len(m.rest)-m.populated, len(m.rest)-end)
		m.populated = end
	}
	return taken
}

// populate creates the pages between two distances from the mapping's end. If it fails, their first use does.
func (m *mapping) populate(from, to int) {
	_ = unix.Madvise(m.bytes[(len(m.bytes)-from)&^(os.Getpagesize()-1):len(m.bytes)-to], unix.MADV_POPULATE_WRITE)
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
	m.rest, m.populated, m.mappings = bytes, 0, append(m.mappings, owner)
	return true
}
