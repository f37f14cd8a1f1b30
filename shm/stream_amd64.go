package shm

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const cacheLine = 64

// stream copies past the processor's caches, which saves reading each line of
// the destination before it is overwritten. The slices are equally long.
func stream(to, from []byte) {
	if len(to) < 16*cacheLine || !cpu.X86.HasAVX2 {
		copy(to, from)
		return
	}
	head := int(-uintptr(unsafe.Pointer(&to[0])) % cacheLine)
	tail := head + (len(to)-head)/cacheLine*cacheLine
	copy(to[:head], from)
	streamLines(&to[head], &from[head], tail-head)
	copy(to[tail:], from[tail:])
}

// streamLines copies n bytes, a positive multiple of cacheLine, to an aligned
// address. It ends with a fence, so the bytes are in place when it returns.
//
//go:noescape
func streamLines(to, from *byte, n int)
