// Package cuda is the driver for NVIDIA GPUs. It works in each device's primary
// context, which is the one that PyTorch uses.
package cuda

// #cgo LDFLAGS: -ldl
// #cgo nobatch CFLAGS: -DMOONCAKE_WITHOUT_BATCHES
// #cgo nocallback mc_cuda_find
// #cgo nocallback mc_cuda_locate
// #include "shim.h"
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

const (
	// listItems is how many copies a stream can have with the kernel between two waits.
	listItems = 1 << 16
	// minAsleep is the number of bytes from which a thread sleeps until they are copied. Waking
	// takes about 0.1 ms, and fewer are there by then.
	minAsleep = 4 << 20
)

var (
	//go:embed gather.ptx
	gatherPTX string
	pinned    pinnedSet // for every device
)

// Driver implements driver.Driver.
type Driver struct{}

// Active implements driver.Driver.
func (Driver) Active() bool { return bool(C.mc_cuda_find(false)) }

// Locate implements driver.Driver. Active must have been true.
func (Driver) Locate(address uintptr) (driver.Allocation, bool) {
	a := C.mc_cuda_locate(C.uintptr_t(address))
	return driver.Allocation{Device: int(a.device), Start: uintptr(a.start), End: uintptr(a.start + a.size)}, a.device >= 0
}

// Open implements driver.Driver.
func (Driver) Open(ordinal int) (driver.Device, error) {
	if !C.mc_cuda_find(true) {
		return nil, errors.New("libcuda.so.1 is missing or older than CUDA 11; for an NVIDIA GPU, install its driver")
	}
	d := &device{}
	if err := check(C.mc_cuda_open(C.int(ordinal), &d.c)); err != nil {
		return nil, fmt.Errorf("open GPU %d: %w; check nvidia-smi and CUDA_VISIBLE_DEVICES", ordinal, err)
	}
	// Without the kernel, small copies are only slower.
	if wanted, _ := driver.Switch("MC_GPU_COPY_KERNEL"); wanted && d.c.reaches_pinned != 0 {
		text := []byte(gatherPTX + "\x00")
		C.mc_cuda_load(d.c.context, unsafe.Pointer(&text[0]), &d.c.gather)
	}
	return d, nil
}

func check(result C.int) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("CUDA error %d (%s)", result, C.GoString(C.mc_cuda_error(result)))
}

type device struct{ c C.struct_mc_cuda_device }

func (d *device) Name() string       { return C.GoString(&d.c.name[0]) }
func (d *device) PCIAddress() string { return strings.ToLower(C.GoString(&d.c.pci[0])) }

func (d *device) WaitForDefaultStream() error { return check(C.mc_cuda_wait(d.c.context, nil, nil)) }

func addressOf(host []byte) C.uintptr_t {
	return C.uintptr_t(uintptr(unsafe.Pointer(unsafe.SliceData(host))))
}

func (d *device) Pin(host []byte) error {
	start := addressOf(host)
	err := check(C.mc_cuda_pin(d.c.context, start, C.size_t(len(host))))
	if err == nil {
		pinned.add(span{uintptr(start), uintptr(start) + uintptr(len(host))})
	}
	return err
}

// Unpin fails only once the context has gone, which has unpinned everything.
func (d *device) Unpin(host []byte) {
	pinned.remove(uintptr(addressOf(host)))
	C.mc_cuda_unpin(d.c.context, addressOf(host))
}

func (d *device) Export(address, length uintptr) (int, uint64, error) {
	if d.c.exports_dma_buf == 0 {
		return 0, 0, errors.New("the GPU or its driver does not support dma-buf, which needs NVIDIA's open kernel modules")
	}
	var fd C.int
	if err := check(C.mc_cuda_export(d.c.context, C.uintptr_t(address), C.size_t(length), &fd)); err != nil {
		return 0, 0, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), 0, nil
}

func (d *device) Allocate(length uintptr) (uintptr, error) {
	var address C.uintptr_t
	err := check(C.mc_cuda_allocate(d.c.context, C.size_t(length), &address))
	return uintptr(address), err
}

func (d *device) Free(address uintptr) { C.mc_cuda_free(d.c.context, C.uintptr_t(address)) }

type stream struct {
	*device
	handle  unsafe.Pointer
	alarm   unsafe.Pointer // nil if the driver had none to give
	started uintptr        // bytes since the last wait
	// list is pinned memory, or empty without a kernel. The GPU may be reading list[:listed].
	list   []item
	listed int
	rest   driver.Copies
}

func (d *device) NewStream() (driver.Stream, error) {
	var handle, alarm, list unsafe.Pointer
	if err := check(C.mc_cuda_new_stream(d.c.context, &handle)); err != nil {
		return nil, err
	}
	C.mc_cuda_new_alarm(d.c.context, &alarm)
	s := &stream{device: d, handle: handle, alarm: alarm}
	if d.c.gather != nil && C.mc_cuda_allocate_pinned(d.c.context, C.size_t(listItems*unsafe.Sizeof(item{})), &list) == 0 {
		s.list = unsafe.Slice((*item)(list), listItems)
	}
	return s, nil
}

func (s *stream) Start(copies driver.Copies) (uintptr, error) {
	if s.listed > 0 && len(copies.To) > len(s.list)-s.listed {
		if err := s.Wait(); err != nil {
			return 0, err
		}
	}
	s.started += copies.Bytes()
	if n := split(copies, pinned.load(), s.list[s.listed:], &s.rest); n >= minGathered {
		first := unsafe.Pointer(&s.list[s.listed])
		s.listed, copies = s.listed+n, s.rest
		if err := check(C.mc_cuda_gather(s.c.context, s.handle, s.c.gather, first, C.size_t(n))); err != nil {
			return 0, err
		}
	}
	column := func(c []uintptr) *C.uintptr_t { return (*C.uintptr_t)(unsafe.Pointer(unsafe.SliceData(c))) }
	return copies.Bytes(), check(C.mc_cuda_start(s.c.context, s.handle, column(copies.To), column(copies.From), column(copies.Length), C.size_t(len(copies.To))))
}

func (s *stream) Wait() error {
	alarm := s.alarm
	if s.started < minAsleep {
		alarm = nil
	}
	s.listed, s.started = 0, 0
	return check(C.mc_cuda_wait(s.c.context, s.handle, alarm))
}
