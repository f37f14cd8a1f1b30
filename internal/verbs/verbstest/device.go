// Package verbstest has NICs for tests, with the limits and faults that Soft-RoCE lacks.
package verbstest

import (
	"errors"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/verbs"
)

// Device is a NIC with limits that Soft-RoCE does not have. It registers
// memory without touching it, and its queue pairs do nothing.
type Device struct {
	verbs.Device // nil: what Device lacks is for NIC to give
	Caps         verbs.Limits
	closed       chan struct{}

	mu      sync.Mutex
	nextKey uint32
	held    map[uint32][2]uint64 // address and length, by key
}

// NewDevice returns one that takes so many regions of that size.
func NewDevice(regionSize uint64, regions int) *Device {
	return &Device{Caps: verbs.Limits{Ports: 1, RegionSize: regionSize, Regions: regions, QueuePairs: 2},
		closed: make(chan struct{}), held: map[uint32][2]uint64{}}
}

// Name implements verbs.Device.
func (d *Device) Name() string { return "fake" }

// Limits implements verbs.Device.
func (d *Device) Limits() verbs.Limits { return d.Caps }

// Close implements verbs.Device.
func (d *Device) Close() { close(d.closed) }

// NextEvent implements verbs.Device.
func (d *Device) NextEvent() error {
	<-d.closed
	return errors.New("closed")
}

// Port implements verbs.Device.
func (d *Device) Port(int) (verbs.Port, error) {
	return verbs.Port{Active: true, MTU: 4096, GIDs: []verbs.GID{{Value: netip.IPv6Loopback()}}}, nil
}

type idleQueuePair struct{ verbs.QueuePair }

func (idleQueuePair) Close() {}

// NewTarget implements verbs.Device.
func (d *Device) NewTarget(int, bool) (verbs.QueuePair, error) { return idleQueuePair{}, nil }

// Register implements verbs.Device.
func (d *Device) Register(address, length uint64, _ bool) (verbs.Region, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if length > d.Caps.RegionSize {
		return verbs.Region{}, unix.EINVAL
	}
	if len(d.held) == d.Caps.Regions {
		return verbs.Region{}, unix.ENOMEM
	}
	d.nextKey++
	key := d.nextKey
	d.held[key] = [2]uint64{address, length}
	return verbs.Region{Key: key, Close: func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.held, key)
	}}, nil
}

// RegionsHeld counts the regions that are registered.
func (d *Device) RegionsHeld() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.held)
}

// Held returns the address and the length of the region with a key.
func (d *Device) Held(key uint32) [2]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.held[key]
}

// Closed reports whether Close has been called.
func (d *Device) Closed() bool {
	select {
	case <-d.closed:
		return true
	default:
		return false
	}
}
