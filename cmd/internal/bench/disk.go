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
	// The disk's own rate is that of direct reads of this size, one at a time or several, whichever is faster.
	sequentialRead    = 4 * mib
	sequentialReaders = 4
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
	Put     Rate   `json:"put"`
	// Get counts only calls whose values were all on disk alone.
	Get        Rate    `json:"get"`
	Sequential float64 `json:"sequential_gb_per_s"`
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
		for _, readers := range []int{1, sequentialReaders} {
			rate, err := readSequentially(dir, readers)
			if report.Sequential = max(report.Sequential, rate); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *DiskReport) measure(ctx context.Context, c *cluster, mem *memory, progress func(int, int, string)) error {
	progress(1, 3, "puts")
	// The passes have the same bytes under other keys, so that the source can check each later.
	var passes []*pass
	for total := int64(0); total < diskPasses*r.Memory; total += passes[0].bytes() {
		passes = append(passes, newPass(c, mem, r.Shape))
	}
	var puts, gets timing
	for _, p := range passes {
		if err := p.put(ctx, &puts, noLimit); err != nil {
			return err
		}
	}
	progress(2, 3, "gets")
	time.Sleep(settleTime) // The last values are still being written.
	for _, p := range passes {
		into := &gets
		if slices.ContainsFunc(c.reader.Stat(ctx, p.keys...), func(info client.Info) bool { return info.Replicas != nil }) {
			into = &timing{}
		}
		clear(mem.target)
		if err := p.get(ctx, into); err != nil {
			return fmt.Errorf("%w; the disk may have been too slow or too full, and bypassed", err)
		}
	}
	if gets.calls == 0 {
		return errors.New("every pass had values in memory; give a larger --memory")
	}
	r.Put, r.Get = puts.rate(r.Shape), gets.rate(r.Shape)
	return nil
}

// readSequentially reads the holder's own files past the page cache, and returns GB/s.
func readSequentially(dir string, readers int) (float64, error) {
	buffers, err := unix.Mmap(-1, 0, readers*sequentialRead, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(buffers) }()
	free := make(chan []byte, readers)
	for buffer := range slices.Chunk(buffers, sequentialRead) {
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
		size := folderSize(path) / sequentialRead * sequentialRead
		_, err = t.measure(readers, int(size/sequentialRead), noLimit, func(i int) error {
			buffer := <-free
			defer func() { free <- buffer }()
			_, err := f.ReadAt(buffer, int64(i)*sequentialRead)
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
		"put                    %5.2f GB/s\nget from disk          %5.2f GB/s\nthe disk, sequentially %5.2f GB/s\n",
		r.Version, diskPasses, setting.FormatSize(r.Memory), r.Shape, r.Put.GBPerSecond, r.Get.GBPerSecond, r.Sequential)
	return err
}
