package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"
)

const (
	// These are Raft's names for a snapshot that is being written, and for its bytes.
	unfinished = ".tmp"
	stateFile  = "state.bin"
	// writeBackStep bounds what a snapshot has waiting for the disk. Left to its
	// last sync, a gigabyte would hold up the log's writes for a second.
	writeBackStep = 4 << 20
)

// snapshots stops the member on a snapshot that it cannot write, its own or the
// leader's. Raft would try again without end.
type snapshots struct {
	*raft.FileSnapshotStore
	dir  string
	node *Node
}

// removeUnfinished removes the snapshots that a crash cut short, which Raft leaves for ever.
func (s snapshots) removeUnfinished() error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), unfinished) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

func (s snapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64,
	transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if s.node.diskFailed(err); err != nil {
		return nil, err
	}
	return &snapshotSink{SnapshotSink: sink, node: s.node, path: filepath.Join(s.dir, sink.ID()+unfinished, stateFile)}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	node    *Node
	path    string
	waiting int
}

func (s *snapshotSink) Write(data []byte) (int, error) {
	n, err := s.SnapshotSink.Write(data)
	if s.waiting += n; s.waiting >= writeBackStep {
		s.waiting = 0
		s.writeBack()
	}
	s.node.diskFailed(err)
	return n, err
}

// writeBack waits for the last step and starts the next. Its failures are Close's to find.
func (s *snapshotSink) writeBack() {
	if file, err := os.Open(s.path); err == nil {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		_ = file.Close()
	}
}

func (s *snapshotSink) Close() error {
	err := s.SnapshotSink.Close()
	s.node.diskFailed(err)
	return err
}
