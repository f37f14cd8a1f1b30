package rdma

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const sysfsDevices = "/sys/class/infiniband"

// Place is where in a host a NIC or some memory is.
type Place struct {
	// Node is the NUMA node, or -1 if it is unknown or there are several.
	Node int
	// PCI is the device's folder under /sys/devices, or empty for host memory.
	PCI string
}

// nearness ranks a NIC for some memory: each PCIe bridge that they share counts,
// and the same NUMA node counts for less than any.
func nearness(nic, memory Place) (score int) {
	if memory.Node >= 0 && nic.Node == memory.Node {
		score = 1
	}
	ours, theirs := strings.Split(nic.PCI, "/"), strings.Split(memory.PCI, "/")
	for i := 0; i < min(len(ours), len(theirs)) && ours[i] == theirs[i]; i++ {
		if strings.Contains(ours[i], ":") { // Only buses and bridges have such names.
			score += 2
		}
	}
	return score
}

func placeOfDevice(name string) Place { return placeOf(filepath.Join(sysfsDevices, name, "device")) }

// placeOf reads the place of the PCI device that a link in sysfs leads to.
func placeOf(link string) Place {
	place := Place{Node: -1}
	place.PCI, _ = filepath.EvalSymlinks(link)
	text, _ := os.ReadFile(filepath.Join(link, "numa_node"))
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		place.Node = node
	}
	return place
}

// placeOfMemory samples the pages of host memory that is populated.
func placeOfMemory(address, length uint64) Place {
	const (
		samples    = 8
		nodeOfPage = 3 // MPOL_F_NODE | MPOL_F_ADDR
	)
	place := Place{Node: -1}
	for i := range uint64(samples) {
		var node int32
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0,
			uintptr(address+length/samples*i), nodeOfPage, 0)
		if errno != 0 || i > 0 && int(node) != place.Node {
			return Place{Node: -1}
		}
		place.Node = int(node)
	}
	return place
}
