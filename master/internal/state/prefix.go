package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// Prefix says how many leading keys of a chain each host has. It may run beside lookups. Since it hands out
// no extents, it needs no read window, and does not wait for the entry in flight.
func (l *Leader) Prefix(tenant string, chain *wire.Keys) *wire.Prefix {
	own := l.takeLooker()
	defer l.returnLooker(own)
	prefix, hosts, keys := &wire.Prefix{}, map[string]*wire.HostPrefix{}, own.findEach(tenant, chain)
	note := func(name string, onDisk bool) {
		h := hosts[name]
		if h == nil && prefix.Blocks == 0 {
			h = &wire.HostPrefix{Host: name}
			hosts[name], prefix.Hosts = h, append(prefix.Hosts, h)
		} else if h == nil {
			return
		}
		tier := &h.Memory
		if onDisk {
			tier = &h.Disk
		}
		for _, count := range [...]*uint32{&h.Blocks, tier} {
			if *count == prefix.Blocks {
				*count++
			}
		}
	}
	for ; int(prefix.Blocks) < chain.Len(); prefix.Blocks++ {
		id, _, _ := keys.next()
		o, present := own.standing(id)
		if !present || !l.keepReachable(&o, nil) {
			break
		}
		for _, replica := range o.Replicas {
			h := l.Segment(replica.Extents[0].Segment).AtHost()
			if !slices.ContainsFunc(replica.Extents[1:], func(e wire.Extent) bool { return l.Segment(e.Segment).AtHost() != h }) {
				note(h.Name(), false)
			}
		}
		if o.Spilled() {
			note(replicated.HostOf(l.Disk(o.OnDisk.Disk).Address), true)
		}
	}
	return prefix
}
