package socket

import (
	"net"
	"strings"

	"golang.org/x/sys/unix"
)

// unpace takes a connection within one host off BBR, if that is the system's
// choice. BBR paces a burst by what it learnt from earlier ones, which slows a
// transfer of a few megabytes by a third and protects no network here. Between
// hosts the choice stays the operator's.
func unpace(fd int, local, remote net.Addr) {
	from, _ := local.(*net.TCPAddr)
	to, _ := remote.(*net.TCPAddr)
	if from == nil || to == nil || !to.IP.IsLoopback() && !to.IP.Equal(from.IP) {
		return
	}
	if name, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); strings.HasPrefix(name, "bbr") {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // Every user may choose it.
	}
}
