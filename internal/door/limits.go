package door

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/guard"
)

const (
	// greetingTimeout is how long a caller has to get through its door.
	greetingTimeout = 10 * time.Second
	// IdleTimeout is how long a handler keeps a connection on which nothing happens.
	// Callers make a new one when they next need it.
	IdleTimeout = 10 * time.Minute
	// deadTimeout is how long the kernel keeps a connection whose other end has vanished.
	deadTimeout = 2 * time.Minute

	maxConnections = 1 << 17
	maxGreetings   = 1 << 13
	// raftReserve is room beyond the limit, so that clients cannot crowd a group apart.
	raftReserve = 64
)

// limits bounds a port's connections: those that are through a door, and those still in greeting.
type limits struct{ admitted, greeting int }

func limitsOfProcess() limits {
	return limits{guard.Descriptors(maxConnections, 2), guard.Descriptors(maxGreetings, 8)}
}

// dropDeadPeers sets deadTimeout, which accepted connections inherit. Go's own
// keep-alive probes cover only a connection with nothing left to send.
func dropDeadPeers(listener net.Listener) {
	socket, ok := listener.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadTimeout.Milliseconds()))
		})
	}
}
