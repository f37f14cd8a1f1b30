package replicated

import "net"

// Host is the mounted segments that advertise one address, whatever their ports. They are likely to be lost
// together: that may be a machine, but also a pod, which restarts as a unit. It is derived, and is not stored.
type Host struct {
	name       string
	segments   []*Segment
	size, free uint64
}

// HostOf returns the name of the host in a client's or a segment's address.
func HostOf(address string) string {
	name, _, _ := net.SplitHostPort(address)
	return name
}

// Hosts lists the hosts that have a segment.
func (v *View) Hosts() []*Host { return v.pool.hosts }

// Host returns nil if no segment advertises that name.
func (v *View) Host(name string) *Host { return v.pool.hostNamed[name] }

// Name is the address that its segments advertise, without a port.
func (h *Host) Name() string { return h.name }

// Segments lists the host's segments by id. Once it has none, a new Host takes its name.
func (h *Host) Segments() []*Segment { return h.segments }

// Size is that of the segments which are not draining.
func (h *Host) Size() uint64 { return h.size }

// Free is the number of free bytes in those.
func (h *Host) Free() uint64 { return h.free }

// AtHost returns the host that the segment belongs to.
func (seg *Segment) AtHost() *Host { return seg.host }

func (p *pool) joinHost(seg *Segment) {
	name := HostOf(seg.Address)
	if seg.host = p.hostNamed[name]; seg.host == nil {
		seg.host = &Host{name: name}
		p.hostNamed[name], p.hosts = seg.host, append(p.hosts, seg.host)
	}
	seg.host.segments = withSegment(seg.host.segments, seg)
}

func (p *pool) leaveHost(seg *Segment) {
	if seg.host.segments = without(seg.host.segments, seg); len(seg.host.segments) == 0 {
		delete(p.hostNamed, seg.host.name)
		p.hosts = without(p.hosts, seg.host)
	}
}
