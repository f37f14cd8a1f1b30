package faults

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/workload"
)

// journal is a process's records. It has no buffer, so that they outlive kill -9.
type journal struct {
	file      *os.File
	mu        sync.Mutex
	succeeded map[workload.Op]int
}

func (j *journal) write(records ...workload.Record) {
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
		if r.Outcome == workload.Succeeded {
			j.succeeded[r.Op]++
		}
	}
}

func (j *journal) successes() map[workload.Op]int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.succeeded)
}

// readJournals returns one record for each call. A put is written down before it
// starts too, and that record stands if no other follows.
func readJournals(t *testing.T, dir string) (history []workload.Record) {
	files, err := os.ReadDir(dir)
	must(t, err)
	begun := map[uint64]workload.Record{}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		must(t, err)
		// A kill may cut the last line short.
		for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
			var r workload.Record
			must(t, json.Unmarshal(line, &r))
			if r.Outcome == workload.Unfinished {
				begun[r.Value] = r
				continue
			}
			if r.IsPut() {
				delete(begun, r.Value)
			}
			history = append(history, r)
		}
	}
	return slices.AppendSeq(history, maps.Values(begun))
}
