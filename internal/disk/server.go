package disk

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/pb"
)

const (
	// A slot takes 2 MiB of values, also when that is in many pieces that each need a sector more.
	slotSize = 2<<20 + 256<<10
	slots    = 32
	// WindowSize is the memory that a Server needs.
	WindowSize = slots * slotSize
	// readersPerLoad keeps a disk's queue full when pieces are small.
	readersPerLoad = 4

	// workingPause is how often a reader is told that a slow disk is not a frozen holder.
	workingPause = 200 * time.Millisecond
	// loadTimeout bounds both a load and how long its reader may then keep the slot.
	loadTimeout = 10 * time.Second
)

// Server lets other clients read a disk, as internal/pb/disk.proto says.
type Server struct {
	disk   *Disk
	window []byte
	region uint64
	free   chan int64 // the offsets of the slots that are not in use
	closed chan struct{}
}

// NewServer takes a window of WindowSize bytes, which readers reach as that region.
func NewServer(d *Disk, window []byte, region uint64) *Server {
	s := &Server{disk: d, window: window, region: region, free: make(chan int64, slots), closed: make(chan struct{})}
	for i := range int64(slots) {
		s.free <- i * slotSize
	}
	return s
}

// Close returns when neither the disk nor the window is in use.
func (s *Server) Close() {
	close(s.closed)
	for range slots {
		<-s.free
	}
}

// Serve answers one connection until it ends.
func (s *Server) Serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	framer, load := pb.NewFramer(conn), &pb.Load{}
	receive := func(timeout time.Duration) bool {
		load = &pb.Load{}
		return conn.SetDeadline(time.Now().Add(timeout)) == nil && framer.Receive(load) == nil && fits(load.Pieces) &&
			conn.SetDeadline(time.Now().Add(loadTimeout)) == nil
	}
	for ok := receive(door.IdleTimeout); ok; {
		if len(load.Pieces) == 0 {
			ok = framer.Send(&pb.Loaded{}) == nil && receive(door.IdleTimeout)
			continue
		}
		// The master may still list an earlier holder at this address. "Missing"
		// would have the reader discard a value that the right disk has.
		if load.Disk != s.disk.id.Load() {
			return
		}
		slot, loaded := s.load(framer, load)
		if loaded == nil {
			return
		}
		ok = framer.Send(loaded) == nil && receive(loadTimeout)
		s.free <- slot
	}
}

func fits(pieces []*pb.Piece) bool {
	var total int64
	for _, p := range pieces {
		if total += room(min(p.Length, slotSize)); total > slotSize {
			return false
		}
	}
	return true
}

// load fills a slot, which is then the caller's. It gives nil if the connection fails first.
func (s *Server) load(framer *pb.Framer, load *pb.Load) (slot int64, loaded *pb.Loaded) {
	ticker := time.NewTicker(workingPause)
	defer ticker.Stop()
	for free, done := s.free, chan *pb.Loaded(nil); ; {
		select {
		case slot = <-free:
			free, done = nil, make(chan *pb.Loaded, 1)
			go func() { done <- s.fill(slot, load) }()
			continue
		case loaded = <-done:
			return slot, loaded
		case <-ticker.C:
			if framer.Send(&pb.Loaded{Working: true}) == nil {
				continue
			}
		case <-s.closed:
		}
		if done != nil {
			go func() { // A read of a disk cannot be cancelled.
				<-done
				s.free <- slot
			}()
		}
		return 0, nil
	}
}

func (s *Server) fill(slot int64, load *pb.Load) *pb.Loaded {
	offsets := make([]int64, len(load.Pieces))
	for i, p := range load.Pieces {
		offsets[i], slot = slot, slot+room(p.Length)
	}
	var next atomic.Int64
	var readers sync.WaitGroup
	read := func() {
		for i := next.Add(1) - 1; i < int64(len(offsets)); i = next.Add(1) - 1 {
			at, err := s.disk.read(load.Disk, load.Pieces[i], s.window[offsets[i]:][:room(load.Pieces[i].Length)])
			if offsets[i] += at; err != nil {
				offsets[i] = -1
			}
			if err != nil && !errors.Is(err, errGone) {
				s.disk.log.Warn("a value on disk cannot be read, and becomes a miss; check the disk", "folder", s.disk.dir, "error", err)
			}
		}
	}
	for range min(readersPerLoad, len(offsets)) - 1 {
		readers.Go(read)
	}
	read()
	readers.Wait()
	return &pb.Loaded{Window: s.region, Offsets: offsets}
}
