package sock

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A call that finds its socket not ready waits in three stages, each cheaper to
// stay in and dearer to leave than the last:
//
//  1. A small read spins for up to spinTime, yielding its core. No thread has to be woken.
//  2. It blocks its thread in poll for up to blockTime. One has to be.
//  3. It parks its goroutine in the lot, and holds no thread.
//
// Only a few calls may be in the first two stages at once, so threads stay few,
// and an idle connection ends in the third, where it costs nothing.
const (
	spinTime  = 150 * time.Microsecond
	blockTime = time.Millisecond
	// The sender of more than this needs the core more than its reader does.
	maxSpinRead = 64 << 10
	// maxSpinPause is the most waits that go without spinning after spins in vain.
	maxSpinPause = 255
	// stallTicks is the number of parts in which a stall timeout is counted.
	// Each counts as one however long it took, so the time for which this
	// process was frozen is not held against the peer.
	stallTicks = 8
)

// ErrStalled reports that the other end made no progress for the stall timeout.
var ErrStalled = errors.New("the peer makes no progress; it may be frozen, overloaded or cut off")

var (
	epoch = time.Now()

	spinners = quota{limit: int32(min(runtime.GOMAXPROCS(0)/2, 4))}
	blockers = quota{limit: int32(min(runtime.GOMAXPROCS(0), 8))}
)

func now() time.Duration { return time.Since(epoch) }

type quota struct {
	limit int32
	used  atomic.Int32
}

func (q *quota) take() bool {
	if q.used.Add(1) > q.limit {
		q.release()
		return false
	}
	return true
}

func (q *quota) release() { q.used.Add(-1) }

// wait returns nil when the system call is worth another try.
func (c *Conn) wait(ctx context.Context, s *side, bytes int) error {
	if s == &c.in && bytes <= maxSpinRead && c.spinner.spin(c.fd) || block(c.fd, s.event) {
		return nil
	}
	return c.park(ctx, s)
}

// spinner stops spinning for a while when that does not pay: the peer is far
// away or idle, or other work takes the core that is yielded.
type spinner struct{ skip, pause int }

func (s *spinner) spin(fd int) bool {
	if s.skip > 0 {
		s.skip--
		return false
	}
	if !spinners.take() {
		return false
	}
	defer spinners.release()
	for end := now() + spinTime; now() < end; {
		if ready(fd, unix.POLLIN) {
			s.pause /= 2
			return true
		}
		// The kernel often wakes the peer on this very core.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	s.skip, s.pause = s.pause, min(2*s.pause+1, maxSpinPause)
	return false
}

func ready(fd int, event int16) bool {
	poll, timeout := unix.PollFd{Fd: int32(fd), Events: event}, unix.Timespec{}
	n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return errno == 0 && n > 0
}

func block(fd int, event int16) bool {
	if !blockers.take() {
		return false
	}
	defer blockers.release()
	timeout := unix.NsecToTimespec(int64(blockTime))
	n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: event}}, &timeout, nil)
	return err == nil && n > 0
}

func (c *Conn) park(ctx context.Context, s *side) error {
	lot, err := sharedLot()
	if err != nil {
		return err
	}
	defer lot.leave(c, s)
	if err := lot.enter(c, s); err != nil {
		return err
	}
	var expired, tick <-chan time.Time
	if deadline := s.deadline.Load(); deadline != 0 {
		expired = time.After(time.Duration(deadline) - now())
	}
	for quiet, unsent := 0, -1; quiet < stallTicks; quiet++ {
		if c.stall > 0 {
			tick = time.After(c.stall / stallTicks)
		}
		select {
		case <-s.wake:
			return nil
		case <-expired:
			return nil
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if ready(c.fd, s.event) {
			return nil
		}
		// On a slow link, the peer's taking of what was written earlier is progress too.
		if n, err := unix.IoctlGetInt(c.fd, unix.SIOCOUTQ); err == nil {
			if n < unsent {
				quiet = -1
			}
			unsent = n
		}
	}
	return ErrStalled
}

// Patiently runs step, which cannot report progress, and cancels it with
// ErrStalled once this process has been awake for the stall timeout.
func Patiently(ctx context.Context, stall time.Duration, step func(context.Context) error) error {
	// The step is not shown the deadline. A dial would time out by it a moment
	// before ctx ends, and that would pass for the peer's fault.
	inner, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	go func() {
		for range stallTicks {
			select {
			case <-inner.Done():
				return
			case <-ctx.Done():
				cancel(ctx.Err())
				return
			case <-time.After(stall / stallTicks):
			}
		}
		cancel(ErrStalled)
	}()
	err := step(inner)
	if err != nil && inner.Err() != nil {
		return context.Cause(inner)
	}
	return err
}
