package door

import (
	"net"
	"sync"
)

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

// Handle is the door's handler: it passes conn to Accept. It returns when conn or
// the listener is closed, so that the connection counts against the limit.
func (l *Listener) Handle(conn net.Conn) {
	done := make(chan struct{})
	select {
	case l.conns <- &lent{conn, sync.OnceFunc(func() { close(done) })}:
	case <-l.closed:
		_ = conn.Close()
	}
	select {
	case <-done:
	case <-l.closed:
	}
}

type lent struct {
	net.Conn
	giveBack func()
}

func (c *lent) Close() error {
	defer c.giveBack()
	return c.Conn.Close()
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
