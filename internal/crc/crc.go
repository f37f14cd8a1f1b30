// Package crc computes the checksums of values, which are CRC-32C.
package crc

import (
	"hash/crc32"

	"github.com/mooncake/mooncake/internal/offheap"
)

// step is what hash/crc32 takes at a time in its quickest loop on x86-64.
const step = 3 * 1344

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Update returns sum with b added. The sum of nothing is 0.
//
// A value is seldom in the caches, and the library reads three parts of a step at once, which
// the processor does not foresee. So each step is loaded while the one before it is summed.
func Update(sum uint32, b []byte) uint32 {
	if len(b) > 0 {
		offheap.PrefetchAll(b[:min(step, len(b))])
	}
	for ; len(b) > step; b = b[step:] {
		offheap.PrefetchAll(b[step:min(2*step, len(b))])
		sum = crc32.Update(sum, castagnoli, b[:step])
	}
	return crc32.Update(sum, castagnoli, b)
}
