package bench

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
)

// memory is the caller's side of every transfer. A value is put from source
// and read back into target at the same offset. Both hold a whole pass, so
// that gets can run back to back and be checked afterwards, and so that
// neither sits in the CPU's cache.
type memory struct {
	kind           string
	source, target []byte
	mapping        []byte
}

func newHostMemory(size int64) (*memory, error) {
	mapping, err := unix.Mmap(-1, 0, int(2*size), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("map two buffers of %s: %w; lower --working_set, --size, --batch or --threads",
			setting.FormatSize(size), err)
	}
	m := &memory{kind: "host", source: mapping[:size:size], target: mapping[size:], mapping: mapping}
	for chunk := range slices.Chunk(m.source, mib) {
		_, _ = rand.Read(chunk) // never fails
	}
	return m, nil
}

func (m *memory) close() error { return unix.Munmap(m.mapping) }

// renew gives the first n bytes of source values that they never had, so that
// what an earlier pass left in the pool or in target cannot pass for them.
// XOR with a new pad does that at the speed of a copy.
func (m *memory) renew(n int64) {
	pad := make([]byte, 64*kib)
	_, _ = rand.Read(pad) // never fails
	for chunk := range slices.Chunk(m.source[:n], len(pad)) {
		subtle.XORBytes(chunk, chunk, pad)
	}
}

// firstDifference returns the first offset below n where target is not source, or -1.
func (m *memory) firstDifference(n int64) int64 {
	if bytes.Equal(m.source[:n], m.target[:n]) {
		return -1
	}
	var at int64
	for m.source[at] == m.target[at] {
		at++
	}
	return at
}
