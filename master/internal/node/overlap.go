// This file lets a leader send an entry to its followers while it is still writing it to its own disk. Raft alone
// would do one after the other, and each put would wait for two syncs.
//
// Raft counts the leader among those who have an entry as soon as StoreLogs returns. Three rules keep that harmless:
//
//   - Only a leader that needs another voter to commit writes in the background; see mayOverlap. It never does so
//     with a change of members, which may leave it the only voter.
//   - Raft hears that a follower has the entry only once the write has ended; see transport.AppendEntries.
//   - The member takes no new term until then, and so tells no other leader that it has the entry; see votes.SetUint64.
//
// Invariant: no entry is committed unless it is on the disks of a majority. See
// TestAnEntryIsSentDuringTheLeadersWriteAndCommittedAfterIt and TestAMemberTakesNoNewTermDuringItsWrite.

package node

import (
	"context"
	"math"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// overlappedLog has at most one write in the background. All else that could tell waits for it.
type overlappedLog struct {
	watchedLog
	// mayOverlap is called on Raft's main loop, as StoreLogs is.
	mayOverlap func() bool
	latest     atomic.Pointer[backgroundWrite]
}

type backgroundWrite struct {
	first uint64
	ended chan struct{}
	err   error // set before ended is closed
}

// mayOverlap reports whether this member leads, and cannot commit by itself. Raft changes
// the voters only after it has stored an entry that says so, and that waits for the write.
func (n *Node) mayOverlap() bool {
	r := n.running.Load()
	return r != nil && r.State() == raft.Leader && slices.ContainsFunc(r.GetConfiguration().Configuration().Servers,
		func(s raft.Server) bool { return s.Suffrage == raft.Voter && string(s.ID) != n.Member() })
}

// await returns once no entry up to index is being written in the background. It fails if the write of one has.
func (l *overlappedLog) await(ctx context.Context, index uint64) error {
	w := l.latest.Load()
	if w == nil || index < w.first {
		return nil
	}
	select {
	case <-w.ended:
		return w.err
	case <-ctx.Done():
		return raft.ErrTransportShutdown
	}
}

func (l *overlappedLog) awaitAll() error { return l.await(context.Background(), math.MaxUint64) }

func (l *overlappedLog) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

func (l *overlappedLog) StoreLogs(logs []*raft.Log) error {
	if err := l.awaitAll(); err != nil {
		return err
	}
	if slices.ContainsFunc(logs, func(log *raft.Log) bool { return log.Type != raft.LogCommand }) || !l.mayOverlap() {
		return l.watchedLog.StoreLogs(logs)
	}
	w := &backgroundWrite{first: logs[0].Index, ended: make(chan struct{})}
	l.latest.Store(w)
	go func() {
		defer close(w.ended)
		w.err = l.watchedLog.StoreLogs(logs)
	}()
	return nil
}

// GetLog is not asked for the newest entries as a rule, since Raft's cache has those.
func (l *overlappedLog) GetLog(index uint64, log *raft.Log) error {
	if err := l.await(context.Background(), index); err != nil {
		return err
	}
	return l.watchedLog.GetLog(index, log)
}

func (l *overlappedLog) LastIndex() (uint64, error) {
	if err := l.awaitAll(); err != nil {
		return 0, err
	}
	return l.watchedLog.LastIndex()
}

func (l *overlappedLog) DeleteRange(first, last uint64) error {
	if err := l.await(context.Background(), last); err != nil {
		return err
	}
	return l.watchedLog.DeleteRange(first, last)
}
