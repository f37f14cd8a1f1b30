package engine

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
)

// registry holds the buffers that the caller has registered, each with its kind.
type registry struct {
	changing sys.Mutex
	buffers  atomic.Pointer[buffers] // replaced, never changed
}

// buffers is disjoint, and sorted by address.
type buffers []buffer

type buffer struct {
	gpu.Memory
	bytes []byte // keeps memory of Go's from being collected
}

func (r *registry) load() buffers {
	if loaded := r.buffers.Load(); loaded != nil {
		return *loaded
	}
	return nil
}

// after returns the place of the first buffer that ends after an address.
func (bs buffers) after(address uintptr) int {
	return sort.Search(len(bs), func(i int) bool { return bs[i].End > address })
}

// add records a buffer, and returns its device if it has one.
func (r *registry) add(buf []byte) (*gpu.Device, error) {
	start, end := gpu.Address(buf), gpu.Address(buf)+uintptr(len(buf))
	if start == 0 || end <= start {
		return nil, fmt.Errorf("%w: cannot register %d bytes at %#x; give the address and size of allocated memory",
			ErrInvalid, len(buf), start)
	}
	memory, err := locate(buf)
	if err == nil && memory.Device == nil && !readable(buf) {
		err = fmt.Errorf("%w: the CPU cannot read all %d bytes at %#x, and they are neither CUDA's nor ROCm's; check the "+
			"address and the size. Memory of other GPUs is not offered", ErrInvalid, len(buf), start)
	}
	if err != nil {
		return nil, err
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	known := r.load()
	i := known.after(start)
	if i < len(known) && known[i].Start < end {
		return nil, fmt.Errorf("%d bytes at %#x: %w of %d bytes at %#x; unregister that one first",
			len(buf), start, ErrOverlap, len(known[i].bytes), known[i].Start)
	}
	r.buffers.Store(new(slices.Insert(slices.Clone(known), i, buffer{gpu.Memory{Device: memory.Device, Start: start, End: end}, buf})))
	return memory.Device, nil
}

// locate asks the driver for the kind of buf, which must be of one kind throughout.
func locate(buf []byte) (gpu.Memory, error) {
	memory, err := gpu.Locate(buf)
	switch {
	case err != nil:
		return memory, fmt.Errorf("%w: %w", ErrInvalid, err)
	case !memory.Holds(buf):
		return memory, fmt.Errorf("%w: %d bytes at %#x run past the end of their GPU allocation, at %#x; check the size",
			ErrInvalid, len(buf), gpu.Address(buf), memory.End)
	}
	return memory, nil
}

// readable has the kernel read some bytes from all over buf, which fails where
// the process itself would crash. If the kernel refuses the call, buf counts as readable.
func readable(buf []byte) bool {
	const samples = 64
	var into [samples + 1]byte
	var from [len(into)]unix.RemoteIovec
	for i := range from {
		from[i] = unix.RemoteIovec{Base: gpu.Address(buf) + uintptr(len(buf)-1)/samples*uintptr(i), Len: 1}
	}
	from[samples].Base = gpu.Address(buf) + uintptr(len(buf)-1)
	local := []unix.Iovec{{Base: &into[0]}}
	local[0].SetLen(len(into))
	n, err := unix.ProcessVMReadv(unix.Getpid(), local, from[:], 0)
	return n == len(into) || err != nil && !errors.Is(err, unix.EFAULT)
}

func (r *registry) remove(base uintptr) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	known := r.load()
	i := known.after(base)
	if i == len(known) || known[i].Start != base {
		return fmt.Errorf("%#x: %w; give the address that was registered", base, ErrNotRegistered)
	}
	r.buffers.Store(new(slices.Delete(slices.Clone(known), i, i+1)))
	return nil
}

func (r *registry) clear() {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.buffers.Store(nil)
}
