// Package trace replays a trace of requests as an inference engine would, in
// simulation or against a store, and reports hit ratio against pool size.
package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLine = 64 << 20
	example = `{"hash_ids": [0, 1, 2]}`
)

// A fraction or an exponent means that some tool has rounded the id.
var wellFormedID = regexp.MustCompile(`^(-?\d+|".+")$`)

// Trace is requests, each the blocks of a prompt in order. Blocks are numbered
// from 0 as they first appear.
type Trace struct {
	Requests [][]uint64
	// Blocks counts them in all requests, and Distinct without repeats.
	Blocks, Distinct int
	// Reusable is how many would hit in a pool that never evicts.
	Reusable int
}

// Read reads JSON Lines: a request a line, with the ids of its blocks in hash_ids.
func Read(from io.Reader) (*Trace, error) {
	t, numbers := &Trace{}, map[string]uint64{}
	lines := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLine)
	number := 1
	for ; lines.Scan(); number++ {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := t.add(line, numbers); err != nil {
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is longer than %d MiB; put one request on each line", number, maxLine>>20)
	case err != nil:
		return nil, err
	case t.Blocks == 0:
		return nil, fmt.Errorf("it names no blocks; each line is a request, like %s", example)
	}
	t.Distinct = len(numbers)
	return t, nil
}

func (t *Trace) add(line []byte, numbers map[string]uint64) error {
	var request struct {
		IDs *[]json.RawMessage `json:"hash_ids"`
	}
	var syntax *json.SyntaxError
	switch err := json.Unmarshal(line, &request); {
	case errors.As(err, &syntax):
		return fmt.Errorf("%.40q is not JSON (%w); write plain text with one whole request on each line, like %s", line, err, example)
	case err != nil || request.IDs == nil:
		return fmt.Errorf("%.40q has no list named hash_ids; write one request on each line, like %s", line, example)
	}
	blocks, leading, known := make([]uint64, len(*request.IDs)), true, uint64(len(numbers))
	for i, id := range *request.IDs {
		if !wellFormedID.Match(id) {
			return fmt.Errorf("%.40s in hash_ids is not the id of a block; write a whole number or a string", id)
		}
		name := strings.Trim(string(id), `"`)
		block, seen := numbers[name]
		if !seen {
			block = uint64(len(numbers))
			numbers[name] = block
		}
		if blocks[i], leading = block, leading && block < known; leading {
			t.Reusable++
		}
	}
	t.Requests, t.Blocks = append(t.Requests, blocks), t.Blocks+len(blocks)
	return nil
}
