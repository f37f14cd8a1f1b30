package service

import (
	"bytes"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/tally"
)

// Requests counts what this member has answered as the leader. Unlike a client's
// report, it has each try of a call.
type Requests struct {
	PutStart, PutEnd, Locate, Exist Keyed
	Remove, RemoveAll, Mount, Ping  Tried
	// Of the keys of existence checks: those present, and those before their check's first absent one.
	Present, Leading, Absent uint64
	// From a request's arrival to its answer.
	LookupTimes, ChangeTimes tally.Durations
}

// Tried counts requests, or keys.
type Tried struct{ All, Failed uint64 }

func (t *Tried) add(all, failed int) { t.All, t.Failed = t.All+uint64(all), t.Failed+uint64(failed) }

func (t *Tried) note(failed bool) {
	if t.All++; failed {
		t.Failed++
	}
}

// Keyed counts requests of one key apart from batches. A batch fails if all its keys do.
type Keyed struct {
	Single, Batches, Items Tried
	Partial                uint64
}

func (k *Keyed) note(keys, failed int) {
	switch {
	case keys == 1:
		k.Single.add(1, failed)
	case keys > 1:
		k.Batches.note(failed == keys)
		k.Items.add(keys, failed)
		if 0 < failed && failed < keys {
			k.Partial++
		}
	}
}

// ledger has a lock of its own, so that counting does not lengthen the hold on the state's.
type ledger struct {
	mu sync.Mutex
	Requests
	// used is when a client last asked for something that it will report.
	used time.Time
}

func count(statuses []byte, status pb.Status) int { return bytes.Count(statuses, []byte{byte(status)}) }

// noteLane counts a request that was answered, or refused as invalid.
func (l *ledger) noteLane(request *pb.Request, reply *pb.Reply, arrived time.Time, err error) {
	if err != nil && refusal(err) != pb.Refusal_REFUSAL_INVALID || request.Lookup == nil && request.Change == nil {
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
	l.used = arrived
}

func (r *Requests) noteInvalid(request *pb.Request) {
	asked, committed := request.Lookup.GetKeys().Len(), request.Change.GetCommit().GetKeys().Len()
	if request.Lookup.GetPurpose() == pb.Lookup_PURPOSE_EXISTS {
		r.Exist.note(asked, asked)
	} else {
		r.Locate.note(asked, asked)
	}
	r.PutStart.note(committed, 0)
	r.PutEnd.note(committed, committed)
	if request.Change.GetPurge() != nil {
		r.RemoveAll.note(true)
	}
}

func (r *Requests) noteLookup(purpose pb.Lookup_Purpose, statuses []byte) {
	keys, found := len(statuses), count(statuses, pb.Status_STATUS_OK)
	switch purpose {
	case pb.Lookup_PURPOSE_READ, pb.Lookup_PURPOSE_DESCRIBE:
		r.Locate.note(keys, keys-found)
	case pb.Lookup_PURPOSE_EXISTS:
		leading := 0
		for leading < keys && statuses[leading] == byte(pb.Status_STATUS_OK) {
			leading++
		}
		r.Exist.note(keys, 0)
		r.Present, r.Leading, r.Absent = r.Present+uint64(found), r.Leading+uint64(leading), r.Absent+uint64(keys-found)
	}
}

// noteChange leaves out the keys that will be sent again. A steady put has no request
// for its space, so a put's start is counted at its commit, or where it ends without one.
func (r *Requests) noteChange(change *pb.Change, outcome *pb.Outcome) {
	if statuses := outcome.Committed; len(statuses) > 0 {
		keys := len(statuses) - count(statuses, pb.Status_STATUS_AGAIN)
		r.PutStart.note(keys, 0)
		r.PutEnd.note(keys, keys-count(statuses, pb.Status_STATUS_OK)-count(statuses, pb.Status_STATUS_EXISTS))
	}
	if statuses := outcome.Reserved; change.Reserve.GetKeys() != nil {
		refused := count(statuses, pb.Status_STATUS_NO_SPACE)
		if change.Reserve.LastTry {
			refused += count(statuses, pb.Status_STATUS_WAIT)
		}
		r.PutStart.note(refused+count(statuses, pb.Status_STATUS_EXISTS), refused)
	}
	if statuses := outcome.Removed; len(statuses) > 0 {
		keys := len(statuses) - count(statuses, pb.Status_STATUS_AGAIN)
		r.Remove.add(keys, keys-count(statuses, pb.Status_STATUS_OK))
	}
	if change.Purge != nil && change.Purge.Cursor == nil {
		r.RemoveAll.note(false)
	}
}

// note counts a request in one of the ledger's own counters, unless it was meant for another member.
func (l *ledger) note(counter *Tried, err error) {
	if refusal(err) != pb.Refusal_REFUSAL_NOT_LEADER {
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
