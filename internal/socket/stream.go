// This file lets a Conn run on a connection that has no descriptor, such as one of a
// network in memory. It waits only on channels and timers, so it works in virtual time.

package socket

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// transferStream is transferPlain without system calls.
func (c *Conn) transferStream(ctx context.Context, s *side, bufs [][]byte, least int) (int, error) {
	return c.run(ctx, s, least, func(int) (int, error) {
		if bufs = Trim(bufs, 0); len(bufs) == 0 {
			return 0, io.ErrShortBuffer
		}
		n, err := c.moveOnStream(ctx, s, bufs[0])
		if bufs = Trim(bufs, n); n > 0 {
			return n, nil // An error that came with the bytes comes again at the next call.
		}
		return 0, err
	})
}

// moveOnStream makes one blocking read or write, and interrupts it on the events that
// end a wait in park. EINTR tells run to see which event it was.
func (c *Conn) moveOnStream(ctx context.Context, s *side, buf []byte) (n int, err error) {
	if err := c.checkFloor(); err != nil {
		return 0, err
	}
	defer c.noteWait(now())
	move, setDeadline := c.stream.Read, c.stream.SetReadDeadline
	if s == &c.out {
		move, setDeadline = c.stream.Write, c.stream.SetWriteDeadline
	}
	_ = setDeadline(time.Time{})
	moved := make(chan struct{})
	go func() {
		defer close(moved)
		n, err = move(buf)
	}()
	var tick, stalled <-chan time.Time
	if c.hasFloor() {
		tick = time.After(c.stall / stallTicks) // Silence is below any floor.
	} else if c.stall > 0 {
		stalled = time.After(c.stall)
	}
	var why error = unix.EINTR
	select {
	case <-moved:
	case <-s.wake:
	case <-s.expired():
	case <-ctx.Done():
	case <-tick:
	case <-stalled:
		why = ErrStalled
	}
	_ = setDeadline(longAgo)
	<-moved // Only now is the buffer the caller's again.
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = why
	}
	return n, err
}
