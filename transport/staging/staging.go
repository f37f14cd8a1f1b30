// Package staging moves memory that a path cannot use directly, by way of
// buffers that it can. It is a building block, and may change between releases.
package staging

import (
	"cmp"
	"context"
	"sync"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

const (
	// A call needs one buffer, and each of its helpers another. All helpers together get only maxExtra, so that
	// a few calls which are stuck on a dead peer leave buffers for others.
	maxBuffers, maxExtra = 64, 32
	// A call that would fill few buffers goes in smaller pieces, down to this size,
	// so that copying and moving still overlap.
	minPiece = 1 << 20
)

// Buffer is memory that the path can use.
type Buffer struct {
	Bytes []byte
	Free  func()
}

// Copy copies between the caller's memory and buffer, at each range's Offset:
// into the buffer for a Write, and out of it for a Read. It returns when it is done.
type Copy func(op transport.Op, buffer []byte, ranges []transport.Range) error

// CopyHost is the Copy for memory that the CPU can reach.
func CopyHost(op transport.Op, buffer []byte, ranges []transport.Range) error {
	return sys.CatchFault(func() {
		for _, r := range ranges {
			if op == transport.Write {
				copy(buffer[r.Offset:], r.Local)
			} else {
				copy(r.Local, buffer[r.Offset:])
			}
		}
	})
}

// CopyDevice returns the Copy for the memory of a GPU. If wanted is not nil, a copy
// ends early with the first error that it returns.
func CopyDevice(d *gpu.Device, wanted func() error) Copy {
	return func(op transport.Op, buffer []byte, ranges []transport.Range) error {
		to := gpu.ToDevice
		if op == transport.Write {
			to = gpu.ToHost
		}
		return d.Copy(to, buffer, len(ranges), func(i int) (uint64, []byte) { return ranges[i].Offset, ranges[i].Local }, wanted)
	}
}

// Pool makes buffers as they are needed, and reuses them. It is safe for concurrent use.
type Pool struct {
	workers  int
	allocate func() (Buffer, error)
	places   chan struct{} // has an item for each slot in use
	extra    chan struct{} // has an item for each helper that has or awaits a slot

	mu   sys.Mutex
	idle []*slot
}

// slot is a buffer with the lists that describe its present contents.
type slot struct {
	Buffer
	copies, moves []transport.Range
}

// NewPool returns an empty pool. A call uses up to workers buffers, so that some
// are being copied while others are on the wire.
func NewPool(workers int, allocate func() (Buffer, error)) *Pool {
	return &Pool{workers: workers, allocate: allocate, places: make(chan struct{}, maxBuffers), extra: make(chan struct{}, maxExtra)}
}

// Warm makes sure of a buffer ahead of its use. A failure is left for Move to report.
func (p *Pool) Warm() {
	if s, err := p.take(context.Background()); err == nil {
		p.giveBack(s)
	}
}

// Close frees the buffers. No call may be in progress.
func (p *Pool) Close() {
	for _, s := range p.idle {
		s.Free()
	}
	p.idle = nil
}

func (p *Pool) take(ctx context.Context) (*slot, error) {
	select {
	case p.places <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		s := p.idle[n-1]
		p.idle = p.idle[:n-1]
		return s, nil
	}
	buffer, err := p.allocate()
	if err != nil {
		<-p.places
		return nil, err
	}
	return &slot{Buffer: buffer}, nil
}

func (p *Pool) giveBack(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
	<-p.places
}

// job is one call, which workers share a piece at a time.
type job struct {
	op   transport.Op
	copy Copy
	path transport.Mover
	size int // of a piece

	mu   sys.Mutex
	rest transport.Span
	err  error
}

// Move moves ranges over path, as transport.Mover does.
func (p *Pool) Move(ctx context.Context, op transport.Op, ranges []transport.Range, copier Copy, path transport.Mover) error {
	s, err := p.take(ctx)
	if err != nil {
		return err
	}
	j := &job{op: op, copy: copier, path: path, rest: transport.SpanOf(ranges)}
	j.size = min(len(s.Bytes), max(minPiece, j.rest.Len()/(2*p.workers)))
	// Helpers are optional, so none is waited for that has no buffer yet.
	waiting, giveUp := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	for range min(p.workers-1, (j.rest.Len()-1)/j.size) {
		helpers.Go(func() {
			select {
			case p.extra <- struct{}{}:
				defer func() { <-p.extra }()
			case <-waiting.Done():
				return
			}
			if s, err := p.take(waiting); err == nil {
				j.work(ctx, s)
				p.giveBack(s)
			}
		})
	}
	j.work(ctx, s)
	p.giveBack(s)
	giveUp()
	helpers.Wait()
	return j.err
}

func (j *job) work(ctx context.Context, s *slot) {
	for err := error(nil); j.next(s, err); {
		if j.op == transport.Write {
			if err = j.copy(j.op, s.Bytes, s.copies); err == nil {
				err = j.path.Move(ctx, j.op, s.moves)
			}
		} else if err = j.path.Move(ctx, j.op, s.moves); err == nil {
			err = j.copy(j.op, s.Bytes, s.copies)
		}
		clear(s.copies) // The caller may unmap that memory, and Go may then reuse its addresses.
	}
}

// next records how the last piece went, and lays the next one out in s if there is one.
func (j *job) next(s *slot, last error) bool {
	j.mu.Lock()
	j.err = cmp.Or(j.err, last)
	piece := j.rest.Take(j.size)
	failed := j.err != nil
	j.mu.Unlock()
	if failed || piece.Len() == 0 {
		return false
	}
	s.copies, s.moves = s.copies[:0], s.moves[:0]
	for used := 0; piece.Len() > 0; {
		r := piece.Next(len(s.Bytes))
		s.copies = append(s.copies, transport.Range{Offset: uint64(used), Local: r.Local})
		r.Local = s.Bytes[used : used+len(r.Local)]
		s.moves, used = append(s.moves, r), used+len(r.Local)
	}
	return true
}
