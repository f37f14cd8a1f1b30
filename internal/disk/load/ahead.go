// This file loads values before they are read. An engine asks which blocks of a prompt exist, and reads
// them a moment later, often from other processes. The disk can work meanwhile, and then stay ahead of the reader.

package load

import (
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// maxWaiting is the most values that wait for memory. Further ones are not loaded ahead.
	maxWaiting = wire.MaxKeys
	// A value may have this part of the memory for loading ahead.
	aheadShare = 4
	// aheadLife is how long a value that has not been read keeps its memory. Writers check too,
	// and read nothing. So this also bounds the disk's wasted work, to one such memory in that time.
	aheadLife = 500 * time.Millisecond
	// turnLife is how long a value waits for memory while nothing that was loaded ahead is being read.
	turnLife     = 100 * time.Millisecond
	aheadLoaders = 4
)

// ahead uses the end of a window as a ring.
//
// Invariant: a value's memory is not reused while it has users. A reader is one until it gives
// its slot back. See TestWhatWasLoadedAheadStaysUntilItsReaderHasAnswered.
type ahead struct {
	disk   Disk
	memory []byte

	mu      sys.Mutex
	known   map[valueID]*early
	waiting []*early
	ring    []*early // those that have memory, in the order in which they got it
	lastUse time.Time
	loaders int
	loading sync.WaitGroup
}

type valueID struct{ disk, file, version uint64 }

// early is a value that is to be read soon.
type early struct {
	valueID
	size, unread uint64
	since        time.Time // of its check, and then of its load
	drops        uint64    // the disk's, before the load
	users        int
	start        int64         // of its memory
	loaded       chan struct{} // nil until it has memory; closed once at and ok are set
	at           int64         // where its bytes begin there
	ok           bool
}

// expect queues whole values.
func (a *ahead) expect(disk uint64, values []*wire.Piece) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.advance()
	for _, v := range values {
		id := valueID{disk, v.File, v.Version}
		if a.known != nil && a.known[id] == nil && len(a.waiting) < maxWaiting && a.fits(v.Length) {
			a.known[id] = &early{valueID: id, size: v.Length, unread: v.Length, since: time.Now()}
			a.waiting = append(a.waiting, a.known[id])
		}
	}
	a.advance()
}

func (a *ahead) fits(size uint64) bool {
	return size <= wire.MaxSize && room(size) <= int64(len(a.memory)/aheadShare)
}

// advance starts as many loads as there are loaders and memory for. The caller holds a.mu.
func (a *ahead) advance() {
	for ; len(a.waiting) > 0; a.waiting = a.waiting[1:] {
		e := a.waiting[0]
		if a.known[e.valueID] != e || min(time.Since(e.since), time.Since(a.lastUse)) > turnLife {
			a.forget(e)
			continue
		}
		if a.loaders == aheadLoaders || !a.place(e) {
			return
		}
		a.loaders++
		e.users, e.since, e.drops, e.loaded = 1, time.Now(), a.disk.Drops(), make(chan struct{})
		a.loading.Go(func() { a.load(e) })
	}
}

func (a *ahead) forget(e *early) {
	if a.known[e.valueID] == e {
		delete(a.known, e.valueID)
	}
}

// place gives a value memory. It takes that from the oldest values, if they have been read or have had their time.
func (a *ahead) place(e *early) bool {
	for need := room(e.size); len(a.ring) > 0; a.ring = a.ring[1:] {
		oldest, newest := a.ring[0], a.ring[len(a.ring)-1]
		e.start = newest.start + room(newest.size)
		if e.start > oldest.start && e.start+need > int64(len(a.memory)) {
			e.start = 0
		}
		if e.start > oldest.start || e.start+need <= oldest.start {
			a.ring = append(a.ring, e)
			return true
		}
		if oldest.users > 0 || oldest.unread > 0 && time.Since(oldest.since) < aheadLife {
			return false
		}
		a.forget(oldest)
	}
	e.start, a.ring = 0, append(a.ring, e)
	return true
}

func (a *ahead) load(e *early) {
	e.at, e.ok = a.disk.Load(e.disk, &wire.Piece{File: e.file, Version: e.version, Length: e.size}, a.memory[e.start:][:room(e.size)])
	close(e.loaded)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loaders--
	if e.users--; !e.ok {
		e.unread = 0
		a.forget(e)
	}
	a.advance()
}

// take returns where a piece is in the memory, or nil if the caller must load it. A value that it returns must be released.
func (a *ahead) take(disk uint64, p *wire.Piece) (offset int64, _ *early) {
	e := a.use(valueID{disk, p.File, p.Version}, p)
	if e == nil {
		return 0, nil
	}
	if <-e.loaded; !e.ok {
		a.release(e)
		return 0, nil
	}
	return e.start + e.at + int64(p.Offset), e
}

func (a *ahead) use(id valueID, p *wire.Piece) *early {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.known[id]
	if e == nil || p.Offset > e.size || p.Length > e.size-p.Offset {
		return nil
	}
	// Either the reader has caught up, or the bytes may be of a write that went wrong and has since been made again.
	if e.loaded == nil || e.drops != a.disk.Drops() {
		e.unread = 0
		a.forget(e)
		return nil
	}
	e.users, e.unread, a.lastUse = e.users+1, e.unread-min(e.unread, p.Length), time.Now()
	return e
}

// release ignores nil.
func (a *ahead) release(values ...*early) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range values {
		if e != nil {
			e.users--
		}
	}
	a.advance()
}

// stop returns when no load is under way, and none will begin.
func (a *ahead) stop() {
	a.mu.Lock()
	a.known, a.waiting = nil, nil
	a.mu.Unlock()
	a.loading.Wait()
}
