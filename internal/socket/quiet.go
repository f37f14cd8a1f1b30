package socket

import (
	"cmp"
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxQuietCall bounds one system call of a quiet connection, during which its thread cannot be preempted.
const maxQuietCall = 256 << 10

// Quiet returns conn for use by a process that is mostly idle, and that has many such connections.
//
// Go's own reads and writes tell the runtime that they may block. In an idle process that wakes the runtime's
// monitor thread, which then polls for a millisecond or more. These calls never block, so a quiet
// connection makes them without telling. It still waits in Go's poller, and keeps its deadlines.
func Quiet(conn net.Conn) net.Conn {
	if secured, ok := conn.(*TLS); ok {
		secured.carrier.Conn = Quiet(secured.carrier.Conn)
	} else if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			return &quiet{conn, raw}
		}
	}
	return conn
}

type quiet struct {
	net.Conn
	raw syscall.RawConn
}

func (q *quiet) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := callQuietly(q.raw.Read, unix.SYS_RECVFROM, p, 0)
	if n == 0 {
		err = cmp.Or(err, io.EOF)
	}
	return n, err
}

func (q *quiet) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = callQuietly(q.raw.Write, unix.SYS_SENDTO, p[done:], unix.MSG_NOSIGNAL)
		done += n
	}
	return done, err
}

// callQuietly makes a system call on p, which is not empty, whenever await finds the socket ready, until one succeeds or fails.
func callQuietly(await func(func(fd uintptr) bool) error, trap uintptr, p []byte, flags uintptr) (int, error) {
	var result struct {
		n     uintptr
		errno syscall.Errno
	}
	err := await(func(fd uintptr) bool {
		for result.errno = unix.EINTR; result.errno == unix.EINTR; {
			result.n, _, result.errno = unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(min(len(p), maxQuietCall)), flags, 0, 0)
		}
		return result.errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case result.errno != 0:
		return 0, result.errno
	}
	return int(result.n), nil
}
