package door

import (
	"container/list"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/guard"
	"github.com/mooncake/mooncake/security"
)

const acceptRetry = 50 * time.Millisecond

// Handlers says who takes the connections of each door. A handler runs in the
// connection's own goroutine for as long as it is in use, and closes it.
type Handlers map[Door]func(net.Conn)

// Server accepts connections and sends each through its door.
type Server struct {
	listener net.Listener
	handlers Handlers
	security security.Config
	limits   limits
	log      *slog.Logger
	running  sync.WaitGroup

	mu       sync.Mutex
	greeting list.List             // of net.Conn, oldest first
	admitted map[net.Conn]struct{} // nil once closed
}

// Serve takes over listener and serves it in the background.
func Serve(listener net.Listener, handlers Handlers, sec security.Config, log *slog.Logger) *Server {
	return serve(listener, handlers, sec, limitsOfProcess(), log)
}

func serve(listener net.Listener, handlers Handlers, sec security.Config, limits limits, log *slog.Logger) *Server {
	guard.WarnIfOpen(sec, listener.Addr(), log)
	dropDeadPeers(listener)
	sec.TLS = guard.ListenerTLS(sec)
	s := &Server{listener: listener, handlers: handlers, security: sec, limits: limits, log: log, admitted: map[net.Conn]struct{}{}}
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
		place := s.queue(conn)
		s.running.Go(func() { s.handle(conn, place) })
	}
}

// queue notes a connection as in greeting. Past their limit the oldest goes, so
// that strangers who say nothing cannot keep others out.
func (s *Server) queue(conn net.Conn) *list.Element {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.greeting.Len() >= s.limits.greeting {
		_ = s.greeting.Remove(s.greeting.Front()).(net.Conn).Close()
	}
	if s.admitted == nil {
		_ = conn.Close()
	}
	return s.greeting.PushBack(conn)
}

func (s *Server) handle(raw net.Conn, place *list.Element) {
	_ = raw.SetDeadline(time.Now().Add(greetingTimeout))
	conn, d, err := receive(raw, s.security, s.judge)
	if s.admit(place, err == nil) {
		defer s.forget(raw)
		_ = raw.SetDeadline(time.Time{})
		s.handlers[d](conn)
		return
	}
	// Port probes connect and say nothing; they are not worth a line.
	if from := raw.RemoteAddr().String(); errors.Is(err, errFull) {
		s.log.Warn("refused a connection past the limit", "from", from, "limit", s.limits.admitted, "error", err)
	} else if errors.Is(err, ErrIncompatible) || errors.Is(err, guard.ErrDenied) {
		s.log.Warn("refused a connection", "from", from, "error", err)
	}
	_ = raw.Close()
}

func (s *Server) judge(d Door) verdict {
	room := s.limits.admitted
	if d == Raft {
		room += raftReserve
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.handlers[d] == nil:
		return shut
	case guard.CheckListener(s.security) != nil:
		return noCertificate
	case len(s.admitted) >= room:
		return full
	}
	return open
}

// admit ends a connection's greeting, and reports whether it is to be served.
func (s *Server) admit(place *list.Element, passed bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn := s.greeting.Remove(place).(net.Conn)
	if passed = passed && s.admitted != nil; passed {
		s.admitted[conn] = struct{}{}
	}
	return passed
}

func (s *Server) forget(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.admitted, conn)
}

// Close stops listening, closes the connections, and waits for their handlers.
// A connection that sock.Wrap has taken over is its handler's to close.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	admitted := s.admitted
	s.admitted = nil
	for place := s.greeting.Front(); place != nil; place = place.Next() {
		_ = place.Value.(net.Conn).Close()
	}
	s.mu.Unlock()
	for conn := range admitted {
		_ = conn.Close()
	}
	s.running.Wait()
}
