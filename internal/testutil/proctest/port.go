package proctest

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Port returns a loopback TCP port that stays the test's until it ends, also
// while the process that listens there is down.
//
// A socket that is bound, but not listening, keeps the kernel from handing
// the port to anyone else. With SO_REUSEADDR, which Go's listeners set too,
// it still lets a server listen there by number.
func Port(t testing.TB) int {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("reserve a port: %v", err)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	check(err)
	return bound.(*unix.SockaddrInet4).Port
}
