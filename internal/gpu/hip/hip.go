// Package hip is the driver for AMD GPUs. It has not been run on one.
package hip

// #cgo LDFLAGS: -ldl
// #cgo nocallback mc_hip_find
// #cgo nocallback mc_hip_started
// #cgo nocallback mc_hip_locate
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// Driver implements driver.Driver.
type Driver struct{}

// Active implements driver.Driver.
func (Driver) Active() bool { return bool(C.mc_hip_find(false) && C.mc_hip_started()) }

// Locate implements driver.Driver. Active must have been true.
func (Driver) Locate(address uintptr) (driver.Allocation, bool) {
	a := C.mc_hip_locate(C.uintptr_t(address))
	return driver.Allocation{Device: int(a.device), Start: uintptr(a.start), End: uintptr(a.start + a.size)}, a.device >= 0
}

// Open implements driver.Driver.
func (Driver) Open(ordinal int) (driver.Device, error) {
	if !C.mc_hip_find(true) {
		return nil, errors.New("libamdhip64 is missing; for an AMD GPU, install ROCm")
	}
	d := &device{ordinal: C.int(ordinal)}
	if err := check(C.mc_hip_open(d.ordinal, &d.c)); err != nil {
		return nil, fmt.Errorf("open AMD GPU %d: %w; check rocm-smi, HIP_VISIBLE_DEVICES and the access to /dev/kfd", ordinal, err)
	}
	return d, nil
}

func check(result C.int) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("HIP error %d (%s)", result, C.GoString(C.mc_hip_error(result)))
}

type device struct {
	ordinal C.int
	c       C.struct_mc_hip_device
}

func (d *device) Name() string       { return C.GoString(&d.c.name[0]) }
func (d *device) PCIAddress() string { return strings.ToLower(C.GoString(&d.c.pci[0])) }

func (d *device) WaitForDefaultStream() error { return check(C.mc_hip_wait(d.ordinal, nil)) }

func addressOf(host []byte) C.uintptr_t {
	return C.uintptr_t(uintptr(unsafe.Pointer(unsafe.SliceData(host))))
}

func (d *device) Pin(host []byte) error {
	return check(C.mc_hip_pin(d.ordinal, addressOf(host), C.size_t(len(host))))
}

func (d *device) Unpin(host []byte) { C.mc_hip_unpin(d.ordinal, addressOf(host)) }

// Export gives the dma-buf of the whole allocation, or of a larger one that the runtime cut it from.
func (d *device) Export(address, length uintptr) (int, uint64, error) {
	var fd C.int
	var offset C.uint64_t
	if status := C.mc_hip_export(C.uintptr_t(address), C.size_t(length), &fd, &offset); status < 0 {
		return 0, 0, errors.New("this ROCm is too old to export a dma-buf")
	} else if status != 0 {
		return 0, 0, fmt.Errorf("HSA error %#x in exporting a dma-buf", status)
	}
	unix.CloseOnExec(int(fd))
	return int(fd), uint64(offset), nil
}

func (d *device) Allocate(length uintptr) (uintptr, error) {
	var address C.uintptr_t
	err := check(C.mc_hip_allocate(d.ordinal, C.size_t(length), &address))
	return uintptr(address), err
}

func (d *device) Free(address uintptr) { C.mc_hip_free(d.ordinal, C.uintptr_t(address)) }

type stream struct {
	device C.int
	handle unsafe.Pointer
}

func (d *device) NewStream() (driver.Stream, error) {
	var handle unsafe.Pointer
	if err := check(C.mc_hip_new_stream(d.ordinal, &handle)); err != nil {
		return nil, err
	}
	return &stream{d.ordinal, handle}, nil
}

func (s *stream) Start(copies driver.Copies) (uintptr, error) {
	column := func(c []uintptr) *C.uintptr_t { return (*C.uintptr_t)(unsafe.Pointer(unsafe.SliceData(c))) }
	return copies.Bytes(), check(C.mc_hip_start(s.device, s.handle, column(copies.To), column(copies.From), column(copies.Length), C.size_t(len(copies.To))))
}

func (s *stream) Wait() error { return check(C.mc_hip_wait(s.device, s.handle)) }
