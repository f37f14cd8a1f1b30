// This file plays the other end of a connection for fuzz tests.

package testutil

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// patience tells a hang from a loaded machine.
const patience = time.Minute

// Exchange runs handle on a socket whose other end sends input and no more, and
// returns all that handle sent. It fails the test if handle does not return.
func Exchange(t *testing.T, input []byte, handle func(net.Conn)) []byte {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, theirs := connOf(t, fds[0]), connOf(t, fds[1])
	defer ours.Close()
	var running sync.WaitGroup
	running.Go(func() {
		defer theirs.Close()
		handle(theirs)
	})
	running.Go(func() {
		_, _ = ours.Write(input) // The handler may hang up first.
		_ = ours.CloseWrite()
	})
	_ = ours.SetDeadline(time.Now().Add(patience))
	output, err := io.ReadAll(ours)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the handler goes on after the end of its input")
	}
	running.Wait()
	return output
}

func connOf(t *testing.T, fd int) *net.UnixConn {
	t.Helper()
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		t.Fatal(err)
	}
	return conn.(*net.UnixConn)
}
