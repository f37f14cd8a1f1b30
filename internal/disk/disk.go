// Package disk is a holder's disk tier: values in large append-only files, and an
// index in Pebble. Other clients read them by the protocol of package load.
//
// The master alone knows which values are current. A disk only promises that
// what it gives for a version is what it was given for that version of the same
// cluster. So it syncs no data: after any crash or damage a checksum fails, and
// the value is a miss.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// MinLimit is the least size that a disk may be limited to.
	MinLimit = 16 << 20
	// The oldest file goes when room is needed, so a file is a small part of the limit.
	filesPerLimit = 32
	maxFileSize   = 1 << 30
	// A disk leaves this part of its file system (5%) free, up to maxReserve.
	reserveShare = 20
	maxReserve   = 4 << 30
	// defaultShare is the default limit, in sizes of the holder's memory.
	defaultShare = 32
)

// Options configures a Disk.
type Options struct {
	// Limit bounds the bytes in the folder, the index included. With 0 it is 32 times Memory, and at most half of what is available.
	Limit, Memory int64
	Logger        *slog.Logger
}

// Disk may be read concurrently. One goroutine does everything else.
type Disk struct {
	dir   string
	lock  *os.File
	log   *slog.Logger
	limit int64
	index *index

	buffer  []byte // aligned, for appends
	current *file  // nil until the next append starts a new one

	id    atomic.Uint64 // in the cluster that it last joined, or 0
	drops atomic.Uint64

	mu    sys.RWMutex // held for reading while a file is read
	files []*file     // oldest first
}

// Record names a value on the disk.
type Record struct {
	File, Version uint64
	// Key is the master's name for the value, tenant included.
	Key []byte
}

// Open takes the first folder under root that no other process has, so that
// the ranks of an engine can share one setting. On a full file system its error is ENOSPC.
func Open(root string, options Options) (_ *Disk, err error) {
	d := &Disk{log: cmp.Or(options.Logger, slog.Default()), limit: options.Limit}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the disk tier in %s: %w", root, errors.Join(err, d.Close()))
		}
	}()
	if d.limit != 0 && d.limit < MinLimit {
		return nil, fmt.Errorf("a limit of %d bytes is too small; give %s or more", d.limit, setting.FormatSize(MinLimit))
	}
	if d.dir, d.lock, err = claimFolder(root); err != nil {
		return nil, err
	}
	if err := d.openFiles(); err != nil {
		return nil, err
	}
	if d.index, err = openIndex(d.dir, cmp.Or(d.limit, defaultShare*options.Memory), d.log); err != nil {
		if d.spare() < 0 && !errors.Is(err, unix.ENOSPC) { // Pebble may give only the text of the cause.
			err = fmt.Errorf("%w (%w)", err, unix.ENOSPC)
		}
		return nil, err
	}
	if d.buffer, err = unix.Mmap(-1, 0, 2*bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(d.buffer, unix.MADV_HUGEPAGE) // Small pages only make each write dearer.
	if d.limit == 0 {
		d.limit = max(MinLimit, min(defaultShare*options.Memory, (d.spare()+d.used())/2))
	}
	return d, nil
}

// Join returns the disk's id in a cluster. What it holds of another cluster's is
// dropped, since versions are unique only within one.
func (d *Disk) Join(cluster uint64) (id uint64, err error) {
	owner, id, err := d.index.identity()
	if err == nil && owner != cluster {
		d.id.Store(0)
		for len(d.files) > 0 && err == nil {
			err = d.DropOldest()
		}
		if err == nil {
			id, err = d.index.reset(cluster)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("the disk tier in %s: %w; check the disk, or remove the folder", d.dir, err)
	}
	d.id.Store(id)
	return id, nil
}

// ID returns what Join last returned, or 0.
func (d *Disk) ID() uint64 { return d.id.Load() }

// Drops implements load.Disk.
func (d *Disk) Drops() uint64 { return d.drops.Load() }

// Dir is the folder that the disk has taken.
func (d *Disk) Dir() string { return d.dir }

// Limit is how many bytes the disk may hold. A value may have half as many.
func (d *Disk) Limit() int64 { return d.limit }

// used asks the file system about the index, since Pebble's own count leaves out the space that it allocates ahead.
func (d *Disk) used() (bytes int64) {
	parts, _ := os.ReadDir(filepath.Join(d.dir, indexFolder)) // A disk that fails shows in the next write.
	for _, part := range parts {
		if info, err := part.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	for _, f := range d.files {
		bytes += f.allocated
	}
	return bytes
}

// spare is how much more the file system can give.
func (d *Disk) spare() int64 {
	var fs unix.Statfs_t
	if unix.Statfs(d.dir, &fs) != nil {
		return 0
	}
	return int64(fs.Bavail)*fs.Bsize - min(maxReserve, int64(fs.Blocks)*fs.Bsize/reserveShare)
}

// Crowded reports whether the oldest file must go before that many bytes are appended. It leaves room for
// the index to start another log.
func (d *Disk) Crowded(bytes int64) bool {
	return len(d.files) > 0 && (d.used()+bytes+d.limit/memTablesPerLimit+minMemTable > d.limit || d.spare() < bytes)
}

// Records returns up to n records that follow after, in the order of their files.
func (d *Disk) Records(after Record, n int) ([]Record, error) { return d.index.records(after, n) }

// Oldest is Records for the oldest file alone, and for what is left of older ones.
func (d *Disk) Oldest(after Record, n int) ([]Record, error) {
	records, err := d.Records(after, n)
	return slices.DeleteFunc(records, func(r Record) bool { return r.File > d.files[0].number }), err
}

// DropOldest removes the oldest file and its records.
func (d *Disk) DropOldest() error { return d.removeFile(d.files[0]) }

// Drop removes records, and gives their bytes back to the file system. Unknown ones are ignored.
func (d *Disk) Drop(records []Record) error {
	if len(records) == 0 {
		return nil
	}
	// The records go first: that is how a read tells a drop from damage.
	touched := map[*file][]entry{}
	for _, r := range records {
		e, err := d.index.find(r.File, r.Version)
		if f := d.file(r.File); err == nil && f != nil {
			touched[f] = append(touched[f], e)
		}
	}
	err := d.index.remove(records)
	d.drops.Add(1)
	for f, entries := range touched {
		for _, e := range entries {
			f.punch(e.offset, e.size)
		}
		f.measure()
		if next, failure := d.Records(Record{File: f.number}, 1); failure == nil && (len(next) == 0 || next[0].File != f.number) {
			err = errors.Join(err, d.removeFile(f))
		}
	}
	return err
}

// Close frees the folder. Nothing else may be using the disk.
func (d *Disk) Close() (err error) {
	if d.index != nil {
		err = d.index.close()
	}
	for _, f := range d.files {
		err = errors.Join(err, f.Close())
	}
	if d.buffer != nil {
		err = errors.Join(err, unix.Munmap(d.buffer))
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}
