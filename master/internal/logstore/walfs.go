package logstore

import (
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// walFS can turn the syncs of Pebble's write-ahead log into nothing. A synced
// commit then returns once write(2) has, whereas Pebble's own NoSync returns
// while the bytes are still in this process, where kill -9 would lose them.
type walFS struct {
	vfs.FS
	skip *atomic.Bool
}

func (fs walFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	return fs.wrap(name, file), err
}

func (fs walFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.ReuseForWrite(old, name, category)
	return fs.wrap(name, file), err
}

func (fs walFS) wrap(name string, file vfs.File) vfs.File {
	if file == nil || !strings.HasSuffix(name, ".log") {
		return file
	}
	return walFile{file, fs.skip}
}

type walFile struct {
	vfs.File
	skip *atomic.Bool
}

func (f walFile) Sync() error { return f.SyncData() }

func (f walFile) SyncData() error {
	if f.skip.Load() {
		return nil
	}
	return f.File.SyncData()
}
