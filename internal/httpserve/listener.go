package httpserve

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/socket"
)

const (
	maxConnections = 4096
	// handshakeRecord is the first byte of TLS, and of no HTTP request.
	handshakeRecord = 22
)

// listener bounds the connections, and takes TLS and plain HTTP on one port.
type listener struct {
	net.Listener
	tls   *tls.Config // nil without TLS
	limit int64
	open  atomic.Int64
}

func newListener(inner net.Listener, sec socket.Security) *listener {
	l := &listener{Listener: inner, tls: socket.ListenerTLS(sec), limit: int64(socket.Descriptors(maxConnections, 16))}
	if l.tls != nil {
		l.tls.NextProtos = []string{"http/1.1", "h2"} // gRPC insists on the second, and all others can do with the first.
	}
	// The open routes need no certificate, so it is judge that insists on one.
	if l.tls != nil && l.tls.ClientAuth == tls.RequireAndVerifyClientCert {
		l.tls.ClientAuth = tls.VerifyClientCertIfGiven
	} else if l.tls != nil && l.tls.ClientAuth == tls.RequireAnyClientCert {
		l.tls.ClientAuth = tls.RequestClientCert
	}
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Load() < l.limit {
			l.open.Add(1)
			return &conn{Conn: raw, tls: l.tls, leave: sync.OnceFunc(func() { l.open.Add(-1) })}, nil
		}
		_, _ = fmt.Fprintf(raw, "HTTP/1.0 503 Service Unavailable\r\n\r\nthis port is at its limit of %d connections; close some\n", l.limit)
		_ = raw.Close()
	}
}

// conn finds out whether it is TLS on its first read, in the request's own
// goroutine and under its time limit. A server writes only after it has read.
type conn struct {
	net.Conn
	tls     *tls.Config // nil once that is settled
	session *tls.Conn   // nil for plain HTTP
	plain   net.Conn    // nil if nothing had to be peeked at
	leave   func()
}

func (c *conn) stream() net.Conn {
	switch {
	case c.session != nil:
		return c.session
	case c.plain != nil:
		return c.plain
	}
	return c.Conn
}

func (c *conn) Read(p []byte) (int, error) {
	if c.tls != nil {
		ahead := peeked{c.Conn, bufio.NewReaderSize(c.Conn, 1)}
		first, err := ahead.reader.Peek(1)
		if err != nil {
			return 0, err
		}
		if first[0] == handshakeRecord {
			c.session = tls.Server(ahead, c.tls)
		}
		c.plain, c.tls = ahead, nil
	}
	return c.stream().Read(p)
}

func (c *conn) Write(p []byte) (int, error) { return c.stream().Write(p) }

// CloseWrite lets the server refuse a large body without the reply being lost to a reset.
func (c *conn) CloseWrite() error {
	if c.session != nil {
		return c.session.CloseWrite()
	}
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *conn) Close() error {
	c.leave()
	return c.Conn.Close()
}

type peeked struct {
	net.Conn
	reader *bufio.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.reader.Read(b) }

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// sessionOf returns the TLS session that a request came by, or nil.
func sessionOf(r *http.Request) *tls.Conn { return r.Context().Value(connKey{}).(*conn).session }
