package node

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/master/internal/logstore"
)

// anchoredLog starts the log that follows a leader's snapshot with an empty entry
// that has the snapshot's index and term.
//
// Raft looks there when the leader repeats the first entries, as after a lost
// reply. Finding nothing, it would take the snapshot again, drop entries that it
// has acknowledged, and refuse all further ones. The anchor is never applied, nor
// sent to another member, since the entry before it is missing.
type anchoredLog struct {
	*logstore.Store
	snapshots raft.SnapshotStore
	// next follows the last write, so that the usual one needs no look at the store.
	next uint64
}

func (l *anchoredLog) StoreLogs(logs []*raft.Log) (err error) {
	if logs[0].Index != l.next {
		if logs, err = l.anchored(logs); err != nil {
			return err
		}
	}
	l.next = logs[len(logs)-1].Index + 1
	return l.Store.StoreLogs(logs)
}

func (l *anchoredLog) anchored(logs []*raft.Log) ([]*raft.Log, error) {
	last, err := l.LastIndex()
	taken, listErr := l.snapshots.List()
	if err := errors.Join(err, listErr); err != nil || len(taken) == 0 || last >= taken[0].Index {
		return logs, err
	}
	// Older entries remain if a crash came between the snapshot and their removal. They may never have been committed.
	anchor := &raft.Log{Index: taken[0].Index, Term: taken[0].Term, Type: raft.LogNoop}
	return append([]*raft.Log{anchor}, logs...), l.DeleteRange(0, last)
}
