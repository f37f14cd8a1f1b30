// This file reads the clock that leases and read windows are timed by.
//
// It is CLOCK_BOOTTIME, because Go's monotonic clock stands still while the
// host is suspended, and a lease that stood still would outlive its promise.

package sys

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Time is a reading of this host's clock. It is always above zero, and means
// nothing on another host.
type Time int64

// Now reads the clock.
func Now() Time {
	if p := Simulated(); p != nil {
		return p.Now()
	}
	var ts unix.Timespec
	// The call cannot block. unix.ClockGettime tells Go's runtime that it may, which in an idle process wakes another thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&ts)), 0); errno != 0 {
		panic("clock: the kernel has no CLOCK_BOOTTIME: " + errno.Error())
	}
	return Time(ts.Nano())
}

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Since returns the time that has passed since t.
func Since(t Time) time.Duration { return Now().Sub(t) }
