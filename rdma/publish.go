package rdma

import (
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/transport"
)

// Publish registers a caller's buffer, which overlaps no other that is published,
// both for peers and for our own transfers. The device is nil for host memory. If
// the NICs cannot reach a GPU's, peers get ErrUnavailable for it.
func (f *Fabric) Publish(id transport.RegionID, buf []byte, d *gpu.Device) (err error) {
	var r *registration
	var ports ranking
	if address, length := addressOf(buf), uint64(len(buf)); d == nil {
		r, err = f.register(address, length, byAddress(true))
		ports = f.rankForHost(address, length)
	} else {
		r, ports = f.registerDevice(buf, d, true), f.rankForGPU(d)
	}
	if r == nil {
		return err
	}
	for i, part := range r.regions {
		part.Start, part.ports, part.Keys = part.Address, ports, nil
		for _, handle := range r.handles[i*len(f.devices):][:len(f.devices)] {
			part.Keys = append(part.Keys, handle.LocalKey)
		}
		r.local = append(r.local, part)
	}
	return f.keep(r, func() {
		f.exposed[id] = r
		f.published.add(r.local)
	})
}
