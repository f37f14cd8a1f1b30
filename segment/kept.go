// This file has the segments that are kept in a folder, so that a successor of their process can take them up.
//
// The master's records say which of a file's bytes are values. Those never change, so the one danger is a writer from
// before that can still reach the file. Two kinds of lock deal with it, which the kernel keeps for as long as
// an open file has a descriptor or a mapping:
//
//   - The holder locks byte 0 until nothing writes through it any more: no handler, no copy and no NIC.
//   - A peer's mapping locks the byte whose offset is its session. So a successor knows who may still write; see Mappers.
//
// Invariant: a file whose records the master has not kept is never used again. It is replaced by another, since no
// reservation holds space back for its old writers. See TestAFileThatCannotBeTakenUpIsReplaced.

package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/transport"
)

const keptPrefix = "mooncake-segment-"

// Folder is where segments are kept.
type Folder struct {
	// Path is on tmpfs or hugetlbfs.
	Path string
	// Known is asked about a file of an earlier holder. It returns the one of those ids that the master has the records of, or 0.
	Known func(...transport.RegionID) (transport.RegionID, error)
}

// kept is the part of a segment that has a file in a Folder.
type kept struct {
	layout
	path string
	// resumes is the segment that the master knows the file's values by, or 0 for a new file.
	resumes transport.RegionID
}

// Kept reports whether the segment outlives its process.
func (s *Segment) Kept() bool { return s.kept != nil }

// Resumes returns the id of the earlier segment whose bytes this one has, or 0.
func (s *Segment) Resumes() transport.RegionID {
	if s.kept == nil {
		return 0
	}
	return s.kept.resumes
}

// Discard removes a kept segment's file, so that its memory is freed with the last mapping.
func (s *Segment) Discard() {
	if s.kept != nil {
		_ = os.Remove(s.kept.path) // If it stays, the next holder of its size replaces it.
	}
}

// keepIn takes up a file in the folder, or else makes one.
func (s *Segment) keepIn(opts Options, log *slog.Logger) error {
	var system unix.Statfs_t
	err := os.MkdirAll(opts.Folder.Path, 0o700)
	if err == nil {
		err = unix.Statfs(opts.Folder.Path, &system)
	}
	s.kept = &kept{}
	if err == nil {
		s.kept.layout, err = layoutIn(&system, s.size)
	}
	if s.hugeTLB = s.kept.hugeTLB; err == nil && opts.HugePageSize != 0 && opts.HugePageSize != s.kept.page {
		log.Warn("the segment's folder decides the size of its pages, so the setting for huge pages has no effect", "folder", opts.Folder.Path)
	}
	if err == nil {
		err = s.takeUp(opts, log)
	}
	if s.Resumes() != 0 {
		log.Info("took up a segment's file with its values", "file", s.kept.path)
	} else if err == nil {
		err = s.createKept(opts.Folder.Path)
	}
	if err != nil {
		return fmt.Errorf("keep a segment of %s in %s: %w", setting.FormatSize(s.size), opts.Folder.Path, err)
	}
	return nil
}

func keptFiles(dir string) (files []fs.FileInfo, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && strings.HasPrefix(entry.Name(), keptPrefix) {
			files = append(files, info)
		}
	}
	return files, err
}

// takeUp looks for a file that no holder has, and whose values the master knows. It removes those of its size that are of
// no use. If it finds none, it removes one of another size, which this holder may have had before it was resized.
func (s *Segment) takeUp(opts Options, log *slog.Logger) error {
	files, err := keptFiles(opts.Folder.Path)
	removed := false
	for _, fitting := range []bool{true, false} {
		for _, file := range files {
			if err != nil || s.Resumes() != 0 || !fitting && removed {
				return err
			}
			if fitting != (file.Size() == s.kept.fileSize()) {
				continue
			}
			if s.kept.path = filepath.Join(opts.Folder.Path, file.Name()); s.openKept(0) != nil {
				continue // It is another holder's or another user's, or has just gone.
			}
			var flaw error
			if flaw, err = s.resume(opts.Folder.Known); flaw != nil {
				log.Warn("a segment's file is emptied, and its values are lost", "file", s.kept.path, "why", flaw)
				removed, err = true, os.Remove(s.kept.path)
			}
			if flaw != nil || err != nil {
				unlockFile(s.fd)
				_ = unix.Close(s.fd)
			}
		}
	}
	return err
}

// openKept opens s.kept.path and takes the holder's lock.
func (s *Segment) openKept(flags int) (err error) {
	if s.fd, err = unix.Open(s.kept.path, flags|unix.O_RDWR|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err = unix.FcntlFlock(uintptr(s.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}); err == nil {
		err = unix.Fstat(s.fd, &stat)
	}
	if err == nil && (stat.Nlink == 0 || int(stat.Uid) != os.Geteuid()) {
		err = unix.EAGAIN
	}
	if err != nil {
		_ = unix.Close(s.fd)
	}
	return err
}

// resume maps the locked file, unless it has a flaw.
func (s *Segment) resume(known func(...transport.RegionID) (transport.RegionID, error)) (flaw, err error) {
	want, err := newLabel(s.fd, s.size)
	if err != nil {
		return nil, err
	}
	found, flaw := s.kept.read(s.fd, s.size)
	if flaw != nil {
		return flaw, nil
	} else if found.Boot != want.Boot || found.Inode != want.Inode {
		return errors.New("it is a copy, or from before the host booted"), nil
	}
	earlier, err := known(transport.RegionID(found.Regions[0]), transport.RegionID(found.Regions[1]))
	if err != nil {
		return nil, err
	} else if earlier == 0 {
		return errors.New("the master has no record of it: it is another cluster's, or was away for longer than --offload_ttl"), nil
	}
	want.Regions = [2]uint64{uint64(s.id), uint64(earlier)}
	if err = s.labelAndMap(want); err == nil {
		s.kept.resumes = earlier
	}
	return nil, err
}

func (s *Segment) labelAndMap(l *label) (err error) {
	if err = s.kept.write(s.fd, l); err == nil {
		s.mapping, err = mapRange(s.fd, s.kept.start, s.kept.length, s.size, s.kept.page, true)
	}
	return err
}

func (s *Segment) createKept(dir string) error {
	if err := s.checkRoom(dir); err != nil {
		return err
	}
	// A holder that starts at the same moment may take the empty file for a stray one, and get its lock first.
	var err error
	for try := 0; try == 0 || errors.Is(err, unix.EAGAIN) && try < 8; try++ {
		s.kept.path = filepath.Join(dir, fmt.Sprintf("%s%016x", keptPrefix, transport.NewID()))
		err = s.openKept(unix.O_CREAT | unix.O_EXCL)
	}
	if err != nil {
		return fmt.Errorf("%w; give a folder that this user may write", err)
	}
	l, err := newLabel(s.fd, s.size)
	if err == nil {
		l.Regions[0], err = uint64(s.id), unix.Ftruncate(s.fd, s.kept.fileSize())
	}
	if err == nil {
		err = s.labelAndMap(l)
	}
	if err != nil {
		s.Discard()
		_ = unix.Close(s.fd)
		return fmt.Errorf("%w; its file system needs room for %s", err, setting.FormatSize(s.kept.fileSize()))
	}
	return nil
}

// checkRoom refuses a segment for which tmpfs would run out of pages later. Unlike that, hugetlbfs reserves them.
func (s *Segment) checkRoom(dir string) error {
	if s.hugeTLB {
		return nil
	}
	var system unix.Statfs_t
	files, err := keptFiles(dir)
	if err := errors.Join(err, unix.Statfs(dir, &system)); err != nil {
		return err
	}
	free := int64(system.Bavail) * system.Bsize
	for _, file := range files {
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(dir, file.Name()), &stat) == nil {
			free -= max(0, stat.Size-Chunk-stat.Blocks*512) // What its holder has yet to populate.
		}
	}
	if system.Blocks > 0 && free < s.size { // A tmpfs without a limit has no blocks.
		return fmt.Errorf("%w: its file system has %s left; mount that with a larger size, or remove the files of holders that will not come back",
			ErrNoMemory, setting.FormatSize(max(0, free)))
	}
	return budget.claim(s, os.DirFS("/"))
}

// Share returns a descriptor for a peer to map, which the caller closes. The session is 0 if the peer may not write.
func (s *Segment) Share(session uint64) (fd int, err error) {
	if s.kept == nil {
		return unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	// The peer needs an open file of its own, or its mapping would keep the holder's lock.
	if fd, err = unix.Open(fmt.Sprint("/proc/self/fd/", s.fd), unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil || session == 0 {
		return fd, err
	}
	if err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(session), Len: 1}); err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// Mappers returns the sessions that can write to a kept segment through a mapping, also one that an earlier holder gave them.
//
// Invariant: it misses none. See TestAFrozenWriterCannotHarmASegmentThatWasTakenUp.
func (s *Segment) Mappers() []uint64 {
	if s.kept == nil {
		return nil
	}
	return s.locksIn(1, math.MaxInt64, nil)
}

// locksIn appends the start of each lock between two offsets. The kernel names one at a time, in no order.
func (s *Segment) locksIn(from, to int64, found []uint64) []uint64 {
	if from >= to {
		return found
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	if err := unix.FcntlFlock(uintptr(s.fd), unix.F_OFD_GETLK, &lock); err != nil {
		// This call does not wait, and the same kind of lock has been set on the file. To go on could give wrong bytes.
		panic(fmt.Sprint("cannot read the locks of a segment's file: ", err))
	}
	if lock.Type == unix.F_UNLCK {
		return found
	}
	start := max(from, lock.Start)
	if found = s.locksIn(from, start, append(found, uint64(start))); lock.Len == 0 {
		return found // Some other program has locked the rest of the file.
	}
	return s.locksIn(lock.Start+lock.Len, to, found)
}
