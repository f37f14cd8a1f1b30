// Package segment owns the memory that a holder offers to the pool.
//
// A segment is a sealed memfd outside Go's heap, so that processes on the same
// host can map it. The holder populates the pages itself, ahead of their use,
// because a page is charged to the cgroup of whoever touches it first. A
// segment can also be a range of a user's file, which peers do not map, or be
// kept in a file of its own that outlives the process; see kept.go.
//
// It is a building block. Apart from New, Options, and a Segment's ID, Bytes and
// Close, which engine.Expose needs, it may change between releases.
package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/bits"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

const (
	// MinSize is the size of the smallest segment.
	MinSize = 1 << 20
	// Chunk is the unit in which segments are populated: one transparent huge page.
	Chunk = 2 << 20
	// maxSize is beyond any host, and keeps sums of sizes from overflowing.
	maxSize = 1 << 50
)

// ErrNoMemory reports that a segment does not fit.
var ErrNoMemory = errors.New("not enough memory")

// Options are the settings of one segment.
type Options struct {
	// HugePageSize takes the pages from the kernel's hugetlb pool of that size:
	// 2 MiB, 512 MiB or 1 GiB. Zero means ordinary memory. It does not apply to a File.
	HugePageSize int64
	// File makes the segment a range of that existing file, from Offset on, which
	// is a multiple of the file's page size. The file must not shrink meanwhile.
	File   string
	Offset int64
	// Folder, if set, keeps the segment in a file that outlives its process.
	Folder *Folder
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Segment is safe for concurrent use.
type Segment struct {
	id      transport.RegionID
	size    int64
	fd      int
	hugeTLB bool
	inFile  bool
	kept    *kept // nil without Options.Folder
	mapping *Mapping

	populated  atomic.Int64 // every page below this offset exists
	chunks     []chunk
	stop       context.CancelFunc
	populating sync.WaitGroup
	pinner     *gpu.Pinner

	owners    atomic.Int32
	released  chan struct{}
	closeOnce sys.Once
}

// New creates a segment with a new id. It returns at once, and populates the
// pages in the background; they can be used meanwhile.
func New(size int64, opts Options) (*Segment, error) {
	if size < MinSize {
		return nil, fmt.Errorf("a segment of %d bytes is too small; give it 1 MiB or more", size)
	}
	if size > maxSize {
		return nil, fmt.Errorf("a segment of %s: %w on any host; check the unit of its size", setting.FormatSize(size), ErrNoMemory)
	}
	if page := opts.HugePageSize; page != 0 && page != 2<<20 && page != 512<<20 && page != 1<<30 {
		return nil, fmt.Errorf("there are no huge pages of %s; use 2MB or 1GB, or 512MB where pages have 64KB", setting.FormatSize(page))
	}
	s := &Segment{id: transport.RegionID(transport.NewID()), size: size, inFile: opts.File != "", released: make(chan struct{})}
	log := cmp.Or(opts.Logger, slog.Default())
	if err := s.acquire(opts, log); err != nil {
		budget.release(s)
		return nil, err
	}
	s.owners.Store(1)
	s.chunks = make([]chunk, (size+Chunk-1)/Chunk)
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.populating.Go(func() { s.populateInBackground(ctx, log) })
	s.pinner = gpu.NewPinner(s.Bytes(), s.Populated, log)
	if p := sys.Simulated(); p != nil {
		p.Inspect(s)
	}
	return s, nil
}

func (s *Segment) acquire(opts Options, log *slog.Logger) error {
	if s.inFile {
		return s.openFile(opts.File, opts.Offset)
	}
	if opts.Folder != nil {
		return s.keepIn(opts, log)
	}
	// The kernel itself reserves hugetlb pages, or refuses.
	if s.hugeTLB = opts.HugePageSize != 0; !s.hugeTLB {
		if err := budget.claim(s, os.DirFS("/")); err != nil {
			return err
		}
	}
	return s.create(opts.HugePageSize)
}

func (s *Segment) create(hugePage int64) (err error) {
	flags, page := unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING, int64(os.Getpagesize())
	if s.hugeTLB {
		flags, page = flags|unix.MFD_HUGETLB|bits.TrailingZeros64(uint64(hugePage))<<unix.MFD_HUGE_SHIFT, hugePage
	}
	length := (s.size + page - 1) / page * page
	if s.fd, err = unix.MemfdCreate("mooncake-segment", flags); err == nil {
		if err = s.sealAndMap(length); err == nil {
			return nil
		}
		_ = unix.Close(s.fd)
	}
	if s.hugeTLB {
		return fmt.Errorf("a segment of %s needs %d free huge pages of %s: %w (%w); reserve them in "+
			"/sys/kernel/mm/hugepages/hugepages-%dkB/nr_hugepages, or do without huge pages",
			setting.FormatSize(s.size), length/page, setting.FormatSize(page), ErrNoMemory, err, page>>10)
	}
	return fmt.Errorf("create a segment of %s: %w; check ulimit -v, -f and -n", setting.FormatSize(s.size), err)
}

func (s *Segment) sealAndMap(length int64) (err error) {
	if err := unix.Ftruncate(s.fd, length); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(s.fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return os.NewSyscallError("seal", err)
	}
	s.mapping, err = Map(s.fd, s.size, true)
	return err
}

// ID returns the id by which peers name the segment.
func (s *Segment) ID() transport.RegionID { return s.id }

// Size returns the size that was asked for.
func (s *Segment) Size() int64 { return s.size }

// Bytes returns the memory. It is valid until the segment has no owner left.
func (s *Segment) Bytes() []byte { return s.mapping.Bytes() }

// File returns the descriptor of the memfd or the file, which stays the segment's.
func (s *Segment) File() int { return s.fd }

// FileOffset is where the segment's bytes begin in File, if sendfile can read that.
func (s *Segment) FileOffset() int64 {
	if s.kept == nil {
		return 0
	}
	return s.kept.start
}

// CanSendFile reports whether sendfile can read File.
func (s *Segment) CanSendFile() bool { return !s.hugeTLB && !s.inFile }

// CanShare reports whether peers may map File. A writer with a mapping cannot be
// cut off, which is safe only for memory that is never mounted again, or whose next
// holder can tell who has it mapped.
func (s *Segment) CanShare() bool { return !s.inFile }

// Retain adds an owner, who calls Release. It reports false if the memory is gone.
func (s *Segment) Retain() bool {
	for n := s.owners.Load(); n > 0; n = s.owners.Load() {
		if s.owners.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Release undoes Retain. The last owner frees the memory.
func (s *Segment) Release() error {
	if s.owners.Add(-1) > 0 {
		return nil
	}
	s.stop()
	s.populating.Wait()
	s.pinner.Close()
	budget.release(s)
	defer close(s.released)
	if s.inFile || s.kept != nil {
		unlockFile(s.fd)
	}
	// The contents are left alone: a peer may be in the middle of a read.
	return errors.Join(s.mapping.Close(), unix.Close(s.fd))
}

// Released is closed once the last owner has let go, and another segment can have the file.
func (s *Segment) Released() <-chan struct{} { return s.released }

// Close gives up the creator's ownership. An engine that exposes the segment
// keeps the memory until it has withdrawn it.
func (s *Segment) Close() (err error) {
	s.closeOnce.Do(func() { err = s.Release() })
	return err
}
