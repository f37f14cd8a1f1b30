package workload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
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

// IDOf returns the id that a value's first bytes claim, or 0 if they are too few.
func IDOf(start []byte) uint64 {
	if len(start) < wordSize {
		return 0
	}
	return binary.LittleEndian.Uint64(start)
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
