package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/rdma"
)

const (
	bestMTU = 4096
	// ampleMemory is what a device should be able to register, segments and buffers together.
	ampleMemory = 1 << 40
)

func (d *doctor) checkRDMA() {
	config, t := d.Client.Engine, d.on("rdma", "")
	inKernel := d.has("sys/class/infiniband/*")
	if config.Protocol != "rdma" && config.Force != engine.PathRDMA {
		if inKernel {
			t.warn("give clients and holders the protocol rdma", "this host has RDMA devices, and the protocol is tcp")
		} else {
			t.skip("the protocol is tcp")
		}
		return
	}
	ports, err := rdma.Survey(config.Devices, config.RDMA, config.Logger)
	switch {
	case err == nil:
		d.checkPorts(ports)
	case inKernel || !errors.Is(err, rdma.ErrNoDevice):
		t.fail("install libibverbs and its providers, give a container /dev/infiniband, and name only devices that ibv_devices lists", "%v", err)
	case config.Force == engine.PathRDMA:
		t.fail("unset MC_FORCE_RDMA, or load the NIC's driver", "RDMA is forced, but %v", err)
	default:
		t.skip("%v, so data between hosts goes over TCP", err)
	}
}

func (d *doctor) checkPorts(ports []rdma.PortReport) {
	for _, p := range ports {
		name := fmt.Sprint(p.Device, ":", p.Number)
		switch {
		case p.Err != nil:
			d.on("rdma", p.Device).fail("let this user open /dev/infiniband/*, and check ibv_devinfo", "%v", p.Err)
		case p.LeftOut != nil:
			d.on("rdma", p.Device).warn("mend that, or list only the others in MC_MS_FILTERS", "it is left out: %v", p.LeftOut)
		case !p.Active:
			d.on("rdma", name).warn("check its cable, its interface (ip link) and, on InfiniBand, the subnet manager; "+
				"or leave it out with MC_MS_FILTERS", "the port is down")
		default:
			d.on("rdma", name).ok("the port is active")
			d.checkMTU(name, p)
			if d.checkGID(name, p) && !slices.Contains(d.nics, p.Device) {
				d.nics, d.regionSize = append(d.nics, p.Device), min(p.RegionSize, cmp.Or(d.regionSize, p.RegionSize))
				d.checkRegions(p)
			}
		}
	}
	if len(d.nics) == 0 {
		d.on("rdma", "").fail("mend a port as above, or use the protocol tcp", "no port can be used")
	}
}

func (d *doctor) checkGID(name string, p rdma.PortReport) (usable bool) {
	const cure = "give the port's interface an IP address, and unset MC_GID_INDEX or set it to a RoCE v2 entry of ibv_devinfo -v"
	switch t := d.on("gid", name); {
	case !p.GID.IsValid():
		t.fail(cure, "the port has no GID that may be used")
	case !p.Routable:
		t.warn(cure, "index %d, %v (%s), crosses no router", p.GIDIndex, p.GID, p.GIDKind)
	default:
		t.ok("index %d, %v (%s)", p.GIDIndex, p.GID, p.GIDKind)
	}
	return p.GID.IsValid()
}

func (d *doctor) checkMTU(name string, p rdma.PortReport) {
	switch t, limit := d.on("mtu", name), d.Client.Engine.RDMA.MTU; {
	case limit != 0 && limit < p.MTU:
		t.warn("unset MC_MTU, unless a switch needs it", "MC_MTU lowers it from %d to %d", p.MTU, limit)
	case p.MTU < bestMTU:
		t.warn("set the MTU of its interface and of the switches to 4200 or more", "%d, so packets are small", p.MTU)
	default:
		t.ok("%d", p.MTU)
	}
}

func (d *doctor) checkRegions(p rdma.PortReport) {
	switch t, total := d.on("regions", p.Device), p.RegionSize*uint64(p.Regions); {
	case p.NeedsHugePages && d.Client.HugePageSize == 0:
		t.warn("reserve huge pages and set MC_STORE_USE_HUGEPAGE=1",
			"this NIC takes only about 4 GiB of regions with small pages, and transparent huge pages may leave some in each")
	case total < ampleMemory:
		t.warn("raise or unset MC_MAX_MR_SIZE, or keep all segments and buffers of this host below that",
			"%d regions of at most %s register only %s", p.Regions, size(p.RegionSize), size(total))
	default:
		t.ok("memory is registered in regions of at most %s, up to %d of them", size(p.RegionSize), p.Regions)
	}
}

func (d *doctor) checkLockedMemory() {
	limit := d.field("proc/self/limits", "Max locked memory")
	bytes, err := strconv.ParseUint(limit, 10, 64)
	capabilities, _ := strconv.ParseUint(d.field("proc/self/status", "CapEff:"), 16, 64)
	// The capability counts only in the first user namespace, which maps every id.
	exempt := capabilities&(1<<unix.CAP_IPC_LOCK) != 0 && strings.HasSuffix(d.read("proc/self/uid_map"), " 4294967295")
	switch t := d.on("memlock", ""); {
	case limit == "unlimited":
		t.ok("locked memory is unlimited")
	case exempt:
		t.ok("CAP_IPC_LOCK lifts the limit on locked memory")
	case err != nil:
		t.skip("/proc/self/limits cannot be read")
	case len(d.nics) == 0:
		t.ok("locked memory is limited to %s, which matters only to RDMA", size(bytes))
	default:
		t.warn("run ulimit -l unlimited; under systemd set LimitMEMLOCK=infinity, and in a container add IPC_LOCK",
			"locked memory is limited to %s, and counts once for each of %d devices, so no more than %s can be registered",
			size(bytes), len(d.nics), size(bytes/uint64(len(d.nics))))
	}
}
