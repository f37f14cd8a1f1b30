package socket

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// poller is where long waits are parked: one epoll set for the process, itself
// watched by Go's network poller. A socket is in it only while a call waits, so
// traffic on busy connections wakes nobody else.
type poller struct {
	epoll int

	mu     sync.Mutex
	parked map[int32]parking // by descriptor
}

type parking struct {
	conn   *Conn
	events uint32
}

var (
	thePoller atomic.Pointer[poller]
	opening   sync.Mutex
)

// sharedPoller opens the poller on first use. A failure is not remembered, since
// descriptors may be free again later.
func sharedPoller() (*poller, error) {
	if p := thePoller.Load(); p != nil {
		return p, nil
	}
	opening.Lock()
	defer opening.Unlock()
	if p := thePoller.Load(); p != nil {
		return p, nil
	}
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w; if descriptors ran out, raise ulimit -n", err)
	}
	nonblock := unix.SetNonblock(fd, true) // Only then does os.NewFile hand it to the poller.
	file := os.NewFile(uintptr(fd), "epoll")
	raw, err := file.SyscallConn()
	if err := errors.Join(nonblock, err, file.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(fmt.Errorf("watch an epoll set: %w", err), file.Close())
	}
	p := &poller{epoll: fd, parked: map[int32]parking{}}
	go func() { _ = raw.Read(p.wakeReady) }()
	thePoller.Store(p)
	return p, nil
}

// wakeReady empties the epoll set. It returns false, to be called again.
func (p *poller) wakeReady(uintptr) bool {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(p.epoll, events[:], 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		p.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			waiting := p.parked[event.Fd]
			if waiting.events&unix.POLLIN != 0 {
				waiting.conn.in.nudge()
			}
			if waiting.events&unix.POLLOUT != 0 {
				waiting.conn.out.nudge()
			}
		}
		p.mu.Unlock()
		if n < len(events) {
			return false
		}
	}
}

func (p *poller) enter(c *Conn, s *side) error { return p.change(c, uint32(s.event), 0) }

func (p *poller) leave(c *Conn, s *side) { _ = p.change(c, 0, uint32(s.event)) }

func (p *poller) change(c *Conn, add, remove uint32) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	fd := int32(c.fd)
	before := p.parked[fd].events
	after := before&^remove | add
	p.parked[fd] = parking{c, after}
	op := unix.EPOLL_CTL_MOD
	switch {
	case after == 0:
		op = unix.EPOLL_CTL_DEL
		delete(p.parked, fd)
	case before == 0:
		op = unix.EPOLL_CTL_ADD
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, c.fd, &unix.EpollEvent{Events: after | unix.EPOLLONESHOT, Fd: fd}))
}
