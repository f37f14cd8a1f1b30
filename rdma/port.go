package rdma

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/verbs"
)

// port is one of this engine's ports.
type port struct {
	name     string
	device   verbs.Device
	index    int // of the device, in Fabric.devices and in region.Keys
	number   int
	place    Place
	settings *Settings
	// state is replaced, never changed.
	state atomic.Pointer[portState]

	mu      sync.Mutex
	retired bool // the device is broken or closed
}

// portState is what peers are told of a port.
type portState struct {
	Name   string `json:"name"`
	Device int    `json:"device"`
	// Addresses is sorted by kind, best first. It is empty while the port is down.
	Addresses  []address `json:"addresses"`
	LID        uint16    `json:"lid"`
	MTU        int       `json:"mtu"`
	MaxMessage uint32    `json:"max_message"`
	ReadsIn    int       `json:"reads_in"`
	// NeedsGlobal and Bonded are as in verbs.Port. A chosen GID needs a global header too.
	NeedsGlobal bool `json:"needs_global,omitempty"`
	Bonded      bool `json:"bonded,omitempty"`
	// Node is the NUMA node, if that is known.
	Node *int `json:"node,omitempty"`
}

type address struct {
	Kind addressKind `json:"kind"`
	GID  netip.Addr  `json:"gid"`
	// These are known only of our own.
	index  int
	subnet netip.Prefix
}

// addressKind says which addresses can reach each other. Lower is better, and
// the numbers are part of the wire protocol.
type addressKind int

const (
	infiniBand addressKind = iota
	routableIPv4
	routableIPv6
	linkLocalIPv4
	linkLocalIPv6
	roceV1
)

func kindOf(gid verbs.GID) addressKind {
	ip := gid.Value.Unmap()
	switch {
	case gid.Type == verbs.InfiniBand:
		return infiniBand
	case gid.Type != verbs.RoCEv2:
		return roceV1
	case ip.Is4() && ip.IsLinkLocalUnicast():
		return linkLocalIPv4
	case ip.Is4():
		return routableIPv4
	case ip.IsLinkLocalUnicast():
		return linkLocalIPv6
	}
	return routableIPv6
}

// addressesOf lists all GIDs, or the one that is asked for.
func addressesOf(gids []verbs.GID, only *int) (addresses []address) {
	for _, gid := range gids {
		if only == nil || *only == gid.Index {
			addresses = append(addresses, address{kindOf(gid), gid.Value, gid.Index, gid.Subnet})
		}
	}
	slices.SortStableFunc(addresses, func(a, b address) int { return cmp.Compare(a.Kind, b.Kind) })
	return addresses
}

// route is an address of our port and one of the peer's, of the same kind.
type route struct{ our, their address }

// maxRoutes bounds those that are tried for a pair of ports, since each may take a second to fail.
const maxRoutes = 4

// routes lists the routes between two ports in the order to try them: by kind, and within a kind first
// those in a shared subnet. RoCE v1 is no fallback for v2, since switches are set up for only one of them.
func routes(ours, theirs *portState) (found []route) {
	for _, our := range ours.Addresses {
		for _, their := range theirs.Addresses {
			if our.Kind == their.Kind && (our.Kind != roceV1 || len(found) == 0 || found[0].our.Kind == roceV1) {
				found = append(found, route{our, their})
			}
		}
	}
	hops := func(r route) int {
		if r.our.subnet.Contains(r.their.GID.Unmap()) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(found, func(a, b route) int { return cmp.Or(cmp.Compare(a.our.Kind, b.our.Kind), hops(a)-hops(b)) })
	return found[:min(len(found), maxRoutes)]
}

func (s *portState) up() bool { return len(s.Addresses) > 0 }

// portsOf returns the ports of a device that are to be used and the best of their rates, or why the device is unfit.
func portsOf(device verbs.Device, evenIfDown bool, settings *Settings) (ports []*port, gbps float64, err error) {
	for number := 1; number <= device.Limits().Ports; number++ {
		if settings.Port != 0 && settings.Port != number {
			continue
		}
		p := &port{name: fmt.Sprintf("%s:%d", device.Name(), number), device: device, number: number,
			place: placeOfDevice(device.Name()), settings: settings}
		raw, err := device.Port(number)
		if err != nil {
			return nil, 0, err
		}
		if raw.Active {
			if err := p.check(raw); err != nil {
				return nil, 0, err
			}
			gbps = max(gbps, raw.Gbps)
		}
		if evenIfDown || raw.Active {
			ports = append(ports, p)
		}
	}
	if evenIfDown && len(ports) == 0 {
		return nil, 0, fmt.Errorf("%s has no port %d; correct MC_IB_PORT", device.Name(), settings.Port)
	}
	return ports, gbps, nil
}

// check finds out whether an active port can be used with the settings.
func (p *port) check(raw verbs.Port) error {
	if index := p.settings.GIDIndex; index != nil && addressesOf(raw.GIDs, index) == nil {
		return fmt.Errorf("%s has no GID %d; set MC_GID_INDEX to one that ibv_devinfo -v lists, or unset it", p.name, *index)
	}
	q, err := p.device.NewTarget(p.number, false)
	if err != nil {
		return fmt.Errorf("%s takes no reliable connection with the partition key at index %d (MC_PKEY_INDEX): %w", p.name, p.settings.PartitionKeyIndex, err)
	}
	q.Close()
	return nil
}

func (p *port) set(raw verbs.Port) {
	state := &portState{Name: p.name, Device: p.index, LID: raw.LID, MTU: min(raw.MTU, cmp.Or(p.settings.MTU, raw.MTU)),
		MaxMessage: raw.MaxMessage, ReadsIn: p.device.Limits().ReadsIn, NeedsGlobal: raw.NeedsGlobal || p.settings.GIDIndex != nil, Bonded: raw.Bonded,
		Node: known(p.place.Node)}
	if raw.Active {
		state.Addresses = addressesOf(raw.GIDs, p.settings.gidIndex(raw.GIDs))
	}
	p.state.Store(state)
}

// refresh reads the port's state again. One that cannot be read is down.
func (p *port) refresh() *portState {
	p.mu.Lock()
	defer p.mu.Unlock()
	var raw verbs.Port
	if !p.retired {
		raw, _ = p.device.Port(p.number)
	}
	p.set(raw)
	return p.state.Load()
}

// retire takes the port down for good, and reports whether that is news.
func (p *port) retire() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.set(verbs.Port{})
	was := p.retired
	p.retired = true
	return !was
}

// watch follows a device's events until it is closed or broken.
func (f *Fabric) watch(index int) {
	for err := error(nil); err == nil; {
		err = f.devices[index].NextEvent()
		for _, p := range f.ports {
			if p.index != index {
				continue
			}
			switch wasUp := p.state.Load().up(); {
			case err != nil && p.retire():
				f.log.Error("an RDMA device has failed, and is not used again until a restart", "port", p.name, "error", err)
			case err != nil || p.refresh().up() == wasUp:
			case wasUp:
				f.log.Warn("an RDMA port is down", "port", p.name)
			default:
				f.log.Info("an RDMA port is up", "port", p.name)
			}
		}
		f.changes.Add(1)
	}
}

func (f *Fabric) portStates() []*portState {
	states := make([]*portState, len(f.ports))
	for i, p := range f.ports {
		states[i] = p.state.Load()
	}
	return states
}
