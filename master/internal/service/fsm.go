package service

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/replicated"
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
	if string(entry.Data) == resetEntry && (f.broken == nil || errors.Is(f.broken, errAwaitsReset)) {
		f.reset()
		return nil
	}
	if f.broken != nil {
		return f.broken
	}
	f.logBytes += int64(len(entry.Data)) + entryOverhead
	err := f.applyToState(entry)
	if err == nil {
		if p := sys.Simulated(); p != nil {
			p.Inspect(f.state)
		}
		return nil
	}
	if !errors.Is(err, replicated.ErrVoid) {
		f.cannotApply(entry, err)
	}
	return err
}

// applyToState turns a panic into an error, since it too would come again at each start.
func (f fsm) applyToState(entry *raft.Log) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("applying it caused a panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return f.state.Apply(entry.Data, entry.Term, f.config.Now())
}

// fail stops the member: going on would serve a state that the others do not have.
func (f fsm) fail(err error) {
	f.broken = err
	f.stepDownLocked()
	f.config.Fail(fmt.Errorf("cannot follow the log: %w", err))
}

// dropState puts an empty state in place of this member's. The caller holds f.mu.
func (f fsm) dropState() {
	f.stepDownLocked()
	f.state, f.persisting = state.New(f.config.State), nil
}

// Restore frees the old state before it reads the new one, so that a member needs memory for only one.
// If it fails the member stops, so it has no use for the old one either way.
func (f fsm) Restore(from io.ReadCloser) error {
	f.mu.Lock()
	used := f.state.Counters().Applied > 0
	f.dropState()
	f.mu.Unlock()
	if used {
		// The tables outside Go's heap are unmapped only after a collection, and their size does not bring one on.
		debug.FreeOSMemory()
	}
	counted := &countingReader{Reader: from}
	restored, err := state.Restore(f.config.State, counted)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.fail(err)
		return err
	}
	if errors.Is(f.broken, errAwaitsReset) {
		f.broken = nil
	}
	f.state, f.snapshotBytes, f.logBytes = restored, counted.bytes, 0
	return nil
}

func (f fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.broken != nil {
		return nil, f.broken
	}
	f.persisting = f.state.Snapshot()
	return snapshot{f.Service, f.logBytes}, nil
}

var errDropped = errors.New("the state has been replaced")

// snapshot writes Service.persisting. It keeps no pointer to that, so a slow disk does not keep a dropped state in memory.
type snapshot struct {
	*Service
	// covers is the size of the log that the snapshot replaces.
	covers int64
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	var size int64
	for data, more := []byte(nil), true; more; size += int64(len(data)) {
		s.mu.Lock()
		if s.persisting == nil {
			s.mu.Unlock()
			return errDropped
		}
		data, more = s.persisting.Next()
		s.mu.Unlock()
		if _, err := sink.Write(data); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.persisting == nil {
		return errDropped
	}
	s.snapshotBytes, s.logBytes = size, s.logBytes-s.covers
	return nil
}

func (s snapshot) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.persisting != nil {
		s.persisting.Release()
		s.persisting = nil
	}
}

// compact takes a snapshot, which lets the log be cut, once the log is as large as the last snapshot.
// Snapshots then at most double what is written. A log above quickReplay would slow a restart, so from there
// on the log need only be half as large as the last snapshot.
func (s *Service) compact() {
	s.mu.Lock()
	due := s.broken == nil && s.logBytes >= max(s.config.SnapshotAfter, min(s.snapshotBytes, max(s.snapshotBytes/2, quickReplay)))
	s.mu.Unlock()
	if due {
		s.log.Compact()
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
