package index

import (
	"encoding/binary"
	"math/bits"

	"github.com/mooncake/mooncake/internal/offheap"
)

const (
	chunkSize = 1 << 20
	// Records are rounded up to a multiple of granule, or above smallLimit to a
	// power of two, so that a released cell fits later records.
	granule    = 8
	smallLimit = 1024
	classes    = smallLimit/granule + 33
)

// address has a chunk's number, counted from 1, in its high half and an offset in its low half. 0 is no
// address.
type address uint64

// arena stores byte strings in large chunks. Released cells are chained through
// their own first bytes and reused, so its size levels off under churn.
type arena struct {
	memory   offheap.Memory
	chunks   [][]byte
	used     uint32 // of the last chunk
	released [classes]address
}

func classOf(n uint32) (class int, cell uint32) {
	if n <= smallLimit {
		class = int((n + granule - 1) / granule)
		return class, uint32(class) * granule
	}
	power := bits.Len32(n - 1)
	return smallLimit/granule + power, 1 << power
}

func (a *arena) bytes(at address, n uint32) []byte {
	return a.chunks[at>>32-1][uint32(at):][:n:n]
}

func (a *arena) store(first, second []byte) address {
	class, cell := classOf(uint32(len(first) + len(second)))
	at := a.released[class]
	if at != 0 {
		a.released[class] = address(binary.LittleEndian.Uint64(a.bytes(at, cell)))
	} else {
		if len(a.chunks) == 0 || a.used+cell > chunkSize {
			a.chunks, a.used = append(a.chunks, offheap.Make[byte](&a.memory, int(max(chunkSize, cell)))), 0
		}
		at = address(len(a.chunks))<<32 | address(a.used)
		a.used += cell
	}
	into := a.bytes(at, cell)
	copy(into[copy(into, first):], second)
	return at
}

func (a *arena) release(at address, n uint32) {
	class, cell := classOf(n)
	binary.LittleEndian.PutUint64(a.bytes(at, cell), uint64(a.released[class]))
	a.released[class] = at
}
