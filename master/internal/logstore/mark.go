package logstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const markName = "last-index"

// mark is a file with an index that the log is known to reach. Pebble can take
// damage in its write-ahead log for a write cut short, and then drops all that
// follows without a word; the mark shows that.
//
// Invariant: the mark is never past the end of an undamaged log. It is raised after a
// write, and lowered and synced before a deletion. So it needs no sync per entry: after
// a power loss it is at worst too low. See TestTheMarkShowsALostTailButNotADeletedOne.
type mark struct {
	file  vfs.File
	index atomic.Uint64
}

func (m *mark) open(fs vfs.FS, dir string) (err error) {
	if m.file, err = fs.OpenReadWrite(fs.PathJoin(dir, markName), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	var index [8]byte
	if _, err := m.file.ReadAt(index[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return errors.Join(err, m.file.Close())
	}
	m.index.Store(binary.BigEndian.Uint64(index[:]))
	return nil
}

func (m *mark) set(index uint64) error {
	m.index.Store(index)
	_, err := m.file.WriteAt(key(index), 0)
	return err
}

// lowerFor precedes the deletion of entries up to last.
func (m *mark) lowerFor(last uint64) error {
	if last < m.index.Load() {
		return nil
	}
	return errors.Join(m.set(0), m.file.Sync())
}

// check fails if the log ends before the mark. It opens the log read-only, since
// opening it for writing would replace a damaged write-ahead log with what could be read of it.
func (m *mark) check(dir string, options *pebble.Options) error {
	if m.index.Load() == 0 {
		return nil
	}
	options = options.Clone()
	options.ReadOnly = true
	db, err := pebble.Open(dir, options)
	if err != nil {
		return err
	}
	last, err := edge(db, (*pebble.Iterator).Last)
	if err == nil && last < m.index.Load() {
		err = fmt.Errorf("the log is damaged: %d entries were written, and it ends after %d", m.index.Load(), last)
	}
	return errors.Join(err, db.Close())
}
