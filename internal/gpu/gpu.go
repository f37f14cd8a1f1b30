// Package gpu tells device memory from host memory, and copies between the two.
//
// Device memory is a []byte like any other, with one rule: the CPU must never
// touch it. Only this package and a NIC may.
//
// Nothing here starts a driver or creates a context until device memory shows up.
package gpu

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/mooncake/mooncake/internal/gpu/cuda"
	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// system is the process's driver, with the devices that are in use.
type system struct {
	driver.Driver
	inUse chan struct{} // closed once first is set
	first *Device

	mu      sync.Mutex
	devices map[int]*Device
}

var current atomic.Pointer[system]

func init() { Use(cuda.Driver{}) }

// Use replaces the driver, for tests. Memory and pins of the old one must be gone.
func Use(d driver.Driver) (restore func()) {
	old := current.Swap(&system{Driver: d, inUse: make(chan struct{}), devices: map[int]*Device{}})
	return func() { current.Store(old) }
}

// Possible reports, cheaply, whether the process could have device memory at all.
func Possible() bool { return current.Load().Active() }

// Open returns a device, and starts the driver if need be.
func Open(ordinal int) (*Device, error) {
	s := current.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices[ordinal] == nil {
		opened, err := s.Open(ordinal)
		if err != nil {
			return nil, err
		}
		s.devices[ordinal] = newDevice(opened)
		s.devices[ordinal].Ordinal = ordinal
	}
	if s.first == nil {
		s.first = s.devices[ordinal]
		close(s.inUse)
	}
	return s.devices[ordinal], nil
}

// Memory is a span of addresses of one kind.
type Memory struct {
	// Device is nil for host memory.
	Device     *Device
	Start, End uintptr
}

// Address is where a slice begins.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Holds reports whether all of b lies in m.
func (m Memory) Holds(b []byte) bool {
	return Address(b) >= m.Start && Address(b)+uintptr(len(b)) <= m.End
}

// Locate asks the driver what b is. For device memory it returns the whole
// allocation that b starts in, so that the answer serves b's neighbours too.
func Locate(b []byte) (Memory, error) {
	if s := current.Load(); len(b) > 0 && s.Active() {
		if a, ok := s.Locate(Address(b)); ok {
			device, err := Open(a.Device)
			return Memory{device, a.Start, a.End}, err
		}
	}
	return Memory{Start: Address(b), End: Address(b) + uintptr(len(b))}, nil
}

// Allocate returns device memory, for benchmarks and tests.
func (d *Device) Allocate(size int) (memory []byte, free func(), err error) {
	address, err := d.Device.Allocate(uintptr(size))
	if err != nil {
		return nil, nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), func() { d.Free(address) }, nil
}
