// This file has the way out of an entry that cannot apply, which would stop every member again at each start.
//
// The entry cannot be skipped: it may have removed a value or reserved space, and its client may have been
// told so. The cache starts empty instead, under a new cluster id, so that every holder rejoins with new
// memory. The group's members and their folders stay.
//
// Invariant: the state is emptied only by an entry, the reset, and never by a member on its own. A member that
// could apply the bad entry would otherwise keep a state that the others have dropped, and serve it if it were
// elected. See TestAResetEmptiesEveryMember.

package service

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/master/internal/replicated"
)

// resetEntry is the whole of a reset, which holds in any term and state. Its first byte reads as
// format 0, so a release without resets stops at it rather than go on with the old state.
const resetEntry = "\x00reset"

var errAwaitsReset = errors.New("the state is unusable until the log resets it")

// cannotApply stops the member, unless the operator has named this entry.
func (f fsm) cannotApply(entry *raft.Log, err error) {
	switch {
	case entry.Index == f.config.ResetAtEntry:
		f.config.Logger.Warn("an entry cannot apply; the cache will start empty once a master with --reset_at_entry leads",
			"entry", entry.Index, "error", err)
		f.broken = errAwaitsReset
		f.stepDownLocked()
	case errors.Is(err, replicated.ErrFormat):
		f.fail(err)
	default:
		f.fail(fmt.Errorf("%w. If other masters of the group still serve, move this folder away, and the master copies their state. "+
			"Otherwise start every master with --reset_at_entry=%d, which empties the cache and keeps the group. "+
			"If the group has been reset at this entry already, this master needs that flag too, even with a new folder", err, entry.Index))
	}
}

// reset applies a reset. The caller holds f.mu.
func (f fsm) reset() {
	f.config.Logger.Warn("the cache starts empty under a new cluster id, as --reset_at_entry asked")
	f.dropState()
	// Until a snapshot covers the bad entry, a restart meets it again.
	f.broken, f.snapshotBytes, f.logBytes = nil, 0, f.config.SnapshotAfter
}

// resetIfAsked logs a reset if this member, which has just been elected, waits for one. The caller holds s.turn.
func (s *Service) resetIfAsked() {
	s.mu.Lock()
	asked := errors.Is(s.broken, errAwaitsReset)
	s.mu.Unlock()
	if asked {
		s.log.Append([]byte(resetEntry))
	}
}
