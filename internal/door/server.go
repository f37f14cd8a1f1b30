package door

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	greetingTimeout = 10 * time.Second
	acceptRetry     = 50 * time.Millisecond
)

// Handlers says who takes the connections of each door. A handler runs in the
// connection's own goroutine, and owns the connection: it closes it, or hands it on.
type Handlers map[Door]func(net.Conn)

// Server accepts connections and sends each through its door.
type Server struct {
	listener net.Listener
	handlers Handlers
	log      *slog.Logger
	running  sync.WaitGroup

	mu   sync.Mutex
	held map[net.Conn]struct{} // in greeting or in a handler; nil once closed
}

// Serve takes over listener and serves it in the background.
func Serve(listener net.Listener, handlers Handlers, log *slog.Logger) *Server {
	s := &Server{listener: listener, handlers: handlers, log: log, held: map[net.Conn]struct{}{}}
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
		s.running.Go(func() { s.admit(conn) })
	}
}

func (s *Server) admit(conn net.Conn) {
	if !s.hold(conn) {
		_ = conn.Close()
		return
	}
	defer s.forget(conn)
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	d, err := answer(conn, func(d Door) bool { return s.handlers[d] != nil })
	if err != nil {
		// Port probes connect and say nothing; they are not worth a line.
		if errors.Is(err, ErrIncompatible) {
			s.log.Warn("refused a connection", "from", conn.RemoteAddr().String(), "error", err)
		}
		_ = conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	s.handlers[d](conn)
}

func (s *Server) hold(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != nil {
		s.held[conn] = struct{}{}
	}
	return s.held != nil
}

func (s *Server) forget(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, conn)
}

// Close stops listening, closes the connections whose handlers still run, and
// waits for those handlers.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	held := s.held
	s.held = nil
	s.mu.Unlock()
	for conn := range held {
		_ = conn.Close()
	}
	s.running.Wait()
}

// Listener turns one door into a net.Listener, for libraries that want one.
type Listener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// NewListener returns a listener that reports addr as its own.
func NewListener(addr net.Addr) *Listener {
	return &Listener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Handle is the door's handler: it passes conn to Accept.
func (l *Listener) Handle(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		_ = conn.Close()
	}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr implements net.Listener.
func (l *Listener) Addr() net.Addr { return l.addr }
