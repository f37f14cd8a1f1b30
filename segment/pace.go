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

// waitIn runs step, and returns for how long the thread was kept from its processor meanwhile.
func waitIn(step func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began, before := time.Now(), threadUsage()
	step()
	return threadUsage().waitSince(before, time.Since(began))
}

// usage is the kernel's account of a thread.
type usage struct {
	ran       time.Duration
	preempted int64 // how often
}

func threadUsage() usage {
	var u unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &u) // It fails only on a bad argument.
	return usage{time.Duration(u.Utime.Nano() + u.Stime.Nano()), u.Nivcsw}
}

// waitSince is 0 for a thread that was not preempted, since that has waited for a lock or a page if at all.
func (u usage) waitSince(before usage, took time.Duration) time.Duration {
	if u.preempted == before.preempted {
		return 0
	}
	return took - (u.ran - before.ran)
}
