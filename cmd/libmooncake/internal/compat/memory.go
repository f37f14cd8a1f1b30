package compat

import (
	"sync/atomic"
	"unsafe"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

// No process has memory outside these addresses. The lower bound also matters
// to the Go runtime, which aborts on finding such a pointer on a stack.
const (
	minAddress = 4096
	maxAddress = 1 << 57
)

// Memory views the caller's memory. It cannot tell whether that is mapped.
func Memory(address, size uintptr) ([]byte, error) {
	switch {
	case size == 0:
		return nil, nil
	case address < minAddress:
		return nil, Invalid("a buffer's address is null (%#x); pass the address of allocated memory", address)
	case address >= maxAddress || size > maxAddress-address:
		return nil, Invalid("no buffer can have %d bytes at %#x; check that neither number is negative", size, address)
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), nil
}

// Buffers is the memory of a batch, laid out as mooncake_slices is.
type Buffers struct {
	Counts    []uintptr // slices per key; nil means one each
	Addresses []uintptr
	Sizes     []uintptr
}

// A cursor walks Buffers key by key. All keys' slices share one allocation.
type cursor struct {
	Buffers
	slices     [][]byte
	key        int
	start, end int // the entries of the key that next last returned
}

var spareSlices sys.Scratch[[]byte]

func (b Buffers) cursor() cursor {
	return cursor{Buffers: b, slices: spareSlices.Take(len(b.Sizes))[:len(b.Sizes)]}
}

// recycle ends the use of all slices that next has returned.
func (c *cursor) recycle() { spareSlices.Return(c.slices) }

// next returns the next key's slices and their total size.
func (c *cursor) next() (slices [][]byte, size int64, err error) {
	count := 1
	if c.Counts != nil {
		count = int(c.Counts[c.key])
	}
	c.key, c.start, c.end = c.key+1, c.end, c.end+count
	for i := c.start; i < c.end; i++ {
		if c.slices[i], err = Memory(c.Addresses[i], c.Sizes[i]); err != nil {
			return nil, 0, err
		}
		if size += int64(c.Sizes[i]); size > maxAddress {
			return nil, 0, Invalid("a key's slices total more than any memory; check their sizes")
		}
	}
	return c.slices[c.start:c.end:c.end], size, nil
}

// Mode holds the ways in which Python's forms of put and get differ from C's.
// The values are those of bridge.h.
type Mode int

const (
	// Copying requires each value to fit the free local buffer.
	Copying Mode = 1 << iota
	// Holding makes each value that is read take up local buffer until Release.
	Holding
	// SkipEmpty makes the put of an empty value succeed and store nothing.
	SkipEmpty
)

// localBuffer stands for the memory that Mooncake stages copying calls in. No
// such memory exists here, since bytes move straight to and from the caller;
// only its limits are kept, which bound what BufferHandles can pile up.
type localBuffer struct {
	size, held atomic.Int64
}

// admit checks that the value fits and, if the mode says so, holds room for it.
func (b *localBuffer) admit(size int64, mode Mode) error {
	for mode&(Copying|Holding) != 0 {
		held := b.held.Load()
		if free := b.size.Load() - held; size > free {
			return Invalid("a value of %s does not fit the %s of local buffer that is free; "+
				"raise local_buffer_size, drop BufferHandles, or use put_from and get_into",
				setting.FormatSize(size), setting.FormatSize(free))
		}
		if mode&Holding == 0 || b.held.CompareAndSwap(held, held+size) {
			break
		}
	}
	return nil
}

// Release gives back the local buffer that a value read in Holding mode took up.
func (s *Store) Release(size int64) { s.local.held.Add(-size) }
