package shm

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	cacheLine = 64
	// Shorter copies gain nothing over the built-in one.
	minSpecial = 32 * cacheLine
)

func misalignment(b []byte) int { return int(uintptr(unsafe.Pointer(&b[0])) % cacheLine) }

// stream copies past the processor's caches, which saves reading each line of the destination before it is
// overwritten. The slices are equally long. Other threads may not see the bytes until this one has called fence.
func stream(to, from []byte) {
	if len(to) < minSpecial || !cpu.X86.HasAVX2 {
		copy(to, from)
		return
	}
	head := (cacheLine - misalignment(to)) % cacheLine
	tail := head + (len(to)-head)/cacheLine*cacheLine
	copy(to[:head], from)
	streamLines(&to[head], &from[head], tail-head)
	copy(to[tail:], from[tail:])
}

// streamsReads is whether large reads should stream too. On a Xeon that is 40% quicker than
// the string instruction, and on an EPYC a tenth slower.
var streamsReads = isIntel()

// fetch copies from memory that is not in the caches. Like stream, it must be followed by fence.
func fetch(to, from []byte, bulk bool) {
	switch {
	case bulk && streamsReads:
		stream(to, from)
	case len(to) >= minSpecial && cpu.X86.HasERMS && misalignment(to) == misalignment(from):
		// Some processors crawl through this instruction if the two sides are not aligned alike.
		moveString(&to[0], &from[0], len(to))
	default:
		copy(to, from)
	}
}

func isIntel() bool

// streamLines copies n bytes, a positive multiple of cacheLine, to an aligned address.
//
//go:noescape
func streamLines(to, from *byte, n int)

//go:noescape
func moveString(to, from *byte, n int)

func fence()
