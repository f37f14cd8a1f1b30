package socket

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A call that finds its socket not ready waits in three stages, each cheaper to
// stay in and dearer to leave than the last:
//
//  1. A small read spins for up to spinTime, yielding its core. When bytes come, no thread has to be woken.
//  2. It blocks its thread in poll for up to blockTime. The kernel then has to wake that thread.
//  3. It parks its goroutine in the poller, and holds no thread.
//
// Only a few calls may be in the first two stages at once, so threads stay few,
// and an idle connection ends in the third, where it costs nothing.
const (
	spinTime  = 150 * time.Microsecond
	blockTime = time.Millisecond
	// maxSpinRead is the largest read that spins. The sender of a larger one needs the core more than its reader does.
	maxSpinRead = 64 << 10
	// maxSpinPause is the most waits that go without spinning after spins in vain.
	maxSpinPause = 255
	// stallTicks is the number of parts in which a stall timeout is counted.
	// Each counts as one however long it took, so the time for which this
	// process was frozen is not held against the peer.
	stallTicks = 8
)

// ErrStalled reports that the other end made no progress for the stall timeout, or fell below the floor.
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
	if err := c.checkFloor(); err != nil {
		return err
	}
	if s == &c.in && bytes <= maxSpinRead && c.spinner.spin(c.fd) {
		return nil
	}
	began := now()
	ready := block(c.fd, s.event)
	if c.noteWait(began); ready {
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
	poller, err := sharedPoller()
	if err != nil {
		return err
	}
	defer poller.leave(c, s)
	if err := poller.enter(c, s); err != nil {
		return err
	}
	var tick <-chan time.Time
	expired := s.expired()
	for quiet, backlog := 0, math.MinInt; quiet < stallTicks; quiet++ {
		if c.stall > 0 {
			tick = time.After(c.stall / stallTicks)
		}
		began, ticked := now(), false
		select {
		case <-s.wake:
		case <-expired:
		case <-ctx.Done():
		case <-tick:
			ticked = true
		}
		if c.noteWait(began); !ticked || ready(c.fd, s.event) {
			return nil
		}
		if c.hasFloor() {
			return nil // Silence is below any floor, and the next wait checks that.
		}
		// On a slow or lossy network, bytes may cross for a long time before the socket is ready.
		before := backlog
		if backlog = c.backlog(); backlog < before {
			quiet = -1
		}
	}
	return ErrStalled
}

// expired returns a channel that receives at the deadline, or nil if there is none.
func (s *side) expired() <-chan time.Time {
	if deadline := s.deadline.Load(); deadline != 0 {
		return time.After(time.Duration(deadline) - now())
	}
	return nil
}

// Patiently runs step, which cannot report progress, and cancels it with
// ErrStalled once this process has been awake for the stall timeout.
func Patiently(ctx context.Context, stall time.Duration, step func(context.Context) error) error {
	// The step does not get ctx's deadline. A dial would time out by that deadline a
	// moment before ctx ends, and the caller would take that for the peer's fault.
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
