package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
)

// Op is a kind of call.
type Op string

// The kinds of call.
const (
	Put     Op = "put"
	Replace Op = "replacing put"
	Pin     Op = "pinned put"
	Get     Op = "get"
	Stat    Op = "stat"
	Exists  Op = "exists"
	Remove  Op = "remove"
	// Steady says that the holder named by Key had one and the same mount from Call to Return.
	Steady Op = "steady"
)

// Outcome is how a call ended.
type Outcome string

// The outcomes that say something about a key. The others are in harmless.
const (
	Succeeded Outcome = "ok"
	Absent    Outcome = "absent"
	Leased    Outcome = "leased"
	// Unfinished is a put whose process ended first.
	Unfinished Outcome = "unfinished"
	WrongBytes Outcome = "wrong bytes"
	// Touched is a buffer that was written after its call had returned.
	Touched    Outcome = "buffer touched after the call"
	Unexpected Outcome = "unexpected error"
)

// errNotSeen is false from Exists, which may also mean a holder out of reach.
var errNotSeen = errors.New("not seen")

var harmless = map[error]Outcome{
	errNotSeen:               "not seen",
	client.ErrUnreachable:    "unreachable",
	client.ErrReadExpired:    "read expired",
	client.ErrTransfer:       "transfer failed",
	client.ErrUnavailable:    "no master",
	client.ErrNotReady:       "being uploaded",
	client.ErrExists:         "taken",
	client.ErrNoSpace:        "no space",
	context.DeadlineExceeded: "cancelled",
}

// Record is one call's dealings with one key.
type Record struct {
	Op           Op
	Key          string
	Call, Return sys.Time
	Outcome      Outcome
	// Value is the id that was put or read.
	Value uint64 `json:",omitempty"`
	// Holders lists those of each replica, for a stat.
	Holders [][]string `json:",omitempty"`
	Detail  string     `json:",omitempty"`
	// Caller names the client, where all share one journal.
	Caller string `json:",omitempty"`
}

func (r Record) String() string {
	return fmt.Sprintf("%s to %s %s %s: %s %x %v %s", seconds(r.Call), seconds(r.Return), r.Op, r.Key, r.Outcome, r.Value, r.Holders, r.Detail)
}

func seconds(t sys.Time) string { return fmt.Sprintf("%.6f", t.Sub(0).Seconds()) }

// IsPut reports whether the call offered a value.
func (r *Record) IsPut() bool { return r.Op == Put || r.Op == Replace || r.Op == Pin }

func (r *Record) conclude(returned sys.Time, err error) {
	r.Return = returned
	for known, outcome := range harmless {
		if errors.Is(err, known) {
			r.Outcome = outcome
			return
		}
	}
	switch {
	case err == nil:
		r.Outcome = Succeeded
	case errors.Is(err, client.ErrNotFound) && !r.IsPut():
		r.Outcome = Absent
	case errors.Is(err, client.ErrLeased) && r.Op == Remove:
		r.Outcome = Leased
	case errors.Is(err, client.ErrChecksum) || errors.Is(err, errWrongBytes):
		r.Outcome, r.Detail = WrongBytes, err.Error()
	default:
		r.Outcome, r.Detail = Unexpected, err.Error()
	}
}

// CheckOutcomes lists the calls that were wrong in themselves.
func CheckOutcomes(history []Record) (problems []string) {
	for _, r := range history {
		if r.Outcome == WrongBytes || r.Outcome == Touched || r.Outcome == Unexpected {
			problems = append(problems, r.String())
		}
	}
	return problems
}
