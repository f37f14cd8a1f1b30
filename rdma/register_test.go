package rdma

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
)

// fake is a verbstest.Device, or a type that embeds one.
type fake interface {
	verbs.Device
	RegionsHeld() int
}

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
			if n := d.RegionsHeld(); n != 0 {
				t.Errorf("%d regions outlive the fabric", n)
			}
		}
	})
	return f
}

func TestDescriptorsAreWhatWasRegistered(t *testing.T) {
	fakes := []*verbstest.Device{verbstest.NewDevice(1<<40, 100), verbstest.NewDevice(gib, 100)}
	r, err := fabricWith(t, Settings{}, fakes[0], fakes[1]).register(1<<40+123, 3*gib, byAddress(true))
	if err != nil || len(r.regions) != 4 || r.regions.size() != 3*gib {
		t.Fatalf("got %+v, %v", r, err)
	}
	defer r.close()
	for _, part := range r.regions {
		for device, key := range part.Keys {
			if got := fakes[device].Held(key); got != [2]uint64{part.Address, part.Length} {
				t.Errorf("peers are told %+v, and device %d has %v", part, device, got)
			}
		}
	}
}

func TestRunningOutOfRegionsIsRolledBackAndNamed(t *testing.T) {
	roomy, tight := verbstest.NewDevice(gib, 100), verbstest.NewDevice(gib, 6)
	f, buffer := fabricWith(t, Settings{}, roomy, tight), addressSpace(t, 8*gib)
	for _, size := range []int{8 * gib, 5 * gib} { // The second fails only part of the way.
		if err := f.Register(buffer[:size]); err == nil || !strings.Contains(err.Error(), "limit of 6 regions") {
			t.Errorf("got %v", err)
		}
		if roomy.RegionsHeld() != 2 || tight.RegionsHeld() != 2 || len(*f.local.Load()) != 0 {
			t.Fatalf("%d and %d regions are held, beside the fabric's own two", roomy.RegionsHeld()-2, tight.RegionsHeld()-2)
		}
	}
}

func TestQueuePairsAreCapped(t *testing.T) {
	d := verbstest.NewDevice(gib, 100)
	f := fabricWith(t, Settings{}, d)
	if errors.Join(f.admitQueuePair(d), f.admitQueuePair(d)) != nil || f.admitQueuePair(d) == nil {
		t.Fatal("the cap is not the device's limit of two")
	}
}
