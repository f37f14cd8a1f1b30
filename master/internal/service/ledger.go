package service

import (
	"bytes"
	"time"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// Requests counts what this member has answered as the leader. A call that is tried several times counts each
// time here, but once in a client's own report.
type Requests struct {
	PutStart, PutEnd, Locate, Exist, Clear Keyed
	// In PutsPresent, a key counts as failed if it was present.
	PutsPresent                                             Keyed
	Remove, RemoveAll, RemoveMatching, Mount, Unmount, Ping Tried
	Copy, Move, GetTask, Fetch, Expired                     Tried
	// These count the keys of existence checks. Leading counts those that came before their check's first
	// absent key.
	Present, Leading, Absent uint64
	// These are the times from a request's arrival to its answer.
	LookupTimes, ChangeTimes observe.Durations
}

// Tried counts requests, or keys.
type Tried struct{ All, Failed uint64 }

func (t *Tried) add(all, failed int) { t.All, t.Failed = t.All+uint64(all), t.Failed+uint64(failed) }

func (t *Tried) note(failed bool) {
	t.All++
	if failed {
		t.Failed++
	}
}

// Keyed counts requests for a single key and batches separately. A batch counts as failed if all of its keys
// fail, and as partial if some do.
type Keyed struct {
	Single, Batches, Items Tried
	Partial                uint64
}

func (k *Keyed) note(keys, failed int) {
	switch {
	case keys == 1:
		k.Single.add(1, failed)
	case keys > 1:
		k.noteBatch(keys, failed)
	}
}

func (k *Keyed) noteBatch(keys, failed int) {
	k.Batches.note(failed == keys)
	k.Items.add(keys, failed)
	if 0 < failed && failed < keys {
		k.Partial++
	}
}

// ledger counts the requests. It has a lock of its own, so that counting does not keep the state locked.
type ledger struct {
	mu sys.Mutex
	Requests
	// used is when a client last asked for something that it will report.
	used time.Time
}

func count(statuses []byte, status wire.Status) int {
	return bytes.Count(statuses, []byte{byte(status)})
}

// noteLane counts a request that was answered, or refused as invalid.
func (l *ledger) noteLane(request *wire.Request, reply *wire.Reply, arrived time.Time, err error) {
	if err != nil && refusal(err) != wire.Refusal_REFUSAL_INVALID || request.Lookup == nil && request.Change == nil {
		return
	}
	took := time.Since(arrived)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
		l.noteInvalid(request)
	case request.Lookup != nil:
		l.noteLookup(request.Lookup.Purpose, reply.Found.Statuses)
		l.LookupTimes.Note(took)
	default:
		l.noteChange(request.Change, reply.Outcome)
		l.ChangeTimes.Note(took)
	}
	if arrived.After(l.used) { // Calls end in another order than they arrive.
		l.used = arrived
	}
}

func (r *Requests) noteInvalid(request *wire.Request) {
	asked, committed := request.Lookup.GetKeys().Len(), request.Change.GetCommit().GetKeys().Len()
	if request.Lookup.GetPurpose() == wire.Lookup_PURPOSE_EXISTS {
		r.Exist.note(asked, asked)
	} else {
		r.Locate.note(asked, asked)
	}
	r.PutStart.note(committed, 0)
	r.PutEnd.note(committed, committed)
	if purge := request.Change.GetPurge(); purge != nil {
		r.notePurge(purge, true)
	}
}

func (r *Requests) notePurge(purge *wire.Purge, failed bool) {
	if purge.Pattern == "" {
		r.RemoveAll.note(failed)
	} else {
		r.RemoveMatching.note(failed)
	}
}

func (r *Requests) noteLookup(purpose wire.Lookup_Purpose, statuses []byte) {
	keys, found := len(statuses), count(statuses, wire.Status_STATUS_OK)
	switch purpose {
	case wire.Lookup_PURPOSE_READ, wire.Lookup_PURPOSE_DESCRIBE:
		r.Locate.note(keys, keys-found)
	case wire.Lookup_PURPOSE_EXISTS:
		leading := wire.Leading(statuses)
		r.Exist.note(keys, 0)
		r.Present, r.Leading, r.Absent = r.Present+uint64(found), r.Leading+uint64(leading), r.Absent+uint64(keys-found)
	}
}

// noteChange counts the keys of a change, except those that the client must send again. A put that uses
// stashed space sends no request to reserve, so the start of every put is counted at its commit, or at the
// reserve if the put ends there.
func (r *Requests) noteChange(change *wire.Change, outcome *wire.Outcome) {
	if statuses := outcome.Committed; len(statuses) > 0 {
		keys := len(statuses) - count(statuses, wire.Status_STATUS_AGAIN)
		r.PutStart.note(keys, 0)
		r.PutsPresent.note(keys, count(statuses, wire.Status_STATUS_EXISTS))
		r.PutEnd.note(keys, keys-count(statuses, wire.Status_STATUS_OK)-count(statuses, wire.Status_STATUS_EXISTS))
	}
	if statuses := outcome.Reserved; change.Reserve.GetKeys() != nil {
		refused := count(statuses, wire.Status_STATUS_NO_SPACE) + count(statuses, wire.Status_STATUS_OVER_QUOTA) + count(statuses, wire.Status_STATUS_NO_QUOTA)
		if change.Reserve.LastTry {
			refused += count(statuses, wire.Status_STATUS_WAIT)
		}
		r.PutStart.note(refused+count(statuses, wire.Status_STATUS_EXISTS), refused)
		r.PutsPresent.note(len(statuses), count(statuses, wire.Status_STATUS_EXISTS))
	}
	// An empty change that settles an abandoned one gets that one's outcome.
	if statuses := outcome.Removed; change.Remove != nil {
		keys := len(statuses) - count(statuses, wire.Status_STATUS_AGAIN)
		if failed := keys - count(statuses, wire.Status_STATUS_OK); !change.Remove.Own {
			r.Remove.add(keys, failed)
		} else if keys > 0 {
			r.Clear.noteBatch(keys, failed)
		}
	}
	if change.Purge != nil && change.Purge.Cursor == nil {
		r.notePurge(change.Purge, false)
	}
	if change.Fetch {
		r.Fetch.note(false)
	}
}

// note counts a request in one of the ledger's own counters, unless it was meant for another member.
func (l *ledger) note(counter *Tried, err error) {
	if refusal(err) != wire.Refusal_REFUSAL_NOT_LEADER {
		l.mu.Lock()
		defer l.mu.Unlock()
		counter.note(err != nil)
	}
}

func (l *ledger) copy() (_ Requests, used time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Requests, l.used
}
