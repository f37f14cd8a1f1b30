package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/disk/load"
)

const (
	// sector is the alignment of direct I/O, which keeps values out of the page
	// cache: the host's spare memory is better spent on segments.
	sector     = load.Sector
	fileSuffix = ".values"
)

// file has the bytes of values end to end, and nothing else. Each append is padded to a sector.
type file struct {
	*os.File
	number         uint64
	end, allocated int64
}

func roundUp(n int64) int64 { return (n + sector - 1) / sector * sector }

func fileName(number uint64) string { return fmt.Sprintf("%012d%s", number, fileSuffix) }

func (d *Disk) openFile(number uint64, flags int) (*file, error) {
	path := filepath.Join(d.dir, fileName(number))
	opened, err := os.OpenFile(path, flags|os.O_RDWR|unix.O_DIRECT, 0o600)
	if errors.Is(err, unix.EINVAL) { // The file system has no direct I/O.
		opened, err = os.OpenFile(path, flags|os.O_RDWR, 0o600)
	}
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, number: number}
	f.measure()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.files = append(d.files, f)
	return f, nil
}

// openFiles leaves alone any file whose name startFile could not have given.
func (d *Disk) openFiles() error {
	entries, err := os.ReadDir(d.dir)
	for _, entry := range entries {
		number, notNumber := strconv.ParseUint(strings.TrimSuffix(entry.Name(), fileSuffix), 10, 63)
		if notNumber == nil && number > 0 && entry.Name() == fileName(number) && err == nil {
			_, err = d.openFile(number, 0)
		}
	}
	// Names sort as their numbers do only while they have the same length.
	slices.SortFunc(d.files, func(a, b *file) int { return cmp.Compare(a.number, b.number) })
	return err
}

// startFile never continues a file of an earlier run, whose end may be torn.
func (d *Disk) startFile() (err error) {
	number := uint64(1)
	if n := len(d.files); n > 0 {
		number = d.files[n-1].number + 1
	}
	if err = d.index.removeFile(number); err == nil {
		d.current, err = d.openFile(number, os.O_CREATE|os.O_TRUNC)
	}
	return err
}

// file returns nil if there is none. Readers hold d.mu.
func (d *Disk) file(number uint64) *file {
	if i, found := slices.BinarySearchFunc(d.files, number, func(f *file, n uint64) int { return cmp.Compare(f.number, n) }); found {
		return d.files[i]
	}
	return nil
}

func (d *Disk) removeFile(f *file) error {
	d.mu.Lock()
	d.files = slices.DeleteFunc(d.files, func(other *file) bool { return other == f })
	d.mu.Unlock()
	if d.current == f {
		d.current = nil
	}
	err := os.Remove(f.Name())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, f.Close(), d.index.removeFile(f.number))
}

func (f *file) measure() {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) == nil {
		f.allocated = stat.Blocks * 512
	}
}

// punch zeroes and frees a range. Where the file system cannot, the bytes stay until the file goes.
func (f *file) punch(offset, length int64) {
	_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}
