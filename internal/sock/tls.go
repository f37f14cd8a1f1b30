package sock

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/fault"
)

// recordSize is the most that one TLS record carries.
const recordSize = 16 << 10

// TLS is a TLS connection that Wrap can take over. The session then runs on the
// Conn's own descriptor, so it waits, stalls and is cancelled as any other does.
type TLS struct {
	*tls.Conn
	carrier *carrier
}

// carrier is what the session runs on. Wrap replaces its connection.
type carrier struct{ net.Conn }

// NewTLS begins a session on conn. The end is tls.Client or tls.Server.
func NewTLS(conn net.Conn, end func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *TLS {
	c := &carrier{conn}
	return &TLS{end(c, config), c}
}

// Close sends no farewell, which could wait on a frozen peer. Every protocol
// here knows where its messages end.
func (t *TLS) Close() error { return t.carrier.Close() }

// session is the TLS of a Conn. As a net.Conn, it is the socket beneath.
type session struct {
	*Conn
	tls              *tls.Conn
	reading, writing call
	gathered         []byte // short buffers that share a record
}

// call is the call in progress in one direction.
type call struct {
	mu  sync.Mutex // held while the caller's buffers may be touched
	ctx atomic.Pointer[context.Context]
}

func (c *Conn) adopt(t *TLS) {
	c.session = &session{Conn: c, tls: t.Conn}
	t.carrier.Conn = c.session
}

func (s *session) Read(p []byte) (int, error) {
	return s.transferPlain(*s.reading.ctx.Load(), &s.in, [][]byte{p}, min(1, len(p)), 0)
}

func (s *session) Write(p []byte) (int, error) {
	ctx := s.writing.ctx.Load()
	if ctx == nil { // A read sends alerts.
		ctx = s.reading.ctx.Load()
	}
	if ctx == nil {
		return 0, net.ErrClosed
	}
	return s.transferPlain(*ctx, &s.out, [][]byte{p}, len(p), 0)
}

// move is Conn.transfer through TLS. After an error the session is of no more use.
func (s *session) move(ctx context.Context, direction *side, bufs [][]byte, least int) (done int, err error) {
	current, step := &s.reading, s.decrypt
	if direction == &s.out {
		current, step = &s.writing, s.encrypt
	}
	current.mu.Lock()
	defer current.mu.Unlock()
	current.ctx.Store(&ctx)
	defer current.ctx.Store(nil)

	// Here Go touches the buffers and not the kernel, which reports a bad one as EFAULT.
	var faulted error
	defer func() {
		if faulted != nil {
			err = unix.EFAULT
		}
	}()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer fault.Recover(&faulted)

	for bufs = Trim(bufs, 0); done < least; {
		// The session may have bytes in hand, and would deliver them without asking the socket.
		if err := s.interrupted(ctx, direction); err != nil {
			return done, err
		}
		if len(bufs) == 0 {
			return done, io.ErrShortBuffer
		}
		n, err := step(bufs)
		if done, bufs = done+n, Trim(bufs, n); err != nil {
			return done, err
		}
	}
	return done, nil
}

func (s *session) decrypt(bufs [][]byte) (int, error) { return s.tls.Read(bufs[0]) }

func (s *session) encrypt(bufs [][]byte) (int, error) {
	if first := bufs[0]; len(first) >= recordSize {
		return s.tls.Write(first[:min(len(first), maxCall)/recordSize*recordSize])
	}
	s.gathered = s.gathered[:0]
	for ; len(bufs) > 0 && len(s.gathered) < recordSize; bufs = bufs[1:] {
		s.gathered = append(s.gathered, bufs[0][:min(len(bufs[0]), recordSize-len(s.gathered))]...)
	}
	return s.tls.Write(s.gathered)
}
