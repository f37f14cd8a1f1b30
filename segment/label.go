// This file has the stored format of a kept segment's file.
//
// On tmpfs the file is a label, padding up to one Chunk, the segment's bytes, and a last page that begins with the
// label again. So damage to either end shows, and so does any truncation. On hugetlbfs, where pages are dear
// and a file cannot be written to, it is only the bytes and the last page.

package segment

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

const labelVersion = 1

var labelMagic = [16]byte([]byte("mooncake-segment"))

// label is stored in little-endian order, before a CRC-32 of it. Every version begins with Magic and Version.
type label struct {
	Magic   [16]byte
	Version uint64
	Size    int64
	// Boot and Inode tell the file from a copy, whose bytes may be out of date.
	Boot  [sha256.Size]byte
	Inode uint64
	// Regions has the id of the last segment over the file, and of the one that this took over from, or 0. The
	// master knows one of them, depending on whether the last one lived to tell it.
	Regions [2]uint64
}

func (l *label) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, l) // It fails only for a type without a fixed size.
	return binary.LittleEndian.AppendUint32(encoded, crc32.ChecksumIEEE(encoded))
}

// layout is where the parts of a file lie.
type layout struct {
	hugeTLB bool
	// The segment's bytes take length from start on, which are multiples of page.
	page, start, length int64
}

func layoutIn(system *unix.Statfs_t, size int64) (layout, error) {
	l := layout{hugeTLB: system.Type == unix.HUGETLBFS_MAGIC, page: int64(os.Getpagesize()), start: Chunk}
	if l.hugeTLB {
		l.page, l.start = system.Bsize, 0
	} else if system.Type != unix.TMPFS_MAGIC {
		return l, errors.New("it is on neither tmpfs nor hugetlbfs; choose a folder under /dev/shm or /dev/hugepages")
	}
	l.length = (size + l.page - 1) / l.page * l.page
	return l, nil
}

func (l layout) fileSize() int64 { return l.start + l.length + l.page }

func (l layout) labels() []int64 {
	if l.hugeTLB {
		return []int64{l.length}
	}
	return []int64{0, l.start + l.length}
}

func newLabel(fd int, size int64) (*label, error) {
	var stat unix.Stat_t
	boot, err := sys.BootID()
	if err := errors.Join(err, unix.Fstat(fd, &stat)); err != nil {
		return nil, err
	}
	return &label{Magic: labelMagic, Version: labelVersion, Size: size, Boot: sha256.Sum256([]byte(boot)), Inode: stat.Ino}, nil
}

// read returns the label of a file for a segment of that size. An error says what is wrong with the file.
func (l layout) read(fd int, size int64) (*label, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	} else if stat.Size != l.fileSize() {
		return nil, fmt.Errorf("its size is not that for a segment of %s", setting.FormatSize(size))
	}
	var found label
	for i, at := range l.labels() {
		var one label
		stored := one.encode()
		_, err := unix.Pread(fd, stored, at)
		if err == nil {
			_, err = binary.Decode(stored, binary.LittleEndian, &one)
		}
		switch {
		case err != nil:
			return nil, err
		case one.Magic == labelMagic && one.Version != labelVersion:
			return nil, fmt.Errorf("it has format version %d, and this build reads version %d", one.Version, labelVersion)
		case one.Magic != labelMagic || !bytes.Equal(stored, one.encode()) || i > 0 && one != found:
			return nil, errors.New("it is damaged")
		case one.Size != size:
			return nil, fmt.Errorf("it is for a segment of %d bytes, not %d", one.Size, size)
		}
		found = one
	}
	return &found, nil
}

// write goes through a mapping, since hugetlbfs has no other way.
func (l layout) write(fd int, what *label) error {
	for _, at := range l.labels() {
		if err := allocate(fd, at, l.page); err != nil {
			return err
		}
		page, err := unix.Mmap(fd, at, int(l.page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return os.NewSyscallError("mmap", err)
		}
		copy(page, what.encode())
		_ = unix.Munmap(page) // It does not fail on what is ours.
	}
	return nil
}

// mapKept is Map for a kept segment's file.
func mapKept(fd int, size int64, writable bool) (*Mapping, error) {
	var system unix.Statfs_t
	if err := unix.Fstatfs(fd, &system); err != nil {
		return nil, os.NewSyscallError("fstatfs", err)
	}
	l, err := layoutIn(&system, size)
	if err == nil {
		_, err = l.read(fd, size)
	}
	if err != nil {
		return nil, fmt.Errorf("the file is neither sealed against shrinking nor a kept segment: %w", err)
	}
	return mapRange(fd, l.start, l.length, size, l.page, writable)
}
