// This file decides who keeps a connection when a port has no room for all.
//
// A port may use a share of the process's descriptors, and each connection that it serves has a place in
// that room. When the room is full, a new connection takes the place of one that can be done without, and
// is refused only if there is none. The handlers say which those are. Otherwise whoever came first would
// keep all that it had, however little it needed it, and nobody else could get in.

package socket

import (
	"net"
	"sync/atomic"
	"time"
)

// candidates is how many places are compared to find one that gives way. In a larger room they are a random sample.
const candidates = 1024

// Place is a connection's share of its port's descriptors. It does not give way until its handler calls GiveWayAfter.
type Place struct {
	server *Server
	used   atomic.Int64 // as of now()

	// These are guarded by server.mu.
	descriptors int
	hangUp      func()
	givesWay    bool
	grace       time.Duration
}

// GiveWayAfter lets a full port end the connection once it has been unused for grace. Of several such
// connections the port ends one with the shortest grace, and of those the one that was used longest ago.
func (p *Place) GiveWayAfter(grace time.Duration) {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	p.givesWay, p.grace = true, grace
}

// Use notes that the connection is in use.
func (p *Place) Use() { p.used.Store(int64(now())) }

// Watch returns conn, but with a call of Use for each read that returns.
func (p *Place) Watch(conn net.Conn) net.Conn { return watched{conn, p} }

type watched struct {
	net.Conn
	place *Place
}

func (w watched) Read(b []byte) (int, error) {
	defer w.place.Use()
	return w.Conn.Read(b)
}

// EndWith makes the port call hangUp to end the connection. A handler needs it if closing the connection
// that it was given would not free its descriptors, as after Wrap. If the port has already ended the
// connection, hangUp is called at once.
func (p *Place) EndWith(hangUp func()) {
	s := p.server
	s.mu.Lock()
	_, held := s.places[p]
	if held {
		p.hangUp = hangUp
	}
	s.mu.Unlock()
	if !held {
		hangUp()
	}
}

// Grow takes room for one more descriptor, and reports whether there was any.
func (p *Place) Grow() bool {
	s := p.server
	s.mu.Lock()
	_, held := s.places[p]
	var ended *Place
	if held {
		ended, held = s.take(p, s.limits.admitted)
	}
	s.mu.Unlock()
	ended.end()
	return held
}

// end hangs up a connection that has lost its place, if p is not nil. That may wait, so the caller holds no lock.
func (p *Place) end() {
	if p != nil {
		p.hangUp()
	}
}

// take gives p a descriptor. If room or more are taken, it must come from another place, which
// the caller then has to end. The caller holds s.mu.
func (s *Server) take(p *Place, room int) (ended *Place, ok bool) {
	if s.taken >= room {
		if ended = s.leastNeeded(p); ended == nil {
			return nil, false
		}
		s.vacate(ended)
	}
	s.places[p] = struct{}{}
	p.descriptors++
	s.taken++
	return ended, true
}

// vacate frees a place, unless that has been done. The caller holds s.mu.
func (s *Server) vacate(p *Place) {
	delete(s.places, p)
	s.taken -= p.descriptors
	p.descriptors = 0
}

// leastNeeded returns the place that should give way to newcomer, or nil if none will. The caller holds s.mu.
func (s *Server) leastNeeded(newcomer *Place) (least *Place) {
	at, left := now(), candidates
	for p := range s.places {
		used := p.used.Load()
		if p != newcomer && p.givesWay && (p.grace == 0 || at-time.Duration(used) >= p.grace) &&
			(least == nil || p.grace < least.grace || p.grace == least.grace && used < least.used.Load()) {
			least = p
		}
		if left--; left == 0 {
			break
		}
	}
	return least
}
