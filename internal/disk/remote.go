package disk

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/transport"
)

const (
	// loadsPerRead is how many slots one call keeps busy, so that the disk works while it copies.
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
}

// Remote reads a holder's disk. It is safe for concurrent use.
type Remote struct {
	Address  string
	Security security.Config
	// Disk is the id that Join gave it.
	Disk uint64
	// Stall is how long the holder may say nothing.
	Stall time.Duration
	// Copy reads ranges of the holder's memory.
	Copy func(context.Context, []transport.Range) error

	mu     sync.Mutex
	idle   []*connection
	closed bool
}

type connection struct {
	net.Conn
	*pb.Framer
}

// batch is what fits a slot.
type batch struct {
	pieces []*pb.Piece
	room   int64
	copies []pieceCopy
}

type pieceCopy struct {
	piece  int
	offset uint64 // in the piece
	local  []byte
}

// plan covers the wants with pieces. Wants that follow each other share them.
func plan(wants []Want) (batches []*batch) {
	b := &batch{room: slotSize}
	for _, w := range wants {
		for len(w.Local) > 0 {
			first := w.Offset / Block * Block
			n := min(uint64(len(w.Local)), first+maxPiece-w.Offset)
			end := min(w.Size, (w.Offset+n+Block-1)/Block*Block)
			if !b.extend(&w, first, end) {
				if b.room+room(end-first) > slotSize {
					b = &batch{}
					batches = append(batches, b)
				}
				b.pieces = append(b.pieces, &pb.Piece{File: w.File, Version: w.Version, Offset: first, Length: end - first})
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
	if grown > slotSize {
		return false
	}
	p.Length, b.room = length, grown
	return true
}

// Read fills the wants, except those of the versions that it returns, which the
// disk lacks or has damaged.
func (r *Remote) Read(ctx context.Context, wants []Want) (missing map[uint64]bool, err error) {
	var mu sync.Mutex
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
		workers.Go(func() { r.work(ctx, next) })
	}
	workers.Wait()
	return missing, err
}

// work does batches on one connection, and reports each to next.
//
// Invariant: a copy counts only once the holder has answered a later message on
// the same connection. Until then it may have timed us out and reused the slot.
func (r *Remote) work(ctx context.Context, next func(lacking []uint64, failure error) *batch) {
	b := next(nil, nil)
	if b == nil {
		return
	}
	conn, loaded, err := r.first(ctx, b)
	for err == nil && b != nil {
		var lacking []uint64
		if lacking, err = r.copyOut(ctx, b, loaded); err == nil {
			b = next(lacking, nil)
			loaded, err = r.call(ctx, conn, b)
		}
	}
	if err != nil {
		next(nil, err)
	}
	r.putAway(conn, err == nil)
}

// first tries a new connection if an idle one has died.
func (r *Remote) first(ctx context.Context, b *batch) (*connection, *pb.Loaded, error) {
	if conn := r.takeIdle(); conn != nil {
		loaded, err := r.call(ctx, conn, b)
		if timeout := net.Error(nil); err == nil || errors.As(err, &timeout) && timeout.Timeout() {
			return conn, loaded, err
		}
		_ = conn.Close()
	}
	dialling, cancel := context.WithTimeout(ctx, r.Stall)
	defer cancel()
	dialled, err := door.Dial(dialling, r.Address, door.Disk, r.Security)
	if err != nil {
		return nil, nil, err
	}
	conn := &connection{dialled, pb.NewFramer(dialled)}
	loaded, err := r.call(ctx, conn, b)
	return conn, loaded, err
}

// call loads a batch, or with nil only gives the slot back.
func (r *Remote) call(ctx context.Context, conn *connection, b *batch) (*pb.Loaded, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	load, loaded := &pb.Load{Disk: r.Disk}, &pb.Loaded{Working: true}
	if b != nil {
		load.Pieces = b.pieces
	}
	err := errors.Join(conn.SetDeadline(time.Now().Add(r.Stall)), conn.Send(load))
	for err == nil && loaded.Working {
		err = errors.Join(conn.SetDeadline(time.Now().Add(max(r.Stall, 2*workingPause))), conn.Receive(loaded))
	}
	if err == nil && len(loaded.Offsets) != len(load.Pieces) {
		err = errBadAnswer
	}
	return loaded, err
}

func (r *Remote) copyOut(ctx context.Context, b *batch, loaded *pb.Loaded) (lacking []uint64, err error) {
	ranges := make([]transport.Range, 0, len(b.copies))
	for _, c := range b.copies {
		if at := loaded.Offsets[c.piece]; at < 0 {
			lacking = append(lacking, b.pieces[c.piece].Version)
		} else {
			ranges = append(ranges, transport.Range{Region: transport.RegionID(loaded.Window), Offset: uint64(at) + c.offset, Local: c.local})
		}
	}
	return lacking, r.Copy(ctx, ranges)
}

func (r *Remote) takeIdle() (conn *connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.idle); n > 0 {
		conn, r.idle = r.idle[n-1], r.idle[:n-1]
	}
	return conn
}

func (r *Remote) putAway(conn *connection, sound bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if sound && !r.closed && len(r.idle) < loadsPerRead {
		r.idle = append(r.idle, conn)
	} else if conn != nil {
		_ = conn.Close()
	}
}

// Close closes the connections, as they become idle.
func (r *Remote) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.idle {
		_ = conn.Close()
	}
	r.idle, r.closed = nil, true
}
