package client

import (
	"fmt"
	"testing"
)

// BenchmarkChecksum walks through more memory than the caches hold, as puts do.
func BenchmarkChecksum(b *testing.B) {
	memory := make([]byte, 512<<20)
	for i := range memory {
		memory[i] = byte(i)
	}
	for _, size := range []int{4 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.SetBytes(int64(size))
			for at := 0; b.Loop(); at = (at + size) % len(memory) {
				_, _ = checksum([][]byte{memory[at:][:size]}, uint64(size))
			}
		})
	}
}
