package verbstest

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/verbs"
)

// Address is that of a host in a subnet.
func Address(subnet, host int) netip.Addr {
	return netip.AddrFrom16(netip.AddrFrom4([4]byte{10, byte(subnet), 0, byte(host)}).As16())
}

// RoCE gives a port the GIDs that Linux gives it, with an address in each of the subnets.
func (n *NIC) RoCE(host int, subnets ...int) *NIC {
	n.State.GIDs, n.State.Gbps = nil, 400
	add := func(value netip.Addr, subnet netip.Prefix) {
		for _, kind := range []verbs.GIDType{verbs.RoCEv1, verbs.RoCEv2} {
			n.State.GIDs = append(n.State.GIDs, verbs.GID{Index: len(n.State.GIDs), Value: value, Type: kind, Subnet: subnet})
		}
	}
	add(netip.MustParseAddr(fmt.Sprint("fe80::", host)), netip.MustParsePrefix("fe80::/64"))
	for _, subnet := range subnets {
		add(Address(subnet, host), netip.PrefixFrom(Address(subnet, 0).Unmap(), 24))
	}
	return n
}

// InfiniBand gives a port the addresses of that fabric.
func (n *NIC) InfiniBand(host int) {
	n.State.LID, n.State.GIDs = uint16(host), []verbs.GID{{Value: netip.MustParseAddr(fmt.Sprint("fe80::", host)), Type: verbs.InfiniBand}}
}

// Like gives each host so many NICs of a kind.
func Like(count int, kind func(n *NIC, host int)) func(*Switch, int) []*NIC {
	return func(network *Switch, host int) (nics []*NIC) {
		for i := range count {
			nics = append(nics, network.NewNIC(fmt.Sprint("nic", i)).RoCE(host, i))
			kind(nics[i], host)
		}
		return nics
	}
}

// Kind is the NICs of a kind of GPU host.
type Kind struct {
	NICs int
	// Shape makes a RoCE NIC of that host into one of the kind.
	Shape func(n *NIC, host int)
}

// Kinds are named after the NICs whose limits they have. None of them is such a NIC.
var Kinds = map[string]Kind{
	"mlx5 RoCE": {8, func(*NIC, int) {}},
	"mlx5 RoCE, one of them isolated": {2, func(n *NIC, host int) {
		if n.name == "nic1" {
			n.Unanswered = []netip.Addr{Address(0, 3-host), Address(1, 3-host)}
		}
	}},
	"mlx5 InfiniBand": {8, (*NIC).InfiniBand},
	"InfiniBand that needs a global header": {1, func(n *NIC, host int) {
		n.InfiniBand(host)
		n.State.NeedsGlobal = true
	}},
	"a bond": {1, func(n *NIC, _ int) { n.State.Bonded = true }},
	// The real one has regions of 2 GiB, and registers about 4 GiB of small pages in all.
	"ionic, scaled down": {8, func(n *NIC, _ int) {
		n.Caps.Vendor, n.Caps.RegionSize, n.Budget = verbs.VendorPensando, 2<<20, 48<<20
	}},
	"EFA": {4, func(n *NIC, _ int) { n.Caps.Vendor, n.NoRC = verbs.VendorAmazon, true }},
}

// hosts stands in for libibverbs. Each listing of devices is that of a new host, numbered 1 and 2 in turn.
type hosts struct {
	Kind
	network *Switch
	listed  int
	nics    []*NIC
}

// Install gives NICs of a kind to the engines that start, one at a time, until the test ends.
func Install(t *testing.T, kind Kind) {
	t.Cleanup(verbs.Use(&hosts{Kind: kind, network: NewSwitch(t)}))
}

// List implements verbs.Library.
func (h *hosts) List() (names []string, _ error) {
	h.nics = Like(h.NICs, h.Shape)(h.network, 1+h.listed%2)
	h.listed++
	for _, n := range h.nics {
		names = append(names, n.name)
	}
	return names, nil
}

// Open implements verbs.Library.
func (h *hosts) Open(name string, _ verbs.Options) (verbs.Device, error) {
	return h.nics[slices.IndexFunc(h.nics, func(n *NIC) bool { return n.name == name })], nil
}
