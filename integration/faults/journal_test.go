package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/clock"
)

type op string

const (
	opPut    op = "put"
	opPin    op = "pinned put"
	opGet    op = "get"
	opStat   op = "stat"
	opExists op = "exists"
	opRemove op = "remove"
	// opSteady says that the holder named by Key had one and the same mount from Call to Return.
	opSteady op = "steady"
)

type outcome string

// The outcomes that say something about a key. The others are in harmless.
const (
	succeeded outcome = "ok"
	absent    outcome = "absent"
	leased    outcome = "leased"
	// unfinished is a put whose process ended first.
	unfinished outcome = "unfinished"
	wrongBytes outcome = "wrong bytes"
	unexpected outcome = "unexpected error"
)

// errNotSeen is false from Exists, which may also mean a holder out of reach.
var errNotSeen = errors.New("not seen")

var harmless = map[error]outcome{
	errNotSeen:               "not seen",
	client.ErrUnreachable:    "unreachable",
	client.ErrReadExpired:    "read expired",
	client.ErrTransfer:       "transfer failed",
	client.ErrUnavailable:    "no master",
	client.ErrNoSpace:        "no space",
	context.DeadlineExceeded: "cancelled",
}

// record is one call's dealings with one key.
type record struct {
	Op           op
	Key          string
	Call, Return clock.Time
	Outcome      outcome
	// Value is the id that was put or read.
	Value uint64 `json:",omitempty"`
	// Holders lists those of each replica, for a stat.
	Holders [][]string `json:",omitempty"`
	Detail  string     `json:",omitempty"`
}

func (r record) String() string {
	return fmt.Sprintf("%s to %s %s %s: %s %x %v %s", seconds(r.Call), seconds(r.Return), r.Op, r.Key, r.Outcome, r.Value, r.Holders, r.Detail)
}

func seconds(t clock.Time) string { return fmt.Sprintf("%.6f", t.Sub(0).Seconds()) }

func (r *record) isPut() bool { return r.Op == opPut || r.Op == opPin }

func (r *record) conclude(returned clock.Time, err error) {
	r.Return = returned
	for known, outcome := range harmless {
		if errors.Is(err, known) {
			r.Outcome = outcome
			return
		}
	}
	switch {
	case err == nil:
		r.Outcome = succeeded
	case errors.Is(err, client.ErrNotFound) && !r.isPut():
		r.Outcome = absent
	case errors.Is(err, client.ErrLeased) && r.Op == opRemove:
		r.Outcome = leased
	case errors.Is(err, client.ErrChecksum) || errors.Is(err, errWrongBytes):
		r.Outcome, r.Detail = wrongBytes, err.Error()
	default:
		r.Outcome, r.Detail = unexpected, err.Error()
	}
}

// journal is a process's records. It has no buffer, so that they outlive kill -9.
type journal struct {
	file      *os.File
	mu        sync.Mutex
	succeeded map[op]int
}

func (j *journal) write(records ...record) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, r := range records {
		check(encoder.Encode(r))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := j.file.Write(lines.Bytes())
	check(err)
	for _, r := range records {
		if r.Outcome == succeeded {
			j.succeeded[r.Op]++
		}
	}
}

func (j *journal) successes() map[op]int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.succeeded)
}

// readJournals returns one record for each call. A put is written down before it
// starts too, and that record stands if no other follows.
func readJournals(t *testing.T, dir string) (history []record) {
	files, err := os.ReadDir(dir)
	must(t, err)
	begun := map[uint64]record{}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		must(t, err)
		// A kill may cut the last line short.
		for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
			var r record
			must(t, json.Unmarshal(line, &r))
			if r.Outcome == unfinished {
				begun[r.Value] = r
				continue
			}
			if r.isPut() {
				delete(begun, r.Value)
			}
			history = append(history, r)
		}
	}
	return slices.AppendSeq(history, maps.Values(begun))
}

// checkOutcomes lists the calls that were wrong in themselves.
func checkOutcomes(history []record) (problems []string) {
	for _, r := range history {
		if r.Outcome == wrongBytes || r.Outcome == unexpected {
			problems = append(problems, r.String())
		}
	}
	return problems
}
