package socket

import (
	"net"
	"sync"
)

// Listener turns one protocol into a net.Listener, for libraries that want one.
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

// Handle is the protocol's handler: it passes conn to Accept. It returns only when conn or
// the listener is closed, so that the connection counts against the limit. Closing the
// listener closes conn too, since Raft leaves open the connections that it has accepted.
func (l *Listener) Handle(conn net.Conn) {
	defer conn.Close()
	done := make(chan struct{})
	select {
	case l.conns <- &lent{conn, sync.OnceFunc(func() { close(done) })}:
	case <-l.closed:
	}
	select {
	case <-done:
	case <-l.closed:
	}
}

// lent is a connection that Accept has given out. Closing it lets Handle return.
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
