// Package driver is what the store needs of a GPU vendor's driver. It uses none
// of a vendor's types.
package driver

import (
	"log/slog"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/setting/environ"
)

// Switch reads a switch of the whole process. It is on unless its variable says otherwise.
func Switch(variable string) (on, given bool) {
	text, _ := environ.Lookup(variable)
	on, err := setting.ParseBool(text)
	if err != nil && text != "" {
		slog.Warn(variable+" counts as on", "why", err)
	}
	return on || err != nil, text != ""
}

// Driver is safe for concurrent use. No method changes the calling thread's current context.
type Driver interface {
	// Active reports, cheaply, whether the process could have memory of this driver's.
	Active() bool
	// Locate returns the allocation of device memory that holds an address. It
	// initialises nothing.
	Locate(address uintptr) (Allocation, bool)
	// Open starts the driver if need be, and returns a device for good.
	Open(ordinal int) (Device, error)
}

// Allocation is memory within which one copy may range.
type Allocation struct {
	Device     int
	Start, End uintptr
}

// Device is one GPU. It is safe for concurrent use.
type Device interface {
	Name() string
	// PCIAddress is as in /sys/bus/pci/devices.
	PCIAddress() string
	NewStream() (Stream, error)
	// WaitForDefaultStream returns once the work that is on the device's default stream has ended.
	WaitForDefaultStream() error
	// Pin makes host memory quick to copy for every device. One copy must not
	// span memory of two calls, or of one call and none.
	Pin(host []byte) error
	Unpin(host []byte)
	// Export returns a new dma-buf descriptor that has these whole pages, and their offset in it.
	Export(address, length uintptr) (fd int, offset uint64, err error)
	// Allocate and Free are for benchmarks and tests. The store allocates no device memory.
	Allocate(length uintptr) (uintptr, error)
	Free(address uintptr)
}

// Copies lists transfers by column. Addresses are of the host or the device.
type Copies struct{ To, From, Length []uintptr }

// Bytes is the sum of the lengths.
func (c Copies) Bytes() (sum uintptr) {
	for _, length := range c.Length {
		sum += length
	}
	return sum
}

// Stream runs copies, in no order. It is for one goroutine at a time.
type Stream interface {
	// Start begins at least one copy, in few calls to the driver. The lists may be
	// reused at once. Wait must follow, also after an error. It returns how many
	// bytes it has queued for the GPU's copy engine, which leaves out what a kernel copies.
	Start(Copies) (queued uintptr, err error)
	// Wait returns when no copy that was started touches memory any more.
	Wait() error
}
