package logstore

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// lazyFS can turn Pebble's syncs into nothing. A synced commit then returns once
// write(2) has, whereas Pebble's own NoSync returns while the bytes are still in
// this process, where kill -9 would lose them. The syncs of tables and folders go
// too, since commits wait behind them whenever the disk is busy.
type lazyFS struct {
	vfs.FS
	skip *atomic.Bool
}

func (l lazyFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return l.wrap(l.FS.Create(name, category))
}

func (l lazyFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return l.wrap(l.FS.ReuseForWrite(old, name, category))
}

func (l lazyFS) OpenDir(name string) (vfs.File, error) { return l.wrap(l.FS.OpenDir(name)) }

func (l lazyFS) wrap(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return lazyFile{file, l.skip}, nil
}

// catchUp syncs all that is in dir, and then dir. Syncs must no longer be skipped.
func (l lazyFS) catchUp(dir string, progress func()) error {
	names, err := l.List(dir)
	for _, name := range names {
		progress()
		if name == "LOCK" { // Closing it would drop Pebble's lock.
			continue
		}
		if failure := syncAndClose(l.Open(l.PathJoin(dir, name))); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	progress()
	return errors.Join(err, syncAndClose(l.FS.OpenDir(dir)))
}

func syncAndClose(file vfs.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type lazyFile struct {
	vfs.File
	skip *atomic.Bool
}

func (f lazyFile) Sync() error {
	if f.skip.Load() {
		return nil
	}
	return f.File.Sync()
}

func (f lazyFile) SyncData() error {
	if f.skip.Load() {
		return nil
	}
	return f.File.SyncData()
}

func (f lazyFile) SyncTo(length int64) (fullSync bool, err error) {
	if f.skip.Load() {
		return false, nil
	}
	return f.File.SyncTo(length)
}
