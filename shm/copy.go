package shm

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

const (
	// A thread copies a piece between looks at the contexts. Pieces shrink toward
	// the end of a job that has helpers, so that its threads meet seldom and yet finish together.
	minPiece, maxPiece = 64 << 10, 1 << 20
	pieceShare         = 16
	// minShare is the least that is worth waking a thread for.
	minShare = 512 << 10
	// A batch of this size is a job, and what it writes to a segment goes past the caches: nobody needs that soon.
	minJob = 256 << 10
	// joinSpin is how long a caller spins for the helpers' last pieces. It
	// usually saves the caller's thread from going to sleep.
	joinSpin = 50 * time.Microsecond
)

// helpers bounds the threads that join callers' copies, in the whole process.
// A few saturate the memory bus.
var helpers = make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)-1)

func checkBounds(run []transport.Range, memory []byte) error {
	for i := range run {
		if err := transport.CheckBounds(run[i].Offset, uint64(len(run[i].Local)), uint64(len(memory))); err != nil {
			return err
		}
	}
	return nil
}

// errInterrupted reports a copy that ended early because its call or its link did.
var errInterrupted = errors.New("the copy was interrupted")

// copyOn is copyRanges for ranges in the memory of device, or in the host's if that is nil.
func copyOn(call, link context.Context, device *gpu.Device, op transport.Op, memory []byte, run []transport.Range) error {
	if device == nil {
		return copyRanges(call, link, op, memory, run)
	}
	return staging.CopyDevice(device, func() error {
		if call.Err() != nil || link.Err() != nil {
			return errInterrupted
		}
		return nil
	})(op, memory, run)
}

// copyRanges copies between memory and ranges that lie within it. It fails if the
// call or the link ends first, or with EFAULT if a range is not mapped. In any case,
// no thread is still copying when it returns.
func copyRanges(call, link context.Context, op transport.Op, memory []byte, run []transport.Range) error {
	span := transport.SpanOf(run)
	if span.Len() < minJob {
		if call.Err() != nil || link.Err() != nil {
			return errInterrupted
		}
		return sys.CatchFault(func() { copySpan(op, memory, span, false) })
	}
	j := &job{call: call, link: link, op: op, memory: memory, rest: span}
	return j.run()
}

// job is a copy that threads share piece by piece, so a helper that starts late
// or never holds nobody up.
type job struct {
	call, link context.Context
	op         transport.Op
	memory     []byte

	mu        sys.Mutex
	rest      transport.Span
	fault     error
	recruited int

	// copying counts the pieces that are taken and not done. The caller spins on it,
	// and then sleeps on done, which has the same count.
	copying atomic.Int32
	done    sync.WaitGroup
}

// run is the caller's part. It looks for helpers before each piece, since other copies may have had them all at first.
func (j *job) run() error {
	for more := true; more; more = j.copyPiece() {
		j.recruit()
	}
	return j.finish()
}

func (j *job) recruit() {
	j.mu.Lock()
	before := j.recruited
	for j.recruited < j.rest.Len()/minShare-1 && tryHelper() {
		j.recruited++
	}
	fresh := j.recruited - before
	j.mu.Unlock()
	for range fresh {
		go func() {
			for j.copyPiece() {
			}
			<-helpers
		}()
	}
	if fresh > 0 {
		// Go's scheduler keeps the newest goroutine for this thread, which is about to be busy, and other threads sleep
		// before they steal it. An empty goroutine takes that place, so that no helper starts late.
		go func() {}()
	}
}

func tryHelper() bool {
	select {
	case helpers <- struct{}{}:
		return true
	default:
		return false
	}
}

// copyPiece reports false if there was no piece to copy.
func (j *job) copyPiece() bool {
	span, ok := j.take()
	if !ok {
		return false
	}
	if err := sys.CatchFault(func() { copySpan(j.op, j.memory, span, true) }); err != nil {
		j.mu.Lock()
		j.rest, j.fault = transport.Span{}, err
		j.mu.Unlock()
	}
	j.done.Done()
	j.copying.Add(-1)
	return true
}

// take hands out the next piece. Once it has refused it always refuses, which
// keeps a late helper away from the caller's memory.
func (j *job) take() (transport.Span, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.rest.Len() == 0 || j.call.Err() != nil || j.link.Err() != nil {
		return transport.Span{}, false
	}
	j.copying.Add(1)
	j.done.Add(1)
	if j.recruited == 0 {
		return j.rest.Take(maxPiece), true
	}
	return j.rest.Take(min(max(j.rest.Len()/pieceShare, minPiece), maxPiece)), true
}

// finish waits for the helpers' pieces, and fails unless all was copied.
func (j *job) finish() error {
	for start := time.Now(); j.copying.Load() > 0; {
		if time.Since(start) > joinSpin {
			break
		}
	}
	j.done.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	complete := j.rest.Len() == 0
	j.rest, j.memory = transport.Span{}, nil
	if !complete {
		return errInterrupted
	}
	return j.fault
}

func copySpan(op transport.Op, memory []byte, span transport.Span, bulk bool) {
	defer fence()
	for span.Len() > 0 {
		r := span.Next(maxPiece)
		switch remote := memory[r.Offset:][:len(r.Local)]; {
		case op != transport.Write:
			fetch(r.Local, remote, bulk)
		case bulk:
			stream(remote, r.Local)
		default:
			copy(remote, r.Local)
		}
	}
}
