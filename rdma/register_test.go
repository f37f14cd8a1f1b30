package rdma

import (
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/rdma/internal/verbs"
)

// fakeDevice is a NIC with limits that Soft-RoCE does not have. It registers
// memory without touching it, and its queue pairs do nothing.
type fakeDevice struct {
	verbs.Device
	limits verbs.Limits
	closed chan struct{}

	mu      sync.Mutex
	nextKey uint32
	held    map[uint32][2]uint64 // address and length, by key
}

func newFakeDevice(regionSize uint64, regions int) *fakeDevice {
	return &fakeDevice{limits: verbs.Limits{Ports: 1, RegionSize: regionSize, Regions: regions, QueuePairs: 2},
		closed: make(chan struct{}), held: map[uint32][2]uint64{}}
}

func (d *fakeDevice) Name() string         { return "fake" }
func (d *fakeDevice) Limits() verbs.Limits { return d.limits }
func (d *fakeDevice) Close()               { close(d.closed) }

func (d *fakeDevice) NextEvent() error {
	<-d.closed
	return errors.New("closed")
}

func (d *fakeDevice) Port(int) (verbs.Port, error) {
	return verbs.Port{Active: true, MTU: 4096, GIDs: []verbs.GID{{Value: netip.IPv6Loopback()}}}, nil
}

type idleQueuePair struct{ verbs.QueuePair }

func (idleQueuePair) Close() {}

func (d *fakeDevice) NewTarget(int, bool) (verbs.QueuePair, error) { return idleQueuePair{}, nil }

func (d *fakeDevice) Register(address, length uint64, _ bool) (verbs.Region, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if length > d.limits.RegionSize {
		return verbs.Region{}, unix.EINVAL
	}
	if len(d.held) == d.limits.Regions {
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

// fake is a fakeDevice, or a type that embeds one.
type fake interface {
	verbs.Device
	regionsHeld() int
}

func (d *fakeDevice) regionsHeld() int { return len(d.held) }

func fabricWith(t *testing.T, settings Settings, fakes ...fake) *Fabric {
	var devices []verbs.Device
	for _, d := range fakes {
		devices = append(devices, d)
	}
	f, err := newFabric(devices, true, settings, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.Close()
		for _, d := range fakes {
			if n := d.regionsHeld(); n != 0 {
				t.Errorf("%d regions outlive the fabric", n)
			}
		}
	})
	return f
}

func TestDescriptorsAreWhatWasRegistered(t *testing.T) {
	fakes := []*fakeDevice{newFakeDevice(1<<40, 100), newFakeDevice(gib, 100)}
	r, err := fabricWith(t, Settings{}, fakes[0], fakes[1]).register(1<<40+123, 3*gib, byAddress(true))
	if err != nil || len(r.regions) != 4 || r.regions.size() != 3*gib {
		t.Fatalf("got %+v, %v", r, err)
	}
	defer r.close()
	for _, part := range r.regions {
		for device, key := range part.Keys {
			if got := fakes[device].held[key]; got != [2]uint64{part.Address, part.Length} {
				t.Errorf("peers are told %+v, and device %d has %v", part, device, got)
			}
		}
	}
}

func TestRunningOutOfRegionsIsRolledBackAndNamed(t *testing.T) {
	roomy, tight := newFakeDevice(gib, 100), newFakeDevice(gib, 6)
	f, buffer := fabricWith(t, Settings{}, roomy, tight), addressSpace(t, 8*gib)
	for _, size := range []int{8 * gib, 5 * gib} { // The second fails only part of the way.
		if err := f.Register(buffer[:size]); err == nil || !strings.Contains(err.Error(), "limit of 6 regions") {
			t.Errorf("got %v", err)
		}
		if len(roomy.held) != 2 || len(tight.held) != 2 || len(*f.local.Load()) != 0 {
			t.Fatalf("%d and %d regions are held, beside the fabric's own two", len(roomy.held)-2, len(tight.held)-2)
		}
	}
}

func TestQueuePairsAreCapped(t *testing.T) {
	d := newFakeDevice(gib, 100)
	f := fabricWith(t, Settings{}, d)
	if errors.Join(f.admitQueuePair(d), f.admitQueuePair(d)) != nil || f.admitQueuePair(d) == nil {
		t.Fatal("the cap is not the device's limit of two")
	}
}
