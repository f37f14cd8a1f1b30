package verbs

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
)

// This file has what the kernel knows of a port and libibverbs does not tell. It only guides
// choices, so whatever cannot be read counts as unknown.

func rateOf(device string, port int) (gbps float64) {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/rate", device, port))
	_, _ = fmt.Sscanf(string(text), "%g Gb/sec", &gbps)
	return gbps
}

// interfaceOf describes the network interface that a RoCE GID comes from.
func interfaceOf(index int, gid netip.Addr) (subnet netip.Prefix, bonded bool) {
	link, err := net.InterfaceByIndex(index)
	if err != nil {
		return subnet, false
	}
	addresses, _ := link.Addrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == gid.Unmap() {
			subnet = prefix.Masked()
		}
	}
	_, err = os.Stat(filepath.Join("/sys/class/net", link.Name, "bonding"))
	return subnet, err == nil
}
