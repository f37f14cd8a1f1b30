// Package load is the protocol by which clients read a holder's disk. Its messages are
// in internal/wire/disk.proto. It is apart from package disk so that the engine, which
// runs both ends, does not link Pebble.
//
// A reader asks the holder to load pieces of values. The holder reads and checks them in a
// slot of its window, which is memory that it exposes. The reader copies them from there
// over its usual path, and its next message gives the slot back.
package load

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// Block is the part of a value that one checksum covers, so that a ranged read need not load it all.
	Block = 64 << 10
	// Sector is the alignment that a disk needs of the memory which it loads into.
	Sector = 4096

	// SlotSize takes 2 MiB of values, also when that is in many pieces that each need a sector more.
	SlotSize = 2<<20 + 256<<10
	slots    = 32
	// WindowSize is the memory that a Server needs for each disk. With more, it loads values ahead of their reads.
	WindowSize = slots * SlotSize
	// readersPerLoad keeps a disk's queue full when pieces are small.
	readersPerLoad = 4

	// workingPause is how often a reader is told that a slow disk is not a frozen holder.
	workingPause = 200 * time.Millisecond
	// loadTimeout bounds both a load and how long its reader may then keep the slot.
	loadTimeout = 10 * time.Second
)

// room is the most memory that loading a piece of that length takes.
func room(length uint64) int64 { return (int64(length)+Sector-1)/Sector*Sector + Sector }

// Disk is what a Server needs of a disk. It is safe for concurrent use.
type Disk interface {
	// ID returns the disk's id in its present cluster.
	ID() uint64
	// Drops counts the times that records were dropped. Until the next, a file and a version name the same bytes.
	Drops() uint64
	// Load reads and checks a piece, provided that the disk still has that id. The memory is
	// aligned, and a sector longer than the piece's sectors. It returns where the piece starts there.
	Load(id uint64, piece *wire.Piece, into []byte) (at int64, ok bool)
}

// Server serves the disks behind one port. The zero value has none.
type Server struct {
	mu      sys.Mutex
	windows []*window
}

// window is a disk with the memory that it loads into.
type window struct {
	disk    Disk
	bytes   []byte
	region  uint64
	free    chan int64 // the offsets of the slots that are not in use
	removed chan struct{}
	ahead   ahead
	// borrowed has, for each slot, the values that its reader was sent to in place of the slot. Some may be nil.
	borrowed [slots][]*early
}

// Add serves a disk through at least WindowSize bytes of memory, which readers reach as that region.
// The function that it returns undoes this, and returns when neither disk nor memory is in use.
func (s *Server) Add(d Disk, memory []byte, region uint64) (remove func()) {
	w := &window{disk: d, bytes: memory, region: region, free: make(chan int64, slots), removed: make(chan struct{})}
	w.ahead = ahead{disk: d, memory: memory[WindowSize:], known: map[valueID]*early{}}
	for i := range int64(slots) {
		w.free <- i * SlotSize
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.windows = append(s.windows, w)
	return func() {
		s.mu.Lock()
		s.windows = slices.DeleteFunc(s.windows, func(other *window) bool { return other == w })
		s.mu.Unlock()
		close(w.removed)
		w.ahead.stop()
		for range slots {
			<-w.free
		}
	}
}

// find returns the window of the disk with that id, or nil.
func (s *Server) find(id uint64) *window {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.windows {
		if w.disk.ID() == id {
			return w
		}
	}
	return nil
}

// Serve answers one connection until it ends.
func (s *Server) Serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	framer, load := wire.NewFramer(conn), &wire.Load{}
	receive := func(timeout time.Duration) bool {
		load = &wire.Load{}
		return conn.SetDeadline(time.Now().Add(timeout)) == nil && framer.Receive(load) == nil && Fits(load.Pieces) &&
			conn.SetDeadline(time.Now().Add(loadTimeout)) == nil
	}
	for ok := receive(socket.IdleTimeout); ok; {
		w := s.find(load.Disk)
		if w != nil && len(load.Ahead) > 0 {
			w.ahead.expect(load.Disk, load.Ahead)
		}
		if len(load.Pieces) == 0 {
			ok = framer.Send(&wire.Loaded{}) == nil && receive(socket.IdleTimeout)
			continue
		}
		// The master may still list an earlier holder at this address. We hang up, since
		// the answer "missing" would have the reader discard a value that the right disk has.
		if w == nil {
			return
		}
		slot, loaded := w.load(framer, load)
		if loaded == nil {
			return
		}
		ok = framer.Send(loaded) == nil && receive(loadTimeout)
		w.giveBack(slot)
	}
}

func (w *window) giveBack(slot int64) {
	w.ahead.release(w.borrowed[slot/SlotSize]...)
	w.free <- slot
}

// Fits reports whether pieces may be one load, which is when they fit a slot.
func Fits(pieces []*wire.Piece) bool {
	var total int64
	for _, p := range pieces {
		if total += room(min(p.Length, SlotSize)); total > SlotSize {
			return false
		}
	}
	return true
}

// load fills a slot, which is then the caller's. It gives nil if the connection fails first.
func (w *window) load(framer *wire.Framer, load *wire.Load) (int64, *wire.Loaded) {
	var slot int64
	ticker := time.NewTicker(workingPause)
	defer ticker.Stop()
	for free, done := w.free, chan *wire.Loaded(nil); ; {
		select {
		case slot = <-free:
			free, done = nil, make(chan *wire.Loaded, 1)
			go func() { done <- w.fill(slot, load) }()
			continue
		case loaded := <-done:
			return slot, loaded
		case <-ticker.C:
			if framer.Send(&wire.Loaded{Working: true}) == nil {
				continue
			}
		case <-w.removed:
		}
		if done != nil {
			go func() { // A read of a disk cannot be cancelled.
				<-done
				w.giveBack(slot)
			}()
		}
		return 0, nil
	}
}

func (w *window) fill(slot int64, load *wire.Load) *wire.Loaded {
	offsets, borrowed := make([]int64, len(load.Pieces)), make([]*early, len(load.Pieces))
	w.borrowed[slot/SlotSize] = borrowed
	for i, p := range load.Pieces {
		offsets[i], slot = slot, slot+room(p.Length)
	}
	var next atomic.Int64
	var readers sync.WaitGroup
	read := func() {
		for i := next.Add(1) - 1; i < int64(len(offsets)); i = next.Add(1) - 1 {
			if at, e := w.ahead.take(load.Disk, load.Pieces[i]); e != nil {
				offsets[i], borrowed[i] = WindowSize+at, e
			} else if at, ok := w.disk.Load(load.Disk, load.Pieces[i], w.bytes[offsets[i]:][:room(load.Pieces[i].Length)]); ok {
				offsets[i] += at
			} else {
				offsets[i] = -1
			}
		}
	}
	for range min(readersPerLoad, len(offsets)) - 1 {
		readers.Go(read)
	}
	read()
	readers.Wait()
	return &wire.Loaded{Window: w.region, Offsets: offsets}
}
