package integration

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// The large value repeats with this period, which divides no power of two, so
// an offset that wraps at 2 or 4 GiB lands on other bytes.
const period = 63 * mib

// The pool is the only copy of the value that takes its full size in memory.
// The test is not parallel, and the paths take turns in one pool.
func TestValuePast4GiB(t *testing.T) {
	const size = 4*gib + period + 12345
	m := proctest.StartMaster(t)
	proctest.StartHolder(t, m.Addr, size+128*mib)
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) {
			c, key := connect(t, m, path), "large over "+string(path)
			value := repeatingBuffer(t, size, size)
			copy(value, valueOf(key, period))
			must(t, c.Put(t.Context(), key, value))

			// One get into one slice. Only the part from just below 4 GiB on has
			// memory of its own; the repeats before it overwrite each other.
			const tail = 4 * gib / period * period
			whole := repeatingBuffer(t, size, tail)
			n, err := c.GetInto(t.Context(), key, whole)
			must(t, err)
			if n != size || !bytes.Equal(whole[:period], value[:period]) || !bytes.Equal(whole[tail:], value[tail:]) {
				t.Fatalf("a get of the whole value gave %d bytes of %d, or wrong ones", n, size)
			}

			// Ranged reads check every byte. Each window lies differently to the
			// period, so what the last one left cannot pass for the next.
			window := whole[:period-mib]
			for at := 0; at < size; at += len(window) {
				part := window[:min(len(window), size-at)]
				read := client.Read{Key: key, Slices: [][]byte{part}, Offsets: []int64{int64(at)}}
				must(t, c.GetBatch(t.Context(), []client.Read{read})[0].Err)
				if !bytes.Equal(part, value[at:][:len(part)]) {
					t.Fatalf("wrong bytes among the %d at offset %d", len(part), at)
				}
			}
			must(t, c.Remove(t.Context(), key, client.RemoveOptions{Force: true}))
		})
	}
}

// repeatingBuffer returns size bytes in which the periods that begin below
// repeatBelow are all the same memory. Being off the Go heap, it costs the race
// detector nothing.
func repeatingBuffer(t *testing.T, size, repeatBelow int) []byte {
	t.Helper()
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	fd, err := unix.MemfdCreate("period", unix.MFD_CLOEXEC)
	must(t, err)
	file := os.NewFile(uintptr(fd), "period")
	defer file.Close()
	must(t, file.Truncate(period))
	buffer, err := unix.Mmap(-1, 0, size, readWrite, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(buffer)) })
	for at := 0; at < repeatBelow; at += period {
		_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&buffer[at]), uintptr(min(period, size-at)),
			readWrite, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_POPULATE)
		must(t, err)
	}
	return buffer
}
