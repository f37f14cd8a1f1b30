// Package gpu tells device memory from host memory, and copies between the two.
//
// Device memory is a []byte like any other, with one rule: the CPU must never
// touch it. Only this package and a NIC may.
//
// Nothing here starts a driver or creates a context until device memory shows up.
package gpu

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// system is the process's drivers, with the devices that are in use.
type system struct {
	drivers []driver.Driver
	inUse   chan struct{} // closed once first is set
	first   *Device

	mu      sync.Mutex
	devices map[deviceID]*Device
}

type deviceID struct{ driver, ordinal int }

var current atomic.Pointer[system]

func init() { Use(vendors...) }

// Use replaces the drivers, for tests. Memory and pins of the old ones must be gone.
func Use(drivers ...driver.Driver) (restore func()) {
	old := current.Swap(&system{drivers: drivers, inUse: make(chan struct{}), devices: map[deviceID]*Device{}})
	return func() { current.Store(old) }
}

// Possible reports, cheaply, whether the process could have device memory at all.
func Possible() bool { return slices.ContainsFunc(current.Load().drivers, driver.Driver.Active) }

// Open returns a device of the first driver that has it, and starts that driver if need be.
func Open(ordinal int) (*Device, error) {
	s := current.Load()
	var failures error
	for i := range s.drivers {
		d, err := s.open(deviceID{i, ordinal})
		if err == nil {
			return d, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, cmp.Or(failures, errors.New("this build has no GPU support; build it with cgo"))
}

func (s *system) open(id deviceID) (*Device, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices[id] == nil {
		opened, err := s.drivers[id.driver].Open(id.ordinal)
		if err != nil {
			return nil, err
		}
		s.devices[id] = newDevice(opened)
		s.devices[id].Ordinal = id.ordinal
	}
	if s.first == nil {
		s.first = s.devices[id]
		close(s.inUse)
	}
	return s.devices[id], nil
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

// Locate asks the drivers what b is. For device memory it returns the whole
// allocation that b starts in, so that the answer serves b's neighbours too.
func Locate(b []byte) (Memory, error) {
	s := current.Load()
	for i, d := range s.drivers {
		if len(b) == 0 || !d.Active() {
			continue
		}
		if a, ok := d.Locate(Address(b)); ok {
			device, err := s.open(deviceID{i, a.Device})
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
