package bench

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

// memory is the caller's side of every transfer. A value is put from source
// and read back into target at the same offset. Both hold a whole pass, so
// that gets can run back to back and be checked afterwards, and so that
// neither sits in the CPU's cache.
type memory struct {
	kind string
	// The values are made and checked here, in host memory.
	source, target []byte
	// The store is given these: the same, or their twins on a GPU.
	from, into []byte
	device     *gpu.Device
	free       []func()
}

// The kinds of memory.
const (
	MemoryHost = "host"
	MemoryGPU  = "gpu"
)

func newMemory(kind string, size int64) (*memory, error) {
	m, err := newHostMemory(size)
	if err != nil || kind == MemoryHost {
		return m, err
	}
	if err := m.moveToGPU(); err != nil {
		m.close()
		return nil, fmt.Errorf("--memory=gpu: %w", err)
	}
	return m, nil
}

func (m *memory) moveToGPU() (err error) {
	if m.device, err = gpu.Open(0); err != nil {
		return err
	}
	both, free, err := m.device.Allocate(2 * len(m.source))
	if err != nil {
		return err
	}
	m.kind, m.free, m.from, m.into = MemoryGPU, append(m.free, free), both[:len(m.source)], both[len(m.source):]
	return nil
}

func newHostMemory(size int64) (*memory, error) {
	mapping, err := unix.Mmap(-1, 0, int(2*size), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("map two buffers of %s: %w; lower --working_set, --size, --batch or --threads",
			setting.FormatSize(size), err)
	}
	m := &memory{kind: MemoryHost, source: mapping[:size:size], target: mapping[size:], free: []func(){func() { _ = unix.Munmap(mapping) }}}
	m.from, m.into = m.source, m.target
	for chunk := range slices.Chunk(m.source, mib) {
		_, _ = rand.Read(chunk) // never fails
	}
	return m, nil
}

func (m *memory) close() {
	for _, free := range m.free {
		free()
	}
}

// renew gives the first n bytes of source values that they never had, so that
// what an earlier pass left in the pool or in target cannot pass for them.
// XOR with a new pad does that at the speed of a copy.
func (m *memory) renew(n int64) error {
	pad := make([]byte, 64*kib)
	_, _ = rand.Read(pad) // never fails
	for chunk := range slices.Chunk(m.source[:n], len(pad)) {
		subtle.XORBytes(chunk, chunk, pad)
	}
	return m.mirror(transport.Read, m.source, m.from[:n])
}

// mirror copies between host memory and its twin, if that is on a GPU.
func (m *memory) mirror(op transport.Op, host, twin []byte) error {
	if m.device == nil {
		return nil
	}
	return staging.CopyDevice(m.device, nil)(op, host, []transport.Range{{Local: twin}})
}

// firstDifference returns the first offset below n where target is not source, or -1.
func (m *memory) firstDifference(n int64) (int64, error) {
	if err := m.mirror(transport.Write, m.target, m.into[:n]); err != nil || bytes.Equal(m.source[:n], m.target[:n]) {
		return -1, err
	}
	var at int64
	for m.source[at] == m.target[at] {
		at++
	}
	return at, nil
}
