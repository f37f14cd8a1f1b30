package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// diskPasses is how many times its memory the holder is given.
	diskPasses = 10
	// The disk's own rate is that of direct reads or writes of this size, one at a time or several, whichever is faster.
	sequentialPiece   = 4 * mib
	sequentialThreads = 4
	// checkPause stands for the time that an engine takes from a check to its read.
	checkPause = 10 * time.Millisecond
)

// DiskConfig describes a run of Disk.
type DiskConfig struct {
	Dir      string
	Memory   int64
	Shape    Shape
	Progress func(step, steps int, what string)
	Logger   *slog.Logger
}

// DiskReport is the outcome of Disk.
type DiskReport struct {
	Version string `json:"version"`
	Memory  int64  `json:"memory_bytes"`
	Shape   Shape  `json:"shape"`
	// Put leaves out the first pass, which finds the memory empty and so waits for no disk.
	Put Rate `json:"put"`
	// Get counts only calls whose values were all on disk alone.
	Get             Rate    `json:"get"`
	Sequential      float64 `json:"sequential_gb_per_s"`
	SequentialWrite float64 `json:"sequential_write_gb_per_s"`
	// These are the median times from a check of one call's keys to the last byte of that call. A peek is a check that loads nothing ahead.
	AfterCheckMillis float64 `json:"after_check_ms"`
	AfterPeekMillis  float64 `json:"after_peek_ms"`
}

// Disk puts ten times a holder's memory, and reads all of it back from another process.
func Disk(ctx context.Context, cfg DiskConfig) (report *DiskReport, err error) {
	if cfg.Shape.Size < 1 || cfg.Shape.Batch < 1 || cfg.Memory < 16*mib || cfg.Shape.callBytes() > cfg.Memory/2 {
		return nil, errors.New("give a --memory of 16MiB or more, of which --size times --batch is at most half")
	}
	dir, err := os.MkdirTemp(cfg.Dir, "mooncake_bench-")
	if err != nil {
		return nil, fmt.Errorf("%w; give --dir a folder on the disk to be measured", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	mem, err := newMemory(MemoryHost, cfg.Memory)
	if err != nil {
		return nil, err
	}
	defer mem.close()
	report = &DiskReport{Version: sys.Version, Memory: cfg.Memory, Shape: cfg.Shape}
	return report, withMaster(ctx, func(c *cluster) error {
		masters := []string{c.members[0].spec.Address}
		holder, err := startChild(ctx, childSpec{Masters: masters, SegmentSize: cfg.Memory, DiskPath: dir})
		if err != nil {
			return err
		}
		c.undo = append(c.undo, holder.stop)
		if c.writer, err = c.connect(ctx, client.Config{Masters: masters, Logger: cfg.Logger}, mem.from, mem.into); err != nil {
			return err
		}
		c.reader = c.writer
		if err := report.measure(ctx, c, mem, cfg.Progress); err != nil {
			return err
		}
		cfg.Progress(3, 3, "the disk's own rate")
		return report.measureDisk(dir, mem.source)
	})
}

// measureDisk gives the disk huge pages, as the holder does.
func (r *DiskReport) measureDisk(dir string, noise []byte) error {
	buffers, err := unix.Mmap(-1, 0, sequentialThreads*sequentialPiece, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(buffers) }()
	_ = unix.Madvise(buffers, unix.MADV_HUGEPAGE)
	copy(buffers, noise)
	for _, threads := range []int{1, sequentialThreads} {
		read, readErr := readSequentially(dir, threads, buffers)
		written, writeErr := writeSequentially(dir, threads, buffers[:sequentialPiece], diskPasses*r.Memory)
		if err := cmp.Or(readErr, writeErr); err != nil {
			return err
		}
		r.Sequential, r.SequentialWrite = max(r.Sequential, read), max(r.SequentialWrite, written)
	}
	return nil
}

func (r *DiskReport) measure(ctx context.Context, c *cluster, mem *memory, progress func(int, int, string)) error {
	progress(1, 3, "puts")
	// The passes have the same bytes under other keys, so that the source can check each later.
	var passes []*pass
	for total := int64(0); total < diskPasses*r.Memory; total += passes[0].bytes() {
		passes = append(passes, newPass(c, mem, r.Shape))
	}
	var puts, gets timing
	for i, p := range passes {
		if err := p.put(ctx, &puts, noLimit); err != nil {
			return err
		}
		if i == 0 {
			puts = timing{}
		}
	}
	progress(2, 3, "gets")
	time.Sleep(settleTime) // The last values are still being written.
	// Each value is read once, since a second read would bring it back to memory. So the passes take turns.
	var afterCheck, afterPeek timing
	for i, p := range passes {
		clear(mem.target)
		var err error
		switch {
		case slices.ContainsFunc(c.reader.Stat(ctx, p.keys...), func(info client.Info) bool { return info.Replicas != nil }):
			err = p.get(ctx, &timing{})
		case i%4 == 1:
			err = p.getAfter(ctx, c.reader.Exists, &afterCheck)
		case i%4 == 3:
			err = p.getAfter(ctx, c.reader.Peek, &afterPeek)
		default:
			err = p.get(ctx, &gets)
		}
		if err != nil {
			return fmt.Errorf("%w; the disk may have been too slow or too full, and bypassed", err)
		}
	}
	if min(gets.calls, afterCheck.calls, afterPeek.calls) == 0 {
		return errors.New("too many passes had values in memory; give a larger --memory")
	}
	r.Put, r.Get = puts.rate(r.Shape), gets.rate(r.Shape)
	r.AfterCheckMillis, r.AfterPeekMillis = afterCheck.percentile(50)/1e3, afterPeek.percentile(50)/1e3
	return nil
}

// getAfter is get, with each call a moment after a check of its keys.
func (p *pass) getAfter(ctx context.Context, check func(context.Context, ...string) ([]bool, error), into *timing) error {
	return p.getWith(ctx, into, func(keys []string) error {
		_, err := check(ctx, keys...)
		return cmp.Or(err, sys.Sleep(ctx, checkPause))
	})
}

// writeSequentially writes a new file past the page cache, and returns GB/s.
func writeSequentially(dir string, writers int, piece []byte, size int64) (float64, error) {
	path := filepath.Join(dir, "sequential")
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
	if err != nil {
		return 0, err
	}
	var t timing
	made, err := t.measure(writers, int(size/sequentialPiece), noLimit, func(i int) error {
		_, err := f.WriteAt(piece, int64(i)*sequentialPiece)
		return err
	})
	return float64(made) * sequentialPiece / t.wall.Seconds() / 1e9, errors.Join(err, f.Close(), os.Remove(path))
}

// readSequentially reads the holder's own files past the page cache, and returns GB/s.
func readSequentially(dir string, readers int, buffers []byte) (float64, error) {
	free := make(chan []byte, sequentialThreads)
	for buffer := range slices.Chunk(buffers, sequentialPiece) {
		free <- buffer
	}
	var t timing
	var total int64
	paths, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	for _, path := range paths {
		f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
		if err != nil {
			return 0, fmt.Errorf("%w; give --dir a file system with direct I/O", err)
		}
		size := folderSize(path) / sequentialPiece * sequentialPiece
		_, err = t.measure(readers, int(size/sequentialPiece), noLimit, func(i int) error {
			buffer := <-free
			defer func() { free <- buffer }()
			_, err := f.ReadAt(buffer, int64(i)*sequentialPiece)
			return err
		})
		if err := cmp.Or(err, f.Close()); err != nil {
			return 0, err
		}
		total += size
	}
	return float64(total) / t.wall.Seconds() / 1e9, nil
}

// WriteJSON writes the report for programs.
func (r *DiskReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *DiskReport) WriteText(w io.Writer) error {
	_, err := fmt.Fprintf(w, "mooncake_bench %s: %d times a holder's %s, in calls of %v; every byte was read back\n\n"+
		"put                    %5.2f GB/s; the disk writes %5.2f GB/s sequentially\n"+
		"get from disk          %5.2f GB/s; the disk reads  %5.2f GB/s sequentially\n"+
		"check to last byte     %5.1f ms, of which %v are a pause; %.1f ms if nothing is loaded ahead\n",
		r.Version, diskPasses, setting.FormatSize(r.Memory), r.Shape, r.Put.GBPerSecond, r.SequentialWrite, r.Get.GBPerSecond, r.Sequential,
		r.AfterCheckMillis, checkPause, r.AfterPeekMillis)
	return err
}
