// This file keeps the background population of segments from starving other work. The ranks of a host start
// together, and each would otherwise keep several threads busy while the engines load and the members join.
//
// A low priority would do that too, but a thread that is kept waiting holds a chunk that a put may need,
// and locks of the kernel and of Go's runtime. A thread that rests holds nothing.

package segment

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A thread that has waited for longer than keptWaiting has had to give up its processor.
	keptWaiting = time.Millisecond
	// It then rests for restFactor times as long as it has waited, so the more threads want the processor, the less each takes.
	restFactor  = 15
	longestRest = time.Second
)

// restAfter returns how long a thread rests after a step in which it has waited that long.
func restAfter(waited time.Duration) time.Duration {
	if waited <= keptWaiting {
		return 0
	}
	return min(restFactor*waited, longestRest)
}

// waitIn runs step, and returns for how much of that time the thread did not run.
func waitIn(step func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began, used := time.Now(), threadTime()
	step()
	return time.Since(began) - (threadTime() - used)
}

// threadTime is the processor time that the calling thread has used.
func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // Linux always has this clock.
	return time.Duration(used.Nano())
}
