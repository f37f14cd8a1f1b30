package load

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// loadsPerRead is how many slots one call keeps busy, so that the disk works while it copies. More would
	// read up to a tenth faster. But a few long or frozen reads would then hold all of a disk's slots, and on a slow
	// link the copies would outlast loadTimeout.
	loadsPerRead = 6
	maxPiece     = 2 << 20
)

var errBadAnswer = errors.New("the holder's answer about its disk is malformed; run the same release everywhere")

// Want is a range of a value, and the memory for it.
type Want struct {
	File, Version uint64
	// Size is that of the whole value.
	Size, Offset uint64
	Local        []byte
	// Ahead only has the holder start to load the whole value. All the wants of a call have it, or none.
	Ahead bool
}

// Copy pairs the caller's memory with as many bytes at an offset in the holder's window.
type Copy struct {
	Offset uint64
	Local  []byte
}

// Reader reads the disks at one address. It is safe for concurrent use.
type Reader struct {
	life  context.Context
	dial  func(context.Context) (net.Conn, error)
	stall time.Duration
	copy  func(ctx context.Context, window uint64, copies []Copy) error
	pool  *socket.Pool[*connection]
}

type connection struct {
	socket.Slot[net.Conn]
	framer *wire.Framer
}

// NewReader returns a reader whose connections come from dial, and last until life ends. The
// holder may say nothing for as long as stall. The function copyOut reads the holder's memory.
func NewReader(life context.Context, dial func(context.Context) (net.Conn, error), stall time.Duration,
	copyOut func(ctx context.Context, window uint64, copies []Copy) error,
) *Reader {
	// More connections than a window has slots would only queue at the holder.
	return &Reader{life, dial, stall, copyOut, socket.NewPool(slots, func(int) *connection { return new(connection) })}
}

// CloseIdle closes the connections that no call is using.
func (r *Reader) CloseIdle() { r.pool.Trim(0) }

// batch is what fits a slot.
type batch struct {
	pieces []*wire.Piece
	room   int64
	copies []pieceCopy
	ahead  []*wire.Piece
}

type pieceCopy struct {
	piece  int
	offset uint64 // in the piece
	local  []byte
}

// plan covers the wants with pieces. Wants that follow each other share them.
func plan(wants []Want) (batches []*batch) {
	b := &batch{room: SlotSize}
	for _, w := range wants {
		if w.Ahead {
			b.ahead, batches = append(b.ahead, &wire.Piece{File: w.File, Version: w.Version, Length: w.Size}), []*batch{b}
		}
		for len(w.Local) > 0 {
			first := w.Offset / Block * Block
			n := min(uint64(len(w.Local)), first+maxPiece-w.Offset)
			end := min(w.Size, (w.Offset+n+Block-1)/Block*Block)
			if !b.extend(&w, first, end) {
				if b.room+room(end-first) > SlotSize {
					b = &batch{}
					batches = append(batches, b)
				}
				b.pieces = append(b.pieces, &wire.Piece{File: w.File, Version: w.Version, Offset: first, Length: end - first})
				b.room += room(end - first)
			}
			last := len(b.pieces) - 1
			b.copies = append(b.copies, pieceCopy{last, w.Offset - b.pieces[last].Offset, w.Local[:n]})
			w.Offset, w.Local = w.Offset+n, w.Local[n:]
		}
	}
	return batches
}

// extend makes the last piece cover first to end, if it reaches that far and the slot allows.
func (b *batch) extend(w *Want, first, end uint64) bool {
	if len(b.pieces) == 0 {
		return false
	}
	p := b.pieces[len(b.pieces)-1]
	if p.Version != w.Version || p.File != w.File || first < p.Offset || first > p.Offset+p.Length {
		return false
	}
	length := max(p.Length, end-p.Offset)
	grown := b.room - room(p.Length) + room(length)
	if grown > SlotSize {
		return false
	}
	p.Length, b.room = length, grown
	return true
}

// Read fills the wants from the disk with that id. It leaves out and returns the
// versions that the disk lacks or has damaged.
func (r *Reader) Read(ctx context.Context, disk uint64, wants []Want) (missing map[uint64]bool, err error) {
	var mu sys.Mutex
	var workers sync.WaitGroup
	batches, missing := plan(wants), map[uint64]bool{}
	next := func(lacking []uint64, failure error) (b *batch) {
		mu.Lock()
		defer mu.Unlock()
		for _, version := range lacking {
			missing[version] = true
		}
		if err = cmp.Or(err, failure); err == nil && len(batches) > 0 {
			b, batches = batches[0], batches[1:]
		}
		return b
	}
	for range min(loadsPerRead, len(batches)) {
		workers.Go(func() { r.work(ctx, disk, next) })
	}
	workers.Wait()
	r.pool.Trim(loadsPerRead)
	return missing, err
}

// work does batches on one connection, and reports each to next.
//
// Invariant: a copy counts only once the holder has answered a later message on the same
// connection. Until then it may have timed us out and reused the slot. See
// TestACopyCountsOnlyOnceTheHolderHasAnsweredAgain.
func (r *Reader) work(ctx context.Context, disk uint64, next func(lacking []uint64, failure error) *batch) {
	b := next(nil, nil)
	if b == nil {
		return
	}
	conn, err := r.pool.Take(ctx, nil)
	if err != nil {
		next(nil, err)
		return
	}
	defer r.pool.Put(conn)
	loaded, err := r.first(ctx, conn, disk, b)
	for err == nil && b != nil && b.ahead == nil {
		var lacking []uint64
		if lacking, err = r.copyOut(ctx, b, loaded); err == nil {
			b = next(lacking, nil)
			loaded, err = r.call(ctx, conn, disk, b)
		}
	}
	if err == nil {
		return
	}
	next(nil, err)
	conn.Disconnect()
	// Unless the fault is this caller's, those in the queue would each wait as long for the same end.
	if ctx.Err() == nil && (loaded == nil || errors.Is(err, socket.ErrStalled)) {
		r.pool.FailQueue()
		r.pool.Trim(0)
	}
}

// first is call on a connection that may not exist yet, or may have died while it was idle.
func (r *Reader) first(ctx context.Context, conn *connection, disk uint64, b *batch) (*wire.Loaded, error) {
	if conn.Connected() {
		loaded, err := r.call(ctx, conn, disk, b)
		if timeout := net.Error(nil); err == nil || errors.As(err, &timeout) && timeout.Timeout() {
			return loaded, err
		}
	}
	dialling, cancel := context.WithTimeout(ctx, r.stall)
	defer cancel()
	if err := conn.Connect(dialling, r.life, r.dial); err != nil {
		return nil, err
	}
	conn.framer = wire.NewFramer(conn.Conn)
	return r.call(ctx, conn, disk, b)
}

// call loads a batch, or with nil only gives the slot back. After an error the answer is nil.
func (r *Reader) call(ctx context.Context, conn *connection, disk uint64, b *batch) (*wire.Loaded, error) {
	raw := conn.Conn
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	load, loaded := &wire.Load{Disk: disk}, &wire.Loaded{Working: true}
	if b != nil {
		load.Pieces, load.Ahead = b.pieces, b.ahead
	}
	err := errors.Join(raw.SetDeadline(time.Now().Add(r.stall)), conn.framer.Send(load))
	for err == nil && loaded.Working {
		err = errors.Join(raw.SetDeadline(time.Now().Add(max(r.stall, 2*workingPause))), conn.framer.Receive(loaded))
	}
	if err != nil {
		return nil, err
	}
	if len(loaded.Offsets) != len(load.Pieces) {
		return nil, errBadAnswer
	}
	return loaded, nil
}

func (r *Reader) copyOut(ctx context.Context, b *batch, loaded *wire.Loaded) (lacking []uint64, err error) {
	copies := make([]Copy, 0, len(b.copies))
	for _, c := range b.copies {
		if at := loaded.Offsets[c.piece]; at < 0 {
			lacking = append(lacking, b.pieces[c.piece].Version)
		} else {
			copies = append(copies, Copy{uint64(at) + c.offset, c.local})
		}
	}
	return lacking, r.copy(ctx, loaded.Window, copies)
}
