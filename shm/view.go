package shm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// followPause is how often a peer asks how far the holder's population has got.
const followPause = 50 * time.Millisecond

var errStopped = fmt.Errorf("%w: the mapping was given up", ErrUnavailable)

// view is a peer's use of one region.
//
// Invariant: it touches only pages that the holder has created. A page is
// charged to the cgroup that touches it first, and this process has not
// budgeted for another's segment. See TestAPeerTouchesOnlyWhatTheHolderHasPopulated.
type view struct {
	stall time.Duration
	life  context.Context
	stop  context.CancelCauseFunc
	users sync.WaitGroup
	ready chan struct{} // closed once grant is set
	grant *grant

	populated atomic.Uint64 // the holder's Segment.Populated, as last heard

	mu       sys.Mutex
	exists   []bool        // by chunk: those populated on request
	answered chan struct{} // closed by the answer to the one open request; nil without one
}

func newView(parent context.Context, stall time.Duration) *view {
	v := &view{stall: stall, ready: make(chan struct{})}
	v.life, v.stop = context.WithCancelCause(parent)
	return v
}

// serve puts g to use, and returns when the view has been stopped by either end.
func (v *view) serve(g *grant) {
	v.grant = g
	v.exists = make([]bool, chunksIn(int64(len(g.mapping.Bytes()))))
	v.populated.Store(g.populated)
	close(v.ready)
	g.holder.onExit(func() { v.stop(errStopped) })
	go v.listen()
	v.prefault()
	<-v.life.Done()
}

// err says why the view has stopped.
func (v *view) err() error {
	if cause := context.Cause(v.life); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return errStopped
}

func (v *view) move(ctx context.Context, op transport.Op, device *gpu.Device, run []transport.Range) error {
	select {
	case <-v.ready:
	default:
		if err := v.await(ctx, v.ready); err != nil {
			return err
		}
	}
	// The mapping outlives its holder, so a put would be acknowledged and yet lost.
	if v.grant.holder.ended() {
		v.stop(errStopped)
		return v.err()
	}
	if op == transport.Write && !v.grant.mayWrite {
		return transport.ErrRevoked
	}
	memory := v.grant.mapping.Bytes()
	if err := checkBounds(run, memory); err != nil {
		return err
	}
	for i := range run {
		if r := &run[i]; len(r.Local) > 0 && r.Offset+uint64(len(r.Local)) > v.populated.Load() {
			if err := v.ensure(ctx, r.Offset/segment.Chunk, (r.Offset+uint64(len(r.Local))-1)/segment.Chunk+1); err != nil {
				return err
			}
		}
	}
	if err := copyOn(ctx, v.life, device, op, memory, run); !errors.Is(err, errInterrupted) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return v.err()
}

func (v *view) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-v.life.Done():
		return v.err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ensure returns when the chunks from first up to end exist.
func (v *view) ensure(ctx context.Context, first, end uint64) error {
	for {
		v.mu.Lock()
		for first < end && (v.exists[first] || first*segment.Chunk < v.populated.Load()) {
			first++
		}
		v.mu.Unlock()
		if first == end {
			return nil
		}
		answered := v.ask(first, min(end-first, maxPopulate))
		if err := socket.Patiently(ctx, v.stall, func(ctx context.Context) error { return v.await(ctx, answered) }); err != nil {
			return err
		}
	}
}

// ask sends a request unless one is open, and returns the event of the open
// one's answer. With one at a time, the socket never fills and sending never waits.
func (v *view) ask(first, count uint64) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.answered == nil {
		v.answered = make(chan struct{})
		if _, err := v.grant.conn.Write(link.Words(first, count)); err != nil {
			v.stop(errStopped)
		}
	}
	return v.answered
}

// listen takes the holder's answers, until it asks us to stop.
func (v *view) listen() {
	defer v.stop(errStopped)
	for {
		answer, err := link.ReadWords(v.grant.conn, populatedWords)
		if err != nil || !v.record(answer[0], answer[1], answer[2]) {
			return
		}
	}
}

func (v *view) record(first, count, populated uint64) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.answered == nil || transport.CheckBounds(first, count, uint64(len(v.exists))) != nil {
		return false
	}
	for i := range count {
		v.exists[first+i] = true
	}
	v.populated.Store(populated)
	close(v.answered)
	v.answered = nil
	return true
}

// prefault fills the page tables behind the holder's population, since a copy
// that takes page faults runs at a fraction of the speed.
func (v *view) prefault() {
	size := uint64(len(v.grant.mapping.Bytes()))
	for offset := uint64(0); offset < size && v.life.Err() == nil; {
		if offset < v.populated.Load() {
			if v.grant.mapping.Prefault(int64(offset)) != nil {
				return // Copies will fault the rest in.
			}
			offset += segment.Chunk
			continue
		}
		select {
		case <-time.After(followPause):
			_ = v.await(v.life, v.ask(0, 0))
		case <-v.life.Done():
		}
	}
}
