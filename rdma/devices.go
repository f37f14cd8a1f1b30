package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/verbs"
)

// This file decides which devices an engine uses. One that was found, and is unfit, is left out with a
// warning. One that the user named is an error.

var errEFA = errors.New("it is an EFA device, and EFA is not offered, since it has no reliable connections")

// Open opens the named devices or, without names, all that are fit and have an active port.
func Open(names []string, settings Settings, log *slog.Logger) (*Fabric, error) {
	names, named, layout, err := find(names, &settings, log)
	if err != nil {
		return nil, err
	}
	var devices []verbs.Device
	var unopened error
	for _, name := range names {
		if device, err := settings.open(name); err == nil {
			devices = append(devices, device)
		} else if named {
			closeAll(devices)
			return nil, err
		} else {
			unopened = err
			warnLeftOut(log, name, err)
		}
	}
	if len(devices) == 0 {
		return nil, fmt.Errorf("%w can be opened: %w", ErrNoDevice, unopened)
	}
	return newFabric(devices, named, settings, layout, log)
}

// find returns the devices to open, whether the user named them, and the topology.
func find(wanted []string, settings *Settings, log *slog.Logger) (names []string, named bool, layout topology, err error) {
	present, err := verbs.System.List()
	if err != nil || len(present) == 0 {
		return nil, false, nil, noDevice(err, log)
	}
	if layout, err = readTopology(settings.TopologyFile); err != nil {
		return nil, false, nil, err
	}
	for _, name := range layout.devices() {
		if !slices.Contains(present, name) {
			warnLeftOut(log, name, errors.New("the topology file names it, and this host lacks it"))
		}
	}
	names, named, err = choose(present, wanted, settings, layout)
	return names, named, layout, err
}

// warnLeftOut has the name in the message, so that the limit on repeated messages hides none.
func warnLeftOut(log *slog.Logger, name string, why error) {
	log.Warn("leaving out the RDMA device "+name, "why", why)
}

// noDevice explains a host without usable devices. It is loud if the kernel has some.
func noDevice(cause error, log *slog.Logger) error {
	inKernel, _ := os.ReadDir(sysfsDevices)
	if len(inKernel) == 0 {
		return fmt.Errorf("%w is on this host", ErrNoDevice)
	}
	cause = cmp.Or(cause, errors.New("libibverbs finds none; install ibverbs-providers (for ionic NICs, of rdma-core 60 or later), "+
		"and in a container mount /dev/infiniband"))
	log.Error("this host has RDMA devices, and they cannot be used", "first", inKernel[0].Name(), "why", cause)
	return fmt.Errorf("%w can be used: %w", ErrNoDevice, cause)
}

func choose(present, wanted []string, settings *Settings, layout topology) (names []string, named bool, err error) {
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return name == "auto-discovery" })
	if named = len(wanted) > 0; settings.Discover != nil {
		named = !*settings.Discover
	}
	if named {
		for _, name := range wanted {
			if !slices.Contains(present, name) {
				return nil, false, fmt.Errorf("there is no RDMA device %q; this host has %s", name, strings.Join(present, ", "))
			}
		}
		names = wanted
	} else {
		names = slices.DeleteFunc(slices.Clone(present), func(name string) bool {
			return len(settings.Allowed) > 0 && !slices.Contains(settings.Allowed, name) || layout != nil && !slices.Contains(layout.devices(), name)
		})
	}
	if len(names) == 0 {
		return nil, false, fmt.Errorf("%w is left of %s by MC_MS_FILTERS, MC_TE_FILTERS, MC_CUSTOM_TOPO_JSON and MC_MS_AUTO_DISC",
			ErrNoDevice, strings.Join(present, ", "))
	}
	slices.Sort(names)
	return slices.Compact(names), named, nil
}

func closeAll(devices []verbs.Device) {
	for _, device := range devices {
		device.Close()
	}
}

// vetted is a device with the ports that may be used, or with the reason why it is unfit.
type vetted struct {
	verbs.Device
	ports []*port
	gbps  float64 // of its fastest port
	unfit error
}

// vet finds what is wrong with each device. Only those that were found are left out for being slow.
func vet(devices []verbs.Device, named bool, settings *Settings, layout topology) []vetted {
	all := make([]vetted, len(devices))
	for i, device := range devices {
		all[i].Device = device
		if all[i].unfit = errEFA; device.Limits().Vendor != verbs.VendorAmazon {
			all[i].ports, all[i].gbps, all[i].unfit = portsOf(device, named, settings)
		}
	}
	if !named && layout == nil {
		markSlow(all)
	}
	return all
}

// markSlow marks the devices without which a transfer is quicker, and that have under half of the best rate.
// A transfer is spread evenly, so it runs at the slowest port's rate times their number.
func markSlow(all []vetted) {
	var rates []float64
	for _, v := range all {
		if v.unfit == nil && v.gbps > 0 {
			rates = append(rates, v.gbps)
		}
	}
	slices.Sort(rates)
	var floor, best float64
	for i, rate := range rates {
		if total := rate * float64(len(rates)-i); total > best {
			floor, best = rate, total
		}
	}
	for i, v := range all {
		if v.unfit == nil && v.gbps > 0 && v.gbps < floor && 2*v.gbps < slices.Max(rates) {
			all[i].unfit = fmt.Errorf("it runs at %g Gb/s, and would slow down those of %g Gb/s; to use it, name the devices", v.gbps, floor)
		}
	}
}

// takeFit keeps the devices that are fit and have a port to use, and closes the others. Each that
// is kept has to register every buffer.
func (f *Fabric) takeFit(devices []verbs.Device) error {
	all := vet(devices, f.named, &f.settings, f.topology)
	for _, v := range all {
		if f.named && v.unfit != nil && !errors.Is(v.unfit, errEFA) {
			closeAll(devices)
			return v.unfit
		}
	}
	none := fmt.Errorf("%w has an active port; check ibv_devinfo and MC_IB_PORT", ErrNoDevice)
	for _, v := range all {
		if v.unfit != nil {
			warnLeftOut(f.log, v.Name(), v.unfit)
			none = fmt.Errorf("%w is fit for use; of %s: %w", ErrNoDevice, v.Name(), v.unfit)
		}
		if v.unfit != nil || len(v.ports) == 0 {
			v.Close()
			continue
		}
		for _, p := range v.ports {
			p.index, p.place.Node = len(f.devices), f.topology.nodeOf(v.Name(), p.place.Node)
			p.refresh()
		}
		f.devices, f.ports = append(f.devices, v.Device), append(f.ports, v.ports...)
		f.regionSize = min(f.regionSize, maxRegionSize, v.Limits().RegionSize)
	}
	if len(f.ports) == 0 {
		return none
	}
	return nil
}

// devicesInUse returns their indices. There is always one, since the last is never left out.
func (f *Fabric) devicesInUse() (indices []int) {
	for i := range f.devices {
		if _, out := f.leftOut.Load(i); !out {
			indices = append(indices, i)
		}
	}
	return indices
}

// registerVital registers host memory without which the engine is of no use. If only some of the
// devices that were found will take it, the others are left out from then on.
//
// Invariant: their ports are down before the registration is returned, so no new queue pair meets
// their keys of 0. A peer's older one breaks on such a key, which no region has, and the peer connects again.
// See TestADeviceThatRefusesASegmentIsLeftOut.
func (f *Fabric) registerVital(address, length uint64, remote bool) (*registration, error) {
	f.choosing.Lock()
	defer f.choosing.Unlock()
	devices := f.devicesInUse()
	var refusals []refusal
	for {
		r, err := f.registerWith(devices, address, length, byAddress(remote))
		if err == nil {
			for _, refused := range refusals {
				f.leaveOut(refused)
			}
			return r, nil
		}
		refused, ok := errors.AsType[refusal](err)
		if !ok || f.named || len(devices) == 1 || errors.Is(err, unix.EFAULT) {
			return nil, err
		}
		// A device that takes the memory by itself has met a limit of the whole process, such as that on locked memory.
		if alone, failure := f.registerWith([]int{refused.device}, address, length, byAddress(remote)); failure == nil {
			alone.close()
			return nil, err
		}
		refusals = append(refusals, refused)
		devices = slices.DeleteFunc(devices, func(d int) bool { return d == refused.device })
	}
}

func (f *Fabric) leaveOut(refused refusal) {
	warnLeftOut(f.log, f.devices[refused.device].Name(), refused)
	for _, p := range f.ports {
		if p.index == refused.device {
			p.retire()
		}
	}
	f.leftOut.Store(refused.device, true)
	f.changes.Add(1)
}
