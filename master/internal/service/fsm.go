package service

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// entryOverhead is what an entry counts for beside its bytes, so that many
	// small ones, which are slow to replay, also lead to a snapshot.
	entryOverhead = 256
	// quickReplay is a size of log that replays in a few seconds.
	quickReplay     = 256 << 20
	compactInterval = 250 * time.Millisecond
)

// fsm implements raft.FSM.
type fsm struct{ *Service }

// Apply returns nil, or the error that kept the entry from taking effect.
func (f fsm) Apply(entry *raft.Log) any {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.broken != nil {
		return f.broken
	}
	f.logBytes += int64(len(entry.Data)) + entryOverhead
	err := f.state.Apply(entry.Data, entry.Term, clock.Now())
	if err == nil {
		return nil
	}
	if !errors.Is(err, state.ErrVoid) {
		f.fail(err)
	}
	return err
}

// fail stops the member: going on would serve a state that the others do not have.
func (f fsm) fail(err error) {
	f.broken = err
	f.endReign()
	f.config.Node.Fail(fmt.Errorf("cannot follow the log in %s: %w", f.config.Node.Dir, err))
}

func (f fsm) Restore(from io.ReadCloser) error {
	counted := &countingReader{Reader: from}
	restored, err := state.Restore(f.config.State, counted)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.fail(err)
		return err
	}
	f.endReign()
	f.state, f.snapshotBytes, f.logBytes = restored, counted.bytes, 0
	return nil
}

func (f fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.broken != nil {
		return nil, f.broken
	}
	return snapshot{f.Service, f.state.Snapshot(), f.logBytes}, nil
}

type snapshot struct {
	*Service
	steps *state.Snapshot
	// covers is the size of the log that the snapshot replaces.
	covers int64
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	var size int64
	for data, more := []byte(nil), true; more; size += int64(len(data)) {
		s.mu.Lock()
		data, more = s.steps.Next()
		s.mu.Unlock()
		if _, err := sink.Write(data); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshotBytes, s.logBytes = size, s.logBytes-s.covers
	return nil
}

func (s snapshot) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps.Release()
}

// compact bounds the log. It waits until the log is as large as the last
// snapshot, so that snapshots at most double what is written. Where replaying that
// much would slow a restart, it waits for half.
func (s *Service) compact() {
	ticker := time.NewTicker(compactInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		due := s.logBytes >= max(s.config.SnapshotAfter, min(s.snapshotBytes, max(s.snapshotBytes/2, quickReplay)))
		s.mu.Unlock()
		if due {
			// The node stops on a failure of the disk. Others pass, such as a change of members under way.
			_ = s.node.Snapshot().Error()
		}
	}
}

type countingReader struct {
	io.Reader
	bytes int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.bytes += int64(n)
	return n, err
}
