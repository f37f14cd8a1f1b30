// Package logstore keeps the Raft log in Pebble.
package logstore

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const probeName = "probe"

// Options configures a Store.
type Options struct {
	// MustExist refuses to start a new log where one is expected.
	MustExist bool
	// Fail is told when the log can no longer be written, and Damaged when a part of it cannot be read.
	Fail, Damaged func(error)
	// Progress, if set, is called between the files that Sync and Close sync.
	Progress func()
	Logger   *slog.Logger
	// FS is for tests to inject faults; nil is the real file system.
	FS vfs.FS
}

// Store implements raft.LogStore. Writes are synced unless SkipSyncs was called.
type Store struct {
	db        *pebble.DB
	dir       string
	fs        lazyFS
	mark      mark
	probe     vfs.File
	fail      func(error)
	progress  func()
	skipSyncs atomic.Bool
	// writing lets one write at a time into Pebble. A second might wait there for a sync.Mutex that
	// is held across a slow disk, and that would stop the time of a simulation.
	writing sys.Mutex
}

// Open opens or creates the log in dir.
func Open(dir string, opts Options) (*Store, error) {
	s := &Store{fail: opts.Fail, progress: opts.Progress}
	if s.progress == nil {
		s.progress = func() {}
	}
	if p := sys.Simulated(); p != nil {
		opts.FS = p.Disk(dir).(vfs.FS)
	} else if opts.FS == nil {
		opts.FS = vfs.Default
	}
	s.dir, s.fs = dir, lazyFS{opts.FS, &s.skipSyncs}
	options := &pebble.Options{
		FS:               s.fs,
		ErrorIfNotExists: opts.MustExist,
		// Not Pebble's default or newest, since a change of it is a change of our stored format.
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		MemTableSize:       4 << 20,
		// Room for the entries that arrive while a flush waits for the disk.
		MemTableStopWritesThreshold: 16,
		CacheSize:                   1 << 20,
		Logger:                      observe.PebbleLogger{Log: opts.Logger, Name: "log store", Fail: opts.Fail},
		EventListener: &pebble.EventListener{BackgroundError: opts.Fail,
			DataCorruption: func(info pebble.DataCorruptionInfo) { opts.Damaged(info.Details) }},
	}
	// Entries are mostly hashes, and are deleted within minutes.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	if !opts.MustExist {
		if err := opts.FS.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := s.mark.open(opts.FS, dir); err != nil {
		return nil, err
	}
	err := s.mark.check(dir, options)
	if err == nil {
		s.db, err = pebble.Open(dir, options)
	}
	if err != nil {
		return nil, errors.Join(err, s.mark.file.Close())
	}
	if s.probe, err = s.fs.Create(s.fs.PathJoin(dir, probeName), vfs.WriteCategoryUnspecified); err != nil {
		return nil, errors.Join(err, s.db.Close(), s.mark.file.Close())
	}
	return s, nil
}

// Probe waits for the disk as the writing of an entry would, and changes nothing in the log. It
// ignores errors: if they last, the next entry meets them.
func (s *Store) Probe() {
	if _, err := s.probe.WriteAt([]byte{0}, 0); err == nil {
		_ = s.probe.SyncData()
	}
}

// SkipSyncs makes writes return once the kernel has them. They then outlive the
// process but not the host, until Sync or Close.
func (s *Store) SkipSyncs() { s.skipSyncs.Store(true) }

// Sync makes all past writes durable, those of an earlier process too, and ends SkipSyncs.
func (s *Store) Sync() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.skipSyncs.Store(false)
	return errors.Join(s.db.Flush(), s.fs.catchUp(s.dir, s.progress))
}

// Close syncs and closes the log.
func (s *Store) Close() error {
	return errors.Join(s.Sync(), s.db.Close(), s.mark.file.Close(), s.probe.Close())
}

// IsMonotonic tells Raft to clear the log when it installs a snapshot.
func (s *Store) IsMonotonic() bool { return true }

// FirstIndex implements raft.LogStore.
func (s *Store) FirstIndex() (uint64, error) { return edge(s.db, (*pebble.Iterator).First) }

// LastIndex implements raft.LogStore.
func (s *Store) LastIndex() (uint64, error) { return edge(s.db, (*pebble.Iterator).Last) }

func edge(db *pebble.DB, seek func(*pebble.Iterator) bool) (index uint64, err error) {
	iter, err := db.NewIter(nil)
	if err != nil {
		return 0, err
	}
	if seek(iter) {
		index = binary.BigEndian.Uint64(iter.Key())
	}
	return index, iter.Close()
}

// GetLog implements raft.LogStore.
func (s *Store) GetLog(index uint64, log *raft.Log) error {
	value, closer, err := s.db.Get(key(index))
	if errors.Is(err, pebble.ErrNotFound) {
		return raft.ErrLogNotFound
	}
	if err != nil {
		return err
	}
	r := wire.NewReader(append([]byte(nil), value...))
	*log = raft.Log{Index: index, Term: r.Uint(), Type: raft.LogType(r.Uint()), Data: r.Bytes()}
	return errors.Join(r.Err(), closer.Close())
}

// StoreLog implements raft.LogStore.
func (s *Store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore.
func (s *Store) StoreLogs(logs []*raft.Log) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	// Pebble panics if it cannot start a new write-ahead log, and is then unusable.
	defer func() {
		if cause := recover(); cause != nil {
			observe.PebbleLogger{Fail: s.fail}.Fatalf("%v", cause)
		}
	}()
	batch := s.db.NewBatch()
	for _, log := range logs {
		var scratch [3 * binary.MaxVarintLen64]byte
		header := wire.AppendUints(scratch[:0], log.Term, uint64(log.Type), uint64(len(log.Data)))
		set := batch.SetDeferred(8, len(header)+len(log.Data))
		binary.BigEndian.PutUint64(set.Key, log.Index)
		copy(set.Value[copy(set.Value, header):], log.Data)
		if err := set.Finish(); err != nil {
			return err
		}
	}
	if err := errors.Join(batch.Commit(pebble.Sync), batch.Close()); err != nil {
		return s.report(err)
	}
	return s.report(s.mark.set(logs[len(logs)-1].Index))
}

// DeleteRange implements raft.LogStore.
func (s *Store) DeleteRange(first, last uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.mark.lowerFor(last); err != nil {
		return s.report(err)
	}
	return s.report(s.db.DeleteRange(key(first), key(last+1), pebble.Sync))
}

func (s *Store) report(err error) error {
	if err != nil {
		s.fail(err)
	}
	return err
}

func key(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }
