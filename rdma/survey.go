package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/verbs"
)

// PortReport describes a port as an engine would use it.
type PortReport struct {
	Device string
	Number int
	Active bool
	// MTU is the port's, before Settings.MTU caps it.
	MTU int
	// GID is the best that the settings allow. It is not valid if there is none.
	GID      netip.Addr
	GIDIndex int
	GIDKind  string
	// Routable is false for a GID that reaches only its own network segment.
	Routable bool
	// RegionSize is the largest registration, and Regions how many the device takes.
	RegionSize uint64
	Regions    int
	// NeedsHugePages is set for a NIC that registers only a few GiB of small pages.
	NeedsHugePages bool
	// Err is set, and nothing else but Device, if the device cannot be used. LeftOut takes its place
	// if an engine would do without the device.
	Err, LeftOut error
}

var kindNames = [...]string{infiniBand: "InfiniBand", routableIPv4: "RoCE v2", routableIPv6: "RoCE v2",
	linkLocalIPv4: "RoCE v2, link-local", linkLocalIPv6: "RoCE v2, link-local", roceV1: "RoCE v1"}

// Survey reports on the ports that Open would consider, also those that are down. It registers nothing.
func Survey(names []string, settings Settings, log *slog.Logger) (reports []PortReport, err error) {
	names, named, layout, err := find(names, &settings, log)
	if err != nil {
		return nil, err
	}
	var devices []verbs.Device
	for _, name := range names {
		if device, err := settings.open(name); err != nil {
			reports = append(reports, PortReport{Device: name, Err: err})
		} else {
			devices = append(devices, device)
		}
	}
	defer closeAll(devices)
	for _, v := range vet(devices, named, &settings, layout) {
		ports, err := surveyDevice(v, &settings)
		if v.unfit != nil && (!named || errors.Is(v.unfit, errEFA)) {
			ports = []PortReport{{Device: v.Name(), LeftOut: v.unfit}}
		} else if err = cmp.Or(err, v.unfit); err != nil {
			ports = []PortReport{{Device: v.Name(), Err: err}}
		}
		reports = append(reports, ports...)
	}
	return reports, nil
}

func surveyDevice(device verbs.Device, settings *Settings) (reports []PortReport, err error) {
	name := device.Name()
	limits := device.Limits()
	for number := 1; number <= limits.Ports; number++ {
		raw, err := device.Port(number)
		if err != nil {
			return nil, err
		}
		r := PortReport{Device: name, Number: number, Active: raw.Active, MTU: raw.MTU, Regions: limits.Regions,
			NeedsHugePages: limits.Vendor == verbs.VendorPensando,
			RegionSize:     min(maxRegionSize, limits.RegionSize, uint64(cmp.Or(settings.MaxRegionSize, maxRegionSize)))}
		if addresses := addressesOf(raw.GIDs, settings.gidIndex(raw.GIDs)); len(addresses) > 0 {
			best := addresses[0]
			r.GID, r.GIDIndex, r.GIDKind, r.Routable = best.GID.Unmap(), best.index, kindNames[best.Kind], best.Kind <= routableIPv6
		}
		if settings.Port == 0 || settings.Port == number {
			reports = append(reports, r)
		}
	}
	if len(reports) == 0 {
		return nil, fmt.Errorf("%s has no port %d; correct MC_IB_PORT", name, settings.Port)
	}
	return reports, nil
}

// WayTo names the way in which the NICs reach a GPU's memory, or says why there is none.
func (f *Fabric) WayTo(buf []byte, d *gpu.Device) (name string, why error) {
	r, name, why := f.registerAnyWay(buf, d, false)
	if r != nil {
		r.close()
	}
	return name, why
}
