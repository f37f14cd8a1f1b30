package segment

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Mapping is a segment's memory as one process sees it: the holder or a peer.
type Mapping struct {
	reserved []byte // the address range that it was placed in
	pages    []byte // all that is mapped of the file
	size     int64
}

// Map maps the first size bytes of a segment's file. It does not keep fd, and
// a forked child does not inherit the mapping.
func Map(fd int, size int64, writable bool) (*Mapping, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	// Touching a page past the end of a file kills the process.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if size <= 0 || size > stat.Size || stat.Size > maxSize {
		return nil, fmt.Errorf("the file does not have %d bytes", size)
	} else if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return mapKept(fd, size, writable)
	}
	return mapRange(fd, 0, stat.Size, size, int64(stat.Blksize), writable) //nolint:unconvert // It is an int32 on arm64.
}

// mapRange maps length bytes of a file with pages of that size, of which size are used.
func mapRange(fd int, offset, length, size, page int64, writable bool) (*Mapping, error) {
	// Huge pages can be mapped as such only at addresses aligned like them.
	align := uintptr(max(Chunk, page))
	reserved, err := unix.Mmap(-1, 0, int(length)+int(align), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	pages := reserved[-uintptr(unsafe.Pointer(&reserved[0]))&(align-1):][:length]
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	_, err = unix.MmapPtr(fd, offset, unsafe.Pointer(&pages[0]), uintptr(len(pages)), protection, unix.MAP_SHARED|unix.MAP_FIXED)
	if err == nil {
		err = unix.Madvise(reserved, unix.MADV_DONTFORK)
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("mmap", err), unix.Munmap(reserved))
	}
	_ = unix.Madvise(pages, unix.MADV_DONTDUMP) // A core file has no use for gigabytes of cache.
	return &Mapping{reserved: reserved, pages: pages, size: size}, nil
}

// Bytes returns the memory, which is valid until Close.
func (m *Mapping) Bytes() []byte { return m.pages[:m.size:m.size] }

func (m *Mapping) chunk(offset int64) []byte {
	return m.pages[offset:min(offset+Chunk, int64(len(m.pages)))]
}

// Prefault fills this process's page tables for the chunk at offset, and
// creates whatever pages it lacks. A read fault does for writes too, since the
// kernel does not track which pages of a memfd are dirty.
func (m *Mapping) Prefault(offset int64) error {
	chunk := m.chunk(offset)
	err := unix.Madvise(chunk, unix.MADV_POPULATE_READ)
	if !errors.Is(err, unix.EINVAL) {
		return os.NewSyscallError("madvise", err)
	}
	for i := 0; i < len(chunk); i += os.Getpagesize() { // Linux before 5.14
		touch(chunk[i:])
	}
	return nil
}

// collapse tries to back the chunk at offset with one transparent huge page,
// which Linux 6.1 and later do on request even where shmem_enabled is "never".
// Populating is then several times faster, and a peer's page tables are tiny.
func (m *Mapping) collapse(offset int64) bool {
	chunk := m.chunk(offset)
	// With larger pages a chunk is only part of a huge page. And the kernel will
	// not collapse a range that has no page at all.
	return os.Getpagesize() == 4<<10 && len(chunk) == Chunk &&
		unix.Madvise(chunk[:os.Getpagesize()], unix.MADV_POPULATE_READ) == nil &&
		unix.Madvise(chunk, unix.MADV_COLLAPSE) == nil
}

// touch reads from page in a way that the compiler cannot leave out.
func touch(page []byte) { atomic.LoadUint32((*uint32)(unsafe.Pointer(&page[0]))) }

// Close unmaps the memory. Nothing may be using it.
func (m *Mapping) Close() error { return os.NewSyscallError("munmap", unix.Munmap(m.reserved)) }
