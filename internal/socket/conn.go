// This file has Conn, a TCP connection built for short exchanges and vectored I/O.
//
// Callers are often foreign threads inside a cgo callback. Their goroutines are
// locked to their threads, so a wait in Go's network poller costs two thread
// wake-ups for each reply. A Conn therefore keeps its descriptor out of that
// poller, and waits in three stages: see wait.go.
//
// One goroutine may read while another writes. Close and the deadline setters
// may be called at any time.

package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// maxVectors is the kernel's limit on buffers in one call (IOV_MAX).
	maxVectors = 1024
	// maxCall bounds one system call, so that Close and cancellation are noticed
	// soon even when the other end keeps up.
	maxCall = 4 << 20
)

// Conn implements net.Conn.
type Conn struct {
	fd            int
	stream        net.Conn // takes the place of fd if the connection has no descriptor
	local, remote net.Addr
	stall         time.Duration
	account       account
	in, out       side
	spinner       spinner   // guarded by in.mu
	tls           *tlsLayer // nil without TLS

	closing   atomic.Bool
	closeOnce sys.Once
}

// side is the state of one direction.
type side struct {
	// mu is held throughout a call. Close takes it, so that the descriptor's
	// number is not reused under a call.
	mu       sys.Mutex
	event    int16
	deadline atomic.Int64  // as of now(); 0 for none
	wake     chan struct{} // tells a parked call to look again
	vectors  []unix.Iovec
}

// Wrap takes over a connection. Whether it succeeds or not, the caller must neither use nor close conn afterwards.
func Wrap(conn net.Conn) (*Conn, error) {
	secured, _ := conn.(*TLS)
	if secured != nil {
		conn = secured.carrier.Conn
	}
	c := &Conn{local: conn.LocalAddr(), remote: conn.RemoteAddr()}
	if socket, ok := conn.(syscall.Conn); ok {
		defer func() { _ = conn.Close() }() // That takes it out of Go's poller; the duplicate stays open.
		if _, err := sharedPoller(); err != nil {
			return nil, err
		}
		fd, err := duplicate(socket)
		if err != nil {
			return nil, fmt.Errorf("take over a connection: %w; if descriptors ran out, raise ulimit -n", err)
		}
		c.fd = fd
		unpace(fd, c.local, c.remote)
	} else {
		c.fd, c.stream = -1, conn
	}
	c.in.event, c.in.wake = unix.POLLIN, make(chan struct{}, 1)
	c.out.event, c.out.wake = unix.POLLOUT, make(chan struct{}, 1)
	if secured != nil {
		c.adopt(secured)
	}
	return c, nil
}

func duplicate(socket syscall.Conn) (fd int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	if failed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); failed != nil {
		return 0, failed
	}
	return fd, err
}

// SetStallTimeout makes calls fail with ErrStalled after d without progress.
// Zero means never. It must not be called during a read or a write.
func (c *Conn) SetStallTimeout(d time.Duration) { c.stall = d }

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	return c.ReadAtLeast(context.Background(), [][]byte{p}, min(1, len(p)))
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	return c.transfer(context.Background(), &c.out, [][]byte{p}, len(p), 0)
}

// ReadAtLeast fills bufs in order until it has read least bytes or more. It
// trims what it has filled off the slices in bufs, so another call continues.
func (c *Conn) ReadAtLeast(ctx context.Context, bufs [][]byte, least int) (int, error) {
	return c.transfer(ctx, &c.in, bufs, least, 0)
}

// ReadFull fills all of bufs, trimming them as ReadAtLeast does.
func (c *Conn) ReadFull(ctx context.Context, bufs ...[]byte) error {
	_, err := c.transfer(ctx, &c.in, bufs, size(bufs), 0)
	return err
}

// WriteAll writes all of bufs, trimming them as ReadAtLeast does.
func (c *Conn) WriteAll(ctx context.Context, bufs ...[]byte) error {
	_, err := c.transfer(ctx, &c.out, bufs, size(bufs), 0)
	return err
}

// WriteAhead is WriteAll for bytes that may wait for the next write to share a
// packet with.
func (c *Conn) WriteAhead(ctx context.Context, bufs ...[]byte) error {
	_, err := c.transfer(ctx, &c.out, bufs, size(bufs), unix.MSG_MORE)
	return err
}

// CanSendFile reports whether SendFile may be used. It needs a socket, without TLS.
func (c *Conn) CanSendFile() bool { return c.tls == nil && c.stream == nil }

// SendFile writes length bytes of a file without copying them. The kernel reads
// the file's pages after the call has returned.
func (c *Conn) SendFile(ctx context.Context, file int, offset int64, length int) error {
	if !c.CanSendFile() {
		return errors.ErrUnsupported
	}
	_, err := c.run(ctx, &c.out, length, func(done int) (int, error) {
		return unix.Sendfile(c.fd, file, &offset, min(length-done, maxCall))
	})
	return err
}

func size(bufs [][]byte) int {
	total := 0
	for _, b := range bufs {
		total += len(b)
	}
	return total
}

func (c *Conn) transfer(ctx context.Context, s *side, bufs [][]byte, least int, flags uintptr) (int, error) {
	if c.tls != nil {
		return c.tls.move(ctx, s, bufs, least)
	}
	return c.transferPlain(ctx, s, bufs, least, flags)
}

func (c *Conn) transferPlain(ctx context.Context, s *side, bufs [][]byte, least int, flags uintptr) (int, error) {
	if c.stream != nil {
		return c.transferStream(ctx, s, bufs, least)
	}
	trap := uintptr(unix.SYS_RECVMSG)
	if s == &c.out {
		trap, flags = unix.SYS_SENDMSG, flags|unix.MSG_NOSIGNAL
	}
	return c.run(ctx, s, least, func(int) (int, error) {
		vectors := s.gather(bufs)
		if len(vectors) == 0 {
			return 0, io.ErrShortBuffer
		}
		header := unix.Msghdr{Iov: &vectors[0]}
		header.SetIovlen(len(vectors))
		n, _, errno := unix.Syscall(trap, uintptr(c.fd), uintptr(unsafe.Pointer(&header)), flags)
		clear(vectors) // The caller may unmap that memory, and Go may then reuse its addresses.
		if errno != 0 {
			return 0, errno
		}
		bufs = Trim(bufs, int(n))
		return int(n), nil
	})
}

// gather lists as much of bufs as one system call should take, merging neighbours.
func (s *side) gather(bufs [][]byte) []unix.Iovec {
	s.vectors = s.vectors[:0]
	var end uintptr
	for room := maxCall; len(bufs) > 0 && room > 0 && len(s.vectors) < maxVectors; bufs = bufs[1:] {
		n := min(len(bufs[0]), room)
		if n == 0 {
			continue
		}
		start := uintptr(unsafe.Pointer(&bufs[0][0]))
		if start != end {
			s.vectors = append(s.vectors, unix.Iovec{Base: &bufs[0][0]})
		}
		last := &s.vectors[len(s.vectors)-1]
		last.SetLen(int(last.Len) + n)
		end, room = start+uintptr(n), room-n
	}
	return s.vectors
}

// Trim drops the first n bytes of bufs in place, and returns the slices that are left.
func Trim(bufs [][]byte, n int) [][]byte {
	for len(bufs) > 0 && n >= len(bufs[0]) {
		n -= len(bufs[0])
		bufs[0], bufs = nil, bufs[1:]
	}
	if len(bufs) > 0 {
		bufs[0] = bufs[0][n:]
	}
	return bufs
}

// run repeats a non-blocking system call until it has moved least bytes.
func (c *Conn) run(ctx context.Context, s *side, least int, call func(done int) (int, error)) (done int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for done < least {
		if err := c.interrupted(ctx, s); err != nil {
			return done, err
		}
		n, err := call(done)
		switch errno, _ := err.(syscall.Errno); { //nolint:errorlint // System calls return bare numbers.
		case errno == unix.EINTR:
		case errno == unix.EAGAIN:
			if err := c.wait(ctx, s, least); err != nil {
				return done, err
			}
		case err != nil:
			return done, err
		case n == 0 && c.closing.Load():
			return done, net.ErrClosed
		case n == 0:
			return done, io.EOF
		default:
			if done += n; c.hasFloor() {
				c.account.moved += n
			}
		}
	}
	return done, nil
}

func (c *Conn) interrupted(ctx context.Context, s *side) error {
	if c.closing.Load() {
		return net.ErrClosed
	}
	if deadline := s.deadline.Load(); deadline != 0 && int64(now()) >= deadline {
		return os.ErrDeadlineExceeded
	}
	return ctx.Err()
}

// Close ends the calls in progress and returns once they have let go of their
// buffers. Bytes that have arrived but were not read are never delivered.
func (c *Conn) Close() (err error) {
	c.closeOnce.Do(func() {
		c.closing.Store(true)
		if c.stream != nil {
			err = c.stream.Close()
		} else {
			// Unlike close, shutdown wakes waiters, and works though a forked child
			// holds a copy of the descriptor.
			_ = unix.Shutdown(c.fd, unix.SHUT_RDWR)
		}
		c.in.nudge()
		c.out.nudge()
		if s := c.tls; s != nil {
			s.reading.mu.Lock()
			defer s.reading.mu.Unlock()
			s.writing.mu.Lock()
			defer s.writing.mu.Unlock()
		}
		c.in.mu.Lock()
		defer c.in.mu.Unlock()
		c.out.mu.Lock()
		defer c.out.mu.Unlock()
		if c.stream == nil {
			err = unix.Close(c.fd)
		}
	})
	return err
}

// DropUnsent makes Close discard what the peer has not taken. The kernel would otherwise go on sending it,
// and keep a slow link full for minutes.
func (c *Conn) DropUnsent() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if c.stream == nil && !c.closing.Load() {
		_ = unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.in.setDeadline(t)
	c.out.setDeadline(t)
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(t)
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(t)
	return nil
}

func (s *side) setDeadline(t time.Time) {
	var deadline time.Duration
	if !t.IsZero() {
		deadline = cmp.Or(t.Sub(epoch), 1) // It may be negative: virtual time starts before the epoch.
	}
	s.deadline.Store(int64(deadline))
	s.nudge()
}

func (s *side) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
