package node

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"
)

const (
	// These are Raft's names for a snapshot that is being written, and for its bytes.
	unfinished = ".tmp"
	stateFile  = "state.bin"
	// A snapshot is written to the disk, and freed, in steps of this size. A gigabyte
	// at once would hold up the log's writes for up to a second.
	step = 4 << 20
)

// snapshots stops the member on a snapshot that it cannot write, its own or the
// leader's. Raft would try again without end.
type snapshots struct {
	*raft.FileSnapshotStore
	dir     string
	node    *Node
	readers atomic.Int32
}

// removeUnfinished removes the snapshots that a crash cut short, which Raft leaves for ever.
func (s *snapshots) removeUnfinished() error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), unfinished) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

func (s *snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.readers.Add(1)
	done := sync.OnceFunc(func() { s.readers.Add(-1) })
	meta, data, err := s.FileSnapshotStore.Open(id)
	if err != nil {
		done()
		return nil, nil, err
	}
	return meta, snapshotReader{data, done}, nil
}

type snapshotReader struct {
	io.ReadCloser
	done func()
}

func (r snapshotReader) Close() error {
	defer r.done()
	return r.ReadCloser.Close()
}

// free removes the hard link that snapshotSink.Close made to an old snapshot's file. If Raft
// has removed its own name for the file and nobody reads it, free first truncates it in steps.
func (s *snapshots) free(path string) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) == nil && stat.Nlink == 1 && s.readers.Load() == 0 {
		for size := stat.Size - step; size > 0 && os.Truncate(path, size) == nil; {
			size -= step
		}
	}
	_ = os.Remove(path)
}

func (s *snapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64,
	transport raft.Transport,
) (raft.SnapshotSink, error) {
	defer s.node.watch.bulk.end(s.node.watch.bulk.begin())
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if s.node.diskFailed(err); err != nil {
		return nil, err
	}
	return &snapshotSink{SnapshotSink: sink, store: s, path: filepath.Join(s.dir, sink.ID()+unfinished, stateFile)}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	store   *snapshots
	path    string
	waiting int
}

func (s *snapshotSink) Write(data []byte) (int, error) {
	defer s.store.node.watch.bulk.end(s.store.node.watch.bulk.begin())
	n, err := s.SnapshotSink.Write(data)
	if s.waiting += n; s.waiting >= step {
		s.waiting = 0
		s.writeBack()
	}
	s.store.node.diskFailed(err)
	return n, err
}

// writeBack waits until the previous step is on disk, and starts writing the next. It ignores
// errors, since the sync in Close reports them.
func (s *snapshotSink) writeBack() {
	if file, err := os.Open(s.path); err == nil {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		_ = file.Close()
	}
}

// Close completes the snapshot, upon which Raft removes the earlier ones. A hard link to each
// keeps the file system from freeing it all at once.
func (s *snapshotSink) Close() error {
	earlier, _ := s.store.List() // If this fails, they are merely freed at once.
	for _, meta := range earlier {
		path := filepath.Join(s.store.dir, meta.ID+".old"+unfinished)
		if os.Link(filepath.Join(s.store.dir, meta.ID, stateFile), path) == nil {
			defer s.store.free(path)
		}
	}
	defer s.store.node.watch.bulk.end(s.store.node.watch.bulk.begin())
	err := s.SnapshotSink.Close()
	s.store.node.diskFailed(err)
	return err
}
