package faults

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"
)

// A value starts with the id of its put. Each later word depends on that id, on
// the key, on the value's size and on its own position.
const (
	wordSize = 8
	smallest = 3 * wordSize
)

var errWrongBytes = errors.New("the value is not that of any put")

// fill is most of the load's own work, and too slow under the race detector.
//
//go:norace
func fill(value []byte, key string, id uint64) {
	const odd = 0x9e3779b97f4a7c15
	binary.LittleEndian.PutUint64(value, id)
	word := (id*odd + uint64(crc32.ChecksumIEEE([]byte(key)))<<32 + uint64(len(value))) * odd
	word ^= word >> 32
	step := word*odd | 1
	for value = value[wordSize:]; len(value) >= wordSize; value = value[wordSize:] {
		word += step
		binary.LittleEndian.PutUint64(value, word)
	}
	copy(value, binary.LittleEndian.AppendUint64(nil, word+step))
}

// identify returns the put that a value is from. It overwrites scratch.
func identify(value []byte, key string, scratch []byte) (id uint64, err error) {
	if len(value) < smallest || len(value) > len(scratch) {
		return 0, fmt.Errorf("%w: it has %d bytes", errWrongBytes, len(value))
	}
	id, want := binary.LittleEndian.Uint64(value), scratch[:len(value)]
	if fill(want, key, id); bytes.Equal(value, want) {
		return id, nil
	}
	at := 0
	for value[at] == want[at] {
		at++
	}
	return id, fmt.Errorf("%w: its %d bytes go wrong at offset %d", errWrongBytes, len(value), at)
}

func TestAnyChangeToAValueShows(t *testing.T) {
	const size = 1003
	valueOf := func(key string, id uint64) []byte {
		value := make([]byte, size)
		fill(value, key, id)
		return value
	}
	right, scratch := valueOf("key", 7), make([]byte, size)
	if id, err := identify(right, "key", scratch); id != 7 || err != nil {
		t.Fatalf("the right value gave %d, %v", id, err)
	}
	for name, wrong := range map[string][]byte{
		"another key's":   valueOf("other", 7),
		"two puts, mixed": slices.Concat(right[:512], valueOf("key", 8)[512:]),
		"out of order":    slices.Concat(right[:8], right[512:1000], right[8:512], right[1000:]),
		"cut short":       right[:512],
		"last byte":       slices.Concat(right[:size-1], []byte{^right[size-1]}),
		"zeros":           make([]byte, size),
	} {
		if _, err := identify(wrong, "key", scratch); !errors.Is(err, errWrongBytes) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
