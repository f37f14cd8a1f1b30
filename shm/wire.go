// Package shm moves ranges by copying to and from a mapped segment: that of a
// holder on the same host, or the process's own.
//
// A peer gets a segment's memfd over a Unix socket, from a process of the same
// user only, and behind socket.ProtoMemory. One connection stands for one mapping, and is
// a link. Its messages are words, as link.Words encodes them:
//
//	hello:    cluster | session | region
//	answer:   engine id | status | size | may write | populated      (with the memfd)
//	populate: first chunk | chunks
//	answer:   first chunk | chunks that now exist | populated
//
// The holder asks a peer to stop by shutting down its half of the connection.
//
// Invariant: a peer shuts down its own half only when its last copy has ended.
// That, or the end of its process, is the only sign that it writes no more: a
// mapping cannot be taken away. See TestACopyInFlightRemainsUntilItEnds.
//
// It is a building block, and may change between releases.
package shm

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	helloWords     = 3
	welcomeWords   = 5
	populateWords  = 2
	populatedWords = 3

	// maxPopulate bounds the chunks in one request, so that the answers come
	// often enough to show progress.
	maxPopulate = 8
)

// socketAddr is abstract, so that it needs no folder and leaves nothing behind.
func socketAddr(socket uint64) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@mooncake-%016x", socket)}
}

// process is the other end of a connection.
type process struct {
	pidfd *os.File // nil where the kernel offers none
	fd    uintptr  // pidfd's number
}

// sameUser returns the other end's process, provided that it is this user's.
func sameUser(conn *net.UnixConn, uid int) (p process, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return p, err
	}
	if failed := raw.Control(func(fd uintptr) { p, err = peerOf(int(fd), uid) }); failed != nil {
		return p, failed
	}
	return p, err
}

func peerOf(socket, uid int) (process, error) {
	cred, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return process{}, os.NewSyscallError("getsockopt", err)
	}
	if int(cred.Uid) != uid {
		return process{}, fmt.Errorf("it runs as user %d and this process as user %d", cred.Uid, uid)
	}
	pidfd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if err != nil { // Linux before 6.5
		pidfd, err = unix.PidfdOpen(int(cred.Pid), 0)
	}
	if err != nil {
		return process{}, nil
	}
	return processOf(pidfd), nil
}

func processOf(pidfd int) process {
	_ = unix.SetNonblock(pidfd, true) // Only then does os.NewFile hand it to the poller.
	return process{os.NewFile(uintptr(pidfd), "pidfd"), uintptr(pidfd)}
}

// ended asks the kernel, and so knows before onExit does. It must not be called after close.
func (p process) ended() bool { return p.pidfd != nil && hasExited(p.fd) }

// onExit calls do if the process ends before close. The connection alone does
// not show that, because a forked child keeps it open.
func (p process) onExit(do func()) {
	if p.pidfd == nil {
		return
	}
	go func() {
		if raw, err := p.pidfd.SyscallConn(); err == nil && raw.Read(hasExited) == nil {
			do()
		}
	}()
}

func hasExited(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func (p process) close() {
	if p.pidfd != nil {
		_ = p.pidfd.Close()
	}
}

// hangUp closes conn in a way that the other end sees even if a forked child holds a copy.
func hangUp(conn *net.UnixConn) {
	_ = conn.CloseWrite()
	_ = conn.Close()
}
