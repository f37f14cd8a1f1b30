package sock

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// lot is where long waits are parked: one epoll set for the process, itself
// watched by Go's network poller. A socket is in it only while a call waits, so
// traffic on busy connections wakes nobody else.
type lot struct {
	epoll int

	mu     sync.Mutex
	parked map[int32]parking // by descriptor
}

type parking struct {
	conn   *Conn
	events uint32
}

var (
	theLot  atomic.Pointer[lot]
	opening sync.Mutex
)

// sharedLot opens the lot on first use. A failure is not remembered, since
// descriptors may be free again later.
func sharedLot() (*lot, error) {
	if l := theLot.Load(); l != nil {
		return l, nil
	}
	opening.Lock()
	defer opening.Unlock()
	if l := theLot.Load(); l != nil {
		return l, nil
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
	l := &lot{epoll: fd, parked: map[int32]parking{}}
	go func() { _ = raw.Read(l.wakeReady) }()
	theLot.Store(l)
	return l, nil
}

// wakeReady empties the epoll set. It returns false, to be called again.
func (l *lot) wakeReady(uintptr) bool {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(l.epoll, events[:], 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		l.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			p := l.parked[event.Fd]
			if p.events&unix.POLLIN != 0 {
				p.conn.in.nudge()
			}
			if p.events&unix.POLLOUT != 0 {
				p.conn.out.nudge()
			}
		}
		l.mu.Unlock()
		if n < len(events) {
			return false
		}
	}
}

func (l *lot) enter(c *Conn, s *side) error { return l.change(c, uint32(s.event), 0) }

func (l *lot) leave(c *Conn, s *side) { _ = l.change(c, 0, uint32(s.event)) }

func (l *lot) change(c *Conn, add, remove uint32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	fd := int32(c.fd)
	before := l.parked[fd].events
	after := before&^remove | add
	l.parked[fd] = parking{c, after}
	op := unix.EPOLL_CTL_MOD
	switch {
	case after == 0:
		op = unix.EPOLL_CTL_DEL
		delete(l.parked, fd)
	case before == 0:
		op = unix.EPOLL_CTL_ADD
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(l.epoll, op, c.fd, &unix.EpollEvent{Events: after | unix.EPOLLONESHOT, Fd: fd}))
}
