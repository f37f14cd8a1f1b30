package rdma

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/rdma/internal/verbs"
)

// port is one of this engine's ports.
type port struct {
	name     string
	device   verbs.Device
	index    int // of the device, in Fabric.devices and in descriptors' keys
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
	// Addresses has the best of each kind, best first. It is empty while the port is down.
	Addresses  []address `json:"addresses"`
	LID        uint16    `json:"lid"`
	MTU        int       `json:"mtu"`
	MaxMessage uint32    `json:"max_message"`
	ReadsIn    int       `json:"reads_in"`
}

type address struct {
	Kind  addressKind `json:"kind"`
	GID   netip.Addr  `json:"gid"`
	index int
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

// addressesOf picks the first GID of each kind, or the one that is asked for.
func addressesOf(gids []verbs.GID, only *int) (addresses []address) {
	for _, gid := range gids {
		if only == nil || *only == gid.Index {
			addresses = append(addresses, address{kindOf(gid), gid.Value, gid.Index})
		}
	}
	slices.SortStableFunc(addresses, func(a, b address) int { return cmp.Compare(a.Kind, b.Kind) })
	return slices.CompactFunc(addresses, func(a, b address) bool { return a.Kind == b.Kind })
}

// common returns each port's address of the best kind that both have.
func common(ours, theirs *portState) (our, their address, ok bool) {
	for _, our := range ours.Addresses {
		if i := slices.IndexFunc(theirs.Addresses, func(a address) bool { return a.Kind == our.Kind }); i >= 0 {
			return our, theirs.Addresses[i], true
		}
	}
	return our, their, false
}

func (s *portState) up() bool { return len(s.Addresses) > 0 }

// portsOf returns the ports of a device that are to be used.
func (f *Fabric) portsOf(device verbs.Device, evenIfDown bool) (ports []*port, err error) {
	for number := 1; number <= device.Limits().Ports; number++ {
		if f.settings.Port != 0 && f.settings.Port != number {
			continue
		}
		p := &port{name: fmt.Sprintf("%s:%d", device.Name(), number), device: device, index: len(f.devices),
			number: number, place: placeOfDevice(device.Name()), settings: &f.settings}
		raw, err := device.Port(number)
		if err != nil {
			return nil, err
		}
		p.set(raw)
		if index := f.settings.GIDIndex; raw.Active && index != nil && !p.state.Load().up() {
			return nil, fmt.Errorf("%s has no GID %d; set MC_GID_INDEX to one that ibv_devinfo -v lists, or unset it", p.name, *index)
		}
		if evenIfDown || raw.Active {
			ports = append(ports, p)
		}
	}
	if evenIfDown && len(ports) == 0 {
		return nil, fmt.Errorf("%s has no port %d; correct MC_IB_PORT", device.Name(), f.settings.Port)
	}
	return ports, nil
}

func (p *port) set(raw verbs.Port) {
	state := &portState{Name: p.name, Device: p.index, LID: raw.LID, MTU: min(raw.MTU, cmp.Or(p.settings.MTU, raw.MTU)),
		MaxMessage: raw.MaxMessage, ReadsIn: p.device.Limits().ReadsIn}
	if raw.Active {
		state.Addresses = addressesOf(raw.GIDs, p.settings.GIDIndex)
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
