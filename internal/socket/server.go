package socket

import (
	"container/list"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
)

const acceptRetry = 50 * time.Millisecond

// Handlers says who takes the connections of each protocol. A handler runs in the
// connection's own goroutine for as long as it is in use, and closes it.
type Handlers map[Protocol]func(net.Conn)

// PlacedHandlers are Handlers that are also given the connection's place in the port's room.
type PlacedHandlers map[Protocol]func(net.Conn, *Place)

func (h Handlers) placed() PlacedHandlers {
	placed := PlacedHandlers{}
	for p, handle := range h {
		if handle != nil {
			placed[p] = func(conn net.Conn, _ *Place) { handle(conn) }
		}
	}
	return placed
}

// Server accepts connections and hands each to the handler of its protocol.
type Server struct {
	listener net.Listener
	handlers PlacedHandlers
	security Security
	limits   limits
	log      *slog.Logger
	running  sync.WaitGroup

	mu       sys.Mutex
	greeting list.List           // of arrival, oldest first
	places   map[*Place]struct{} // nil once closed
	taken    int                 // the descriptors of all places
}

// arrival is a connection in greeting.
type arrival struct {
	net.Conn
	at time.Time
}

// Serve takes over listener and serves it in the background.
func Serve(listener net.Listener, handlers Handlers, sec Security, log *slog.Logger) *Server {
	return serve(listener, handlers.placed(), sec, limitsOfProcess(), log)
}

// ServeMaster is Serve for a master's port, which has room for the connections of MaxClients and for some more.
func ServeMaster(listener net.Listener, handlers PlacedHandlers, sec Security, log *slog.Logger) *Server {
	return serve(listener, handlers, sec, limitsOfMaster(), log)
}

func serve(listener net.Listener, handlers PlacedHandlers, sec Security, limits limits, log *slog.Logger) *Server {
	WarnIfOpen(sec, listener.Addr(), log)
	dropDeadPeers(listener)
	awaitGreetings(listener)
	sec.TLS = ListenerTLS(sec)
	s := &Server{listener: listener, handlers: handlers, security: sec, limits: limits, log: log, places: map[*Place]struct{}{}}
	s.running.Go(s.accept)
	return s
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.log.Warn("cannot accept a connection; if descriptors ran out, raise ulimit -n", "error", err)
			time.Sleep(acceptRetry)
			continue
		}
		queued := s.queue(conn)
		s.running.Go(func() { s.handle(conn, queued) })
	}
}

// queue notes a connection as in greeting. When too many are, it closes the oldest, so that strangers who say
// nothing cannot keep others out. It first lets that one have its grace. A crowd that arrives at once
// thus waits in the listener's backlog, and does not push out its own members before they have had a turn.
func (s *Server) queue(conn net.Conn) *list.Element {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.greeting.Len() >= max(1, s.limits.greeting) {
		if oldest := s.greeting.Front(); time.Since(oldest.Value.(arrival).at) >= greetingGrace {
			_ = s.greeting.Remove(oldest).(arrival).Close()
		} else {
			s.mu.Unlock()
			time.Sleep(greetingGrace / 100)
			s.mu.Lock()
		}
	}
	if s.places == nil {
		_ = conn.Close()
	}
	return s.greeting.PushBack(arrival{conn, time.Now()})
}

func (s *Server) handle(raw net.Conn, queued *list.Element) {
	_ = raw.SetDeadline(time.Now().Add(greetingTimeout))
	conn, p, err := receive(raw, s.security, s.judge)
	place := &Place{server: s, hangUp: func() { _ = raw.Close() }}
	if err = s.admit(queued, place, p, err); err == nil {
		defer s.forget(place)
		_ = raw.SetDeadline(time.Time{})
		s.handlers[p](conn, place)
		return
	}
	// Port probes connect and say nothing; they are not worth a line.
	if from := raw.RemoteAddr().String(); errors.Is(err, ErrFull) {
		s.log.Warn("refused a connection past the limit", "from", from, "limit", s.limits.admitted, "error", err)
	} else if errors.Is(err, ErrIncompatible) || errors.Is(err, ErrDenied) {
		s.log.Warn("refused a connection", "from", from, "error", err)
	}
	_ = raw.Close()
}

func (s *Server) room(p Protocol) int {
	if p == ProtoRaft {
		return s.limits.admitted + s.limits.raft
	}
	return s.limits.admitted
}

func (s *Server) judge(p Protocol) verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.handlers[p] == nil:
		return notServed
	case CheckListener(s.security) != nil:
		return noCertificate
	case s.taken >= s.room(p) && s.leastNeeded(nil) == nil:
		return full
	}
	return served
}

// admit ends a connection's greeting, whose outcome is failure. It returns nil if the connection has got its place.
//
// Invariant: no connection gives way to a caller that has not proved its credentials. See TestAStrangerTakesNobodysPlace.
func (s *Server) admit(queued *list.Element, place *Place, p Protocol, failure error) error {
	var ended *Place
	defer func() { ended.end() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.greeting.Remove(queued)
	if failure != nil {
		return failure
	} else if s.places == nil {
		return net.ErrClosed
	}
	place.Use()
	var ok bool
	if ended, ok = s.take(place, s.room(p)); !ok {
		return ErrFull // Others have taken the room since this one was judged.
	}
	return nil
}

func (s *Server) forget(place *Place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vacate(place)
}

// Close stops listening, closes the connections, and waits for their handlers.
// A connection that Wrap has taken over is its handler's to close.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	places := s.places
	s.places = nil
	for queued := s.greeting.Front(); queued != nil; queued = queued.Next() {
		_ = queued.Value.(arrival).Close()
	}
	s.mu.Unlock()
	for place := range places {
		place.end()
	}
	s.running.Wait()
}
