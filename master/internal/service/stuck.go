// This file frees the calls that wait for an entry which does not apply, as when this member's
// disk hangs, or those of most of its followers. Append cannot be interrupted, so without this
// they would pile up behind it for as long as their clients went on trying.

package service

import (
	"fmt"
	"time"
)

const (
	watchInterval = 100 * time.Millisecond
	// stuckAfter is the number of intervals after which the entry in flight is stuck. Those who
	// queue behind it could by then hardly be answered before their clients give up.
	stuckAfter = 20
)

var errStuck = fmt.Errorf("%w for now: its log takes no entries, since a master's disk or the network between them has stalled",
	ErrNotLeader)

// unavailable says why this member cannot answer now, or is nil. The caller holds s.mu.
func (s *Service) unavailable() error {
	switch {
	case s.state.Leader() == nil:
		return ErrNotLeader
	case s.inFlightFor >= stuckAfter:
		return errStuck
	}
	return nil
}

// watchEntry runs in a goroutine of its own, since lead itself waits for entries.
//
// A member whose entry is stuck turns calls away until the entry applies. Unless it resigns to a
// member that can do better, it stays the leader, and so keeps its value leases and tasks.
func (s *Service) watchEntry() {
	deposed := s.log.ElectedTerm() == 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.inFlight) > 0 {
		if s.inFlightFor++; deposed {
			s.stepDownLocked()
		} else if s.inFlightFor == stuckAfter {
			s.config.Logger.Warn("the log takes no entries, so calls are turned away until it does", "waited", stuckAfter*watchInterval)
		}
	}
	if err := s.unavailable(); err != nil {
		finish(s.inFlight, err)
		finish(s.queue, err)
		s.inFlight, s.queue = nil, nil
		s.wakeQuestions()
	}
}
