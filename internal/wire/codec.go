// This file reads and writes the varint encoding of objects, log entries
// and snapshots, which are too many and too hot for protobuf's allocations.

package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed reports bytes that end early or hold an impossible number.
var ErrMalformed = errors.New("malformed data")

// AppendUints appends numbers.
func AppendUints(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// AppendBytes appends data behind its length.
func AppendBytes[T string | []byte](b []byte, data T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

// Flag is the number that stands for a boolean.
func Flag(on bool) uint64 {
	if on {
		return 1
	}
	return 0
}

// Reader decodes a buffer. After a failure every read gives zero, so callers
// check Err once, before they act on what they read.
type Reader struct {
	data   []byte
	at     int
	failed bool
}

// NewReader returns a reader of b.
func NewReader(b []byte) Reader { return Reader{data: b} }

// Err is ErrMalformed if any read has failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the data as malformed.
func (r *Reader) Fail() { r.at, r.failed = len(r.data), true }

// More reports whether unread bytes remain.
func (r *Reader) More() bool { return r.at < len(r.data) }

// Uint reads a number.
func (r *Reader) Uint() uint64 {
	if at := r.at; uint(at) < uint(len(r.data)) && r.data[at] < 0x80 { // Most are tags, flags and counts of one byte.
		r.at++
		return uint64(r.data[at])
	}
	n, width := binary.Uvarint(r.data[r.at:])
	if width <= 0 {
		r.Fail()
		return 0
	}
	r.at += width
	return n
}

// Skip passes over n numbers without checking them.
func (r *Reader) Skip(n int) {
	at := r.at
	for ; n > 0 && at < len(r.data); at++ {
		n -= int(^r.data[at] >> 7)
	}
	r.at = at
}

// Uint32 reads a number that must fit 32 bits.
func (r *Reader) Uint32() uint32 { return uint32(r.atMost(math.MaxUint32)) }

// Bool reads a Flag.
func (r *Reader) Bool() bool { return r.atMost(1) == 1 }

// Count reads the number of items that follow. Each takes a byte at least, so a
// forged count cannot make the caller allocate more than the input's size.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.data)-r.at) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads what AppendBytes wrote. The result shares the reader's buffer.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	r.at += n
	return r.data[r.at-n : r.at : r.at]
}

// Rest returns all that has not been read.
func (r *Reader) Rest() []byte { return r.data[r.at:] }

func (r *Reader) atMost(limit uint64) uint64 {
	n := r.Uint()
	if n > limit {
		r.Fail()
		return 0
	}
	return n
}
