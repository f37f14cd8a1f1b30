package socket

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// greetingTimeout is how long a caller has to greet and to prove its credentials.
	greetingTimeout = 10 * time.Second
	// IdleTimeout is how long a handler keeps a connection on which nothing happens.
	// Callers make a new one when they next need it.
	IdleTimeout = 10 * time.Minute
	// deadTimeout is how long the kernel keeps a connection whose other end has vanished.
	deadTimeout = 2 * time.Minute

	maxConnections = 1 << 17
	maxGreetings   = 1 << 13
	maxRaft        = 64
	// greetingGrace is how long a caller may take to greet before a later one can push it out.
	greetingGrace = 100 * time.Millisecond
)

// limits bounds a port's descriptors: those of the connections that a handler serves, and of those still in
// greeting. raft is room beyond the first, so that clients cannot keep a group's members from connecting.
type limits struct{ admitted, greeting, raft int }

func limitsOfProcess() limits {
	return limits{Descriptors(maxConnections, 2), Descriptors(maxGreetings, 8), Descriptors(maxRaft, 16)}
}

// MaxClients is how many clients a master's port has room for. Each needs two connections, and together
// they may take half of the process's descriptors.
func MaxClients() int { return Descriptors(maxConnections/2, 4) }

// limitsOfMaster adds an eighth of the descriptors for the connections that are not among a client's two.
func limitsOfMaster() limits {
	l := limitsOfProcess()
	l.admitted += l.admitted / 4
	return l
}

// dropDeadPeers sets deadTimeout, which accepted connections inherit. Go's own
// keep-alive probes cover only a connection with nothing left to send.
func dropDeadPeers(listener net.Listener) { setDeadTimeout(listener, deadTimeout) }

// awaitGreetings has the kernel hold back a connection until its first bytes have come, or for greetingTimeout. A
// caller that is slow to send them, as on a host whose ranks all start at once, then cannot be pushed out meanwhile.
func awaitGreetings(listener net.Listener) {
	control(listener, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, int(greetingTimeout.Seconds()))
	})
}

// SetDeadTimeout makes the kernel end a connection from Dial once what was written has gone unacknowledged for
// that long. It does the same if the other end leaves its window closed for that long.
func SetDeadTimeout(conn net.Conn, timeout time.Duration) { setDeadTimeout(beneathTLS(conn), timeout) }

func setDeadTimeout(socket any, timeout time.Duration) {
	control(socket, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
	})
}

// Acknowledged returns how many bytes of a connection from Dial have reached the other end, or 0 if it cannot tell.
func Acknowledged(conn net.Conn) (n uint64) {
	conn = beneathTLS(conn)
	if simulated, ok := conn.(interface{ Acknowledged() uint64 }); ok {
		return simulated.Acknowledged()
	}
	control(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			n = info.Bytes_acked
		}
	})
	return n
}

func beneathTLS(conn net.Conn) net.Conn {
	if secured, ok := conn.(*TLS); ok {
		return secured.carrier.Conn
	}
	return conn
}

// control calls use with a socket's descriptor, if it has one.
func control(socket any, use func(fd int)) {
	if conn, ok := socket.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
