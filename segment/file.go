package segment

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
)

// openFile makes s a range of an existing file, and leaves the contents as they are.
func (s *Segment) openFile(path string, offset int64) (err error) {
	// O_NONBLOCK, so that a device named by mistake does not hold the call up.
	if s.fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err != nil {
		return fmt.Errorf("mount %s: %w; give an existing file that this user may write", path, err)
	}
	if err := s.mapFile(offset); err != nil {
		_ = unix.Close(s.fd)
		return fmt.Errorf("mount %s of %s at offset %d: %w", setting.FormatSize(s.size), path, offset, err)
	}
	s.populated.Store(s.size)
	return nil
}

func (s *Segment) mapFile(offset int64) (err error) {
	var stat unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(s.fd, &stat), unix.Fstatfs(s.fd, &system)); err != nil {
		return os.NewSyscallError("stat", err)
	}
	page := int64(os.Getpagesize())
	if system.Type == unix.HUGETLBFS_MAGIC {
		page = system.Bsize
	}
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return errors.New("it is not a regular file; give one, for example in /dev/shm")
	case offset < 0 || offset%page != 0:
		return fmt.Errorf("the offset must be 0 or more, and a multiple of the page size, %d", page)
	case offset > stat.Size || s.size > stat.Size-offset:
		return fmt.Errorf("the file has only %d bytes; enlarge it or mount less", stat.Size)
	}
	// Two segments over the same bytes would serve each other's values.
	err = unix.FcntlFlock(uintptr(s.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: s.size})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return errors.New("a part of that range is mounted already, or locked; unmount it or choose another range")
	}
	if err != nil {
		return fmt.Errorf("lock the range: %w; use a file system that has locks", err)
	}
	// A write into a hole that the file system cannot fill would kill the process.
	if err := allocate(s.fd, offset, s.size); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("reserve the range: %w; make room in its file system", err)
	}
	s.mapping, err = mapRange(s.fd, offset, (s.size+page-1)/page*page, s.size, page, true)
	return err
}

func allocate(fd int, offset, length int64) (err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(fd, 0, offset, length)
	}
	return err
}

// unlockFile does what closing fd would, were it not for forked children.
func unlockFile(fd int) {
	_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}
