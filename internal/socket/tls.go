package socket

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/sys"
)

// recordSize is the most that one TLS record carries.
const recordSize = 16 << 10

// TLS is a TLS connection that Wrap can take over. TLS then runs on the
// Conn's own descriptor, so it waits, stalls and is cancelled as any other does.
type TLS struct {
	*tls.Conn
	carrier *carrier
}

// carrier is what TLS runs on. Wrap replaces its connection.
type carrier struct{ net.Conn }

// NewTLS begins TLS on conn. The end is tls.Client or tls.Server.
func NewTLS(conn net.Conn, end func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *TLS {
	c := &carrier{conn}
	return &TLS{end(c, config), c}
}

// Close sends no close_notify alert, which could wait on a frozen peer. Every protocol
// here knows where its messages end.
func (t *TLS) Close() error { return t.carrier.Close() }

// tlsLayer is the TLS of a Conn. Its own Read and Write move the encrypted bytes, for crypto/tls to call.
type tlsLayer struct {
	*Conn
	records          *tls.Conn
	reading, writing call
	gathered         []byte // short buffers that share a record
}

// call is the call in progress in one direction.
type call struct {
	mu  sys.Mutex // held while the caller's buffers may be touched
	ctx atomic.Pointer[context.Context]
}

func (c *Conn) adopt(t *TLS) {
	c.tls = &tlsLayer{Conn: c, records: t.Conn}
	t.carrier.Conn = c.tls
}

func (s *tlsLayer) Read(p []byte) (int, error) {
	return s.transferPlain(*s.reading.ctx.Load(), &s.in, [][]byte{p}, min(1, len(p)), 0)
}

func (s *tlsLayer) Write(p []byte) (int, error) {
	ctx := s.writing.ctx.Load()
	if ctx == nil { // TLS also writes during a read, to send an alert.
		ctx = s.reading.ctx.Load()
	}
	if ctx == nil {
		return 0, net.ErrClosed
	}
	return s.transferPlain(*ctx, &s.out, [][]byte{p}, len(p), 0)
}

// move is Conn.transfer through TLS. After an error the connection is of no more use.
func (s *tlsLayer) move(ctx context.Context, direction *side, bufs [][]byte, least int) (done int, err error) {
	current, step := &s.reading, s.decrypt
	if direction == &s.out {
		current, step = &s.writing, s.encrypt
	}
	current.mu.Lock()
	defer current.mu.Unlock()
	current.ctx.Store(&ctx)
	defer current.ctx.Store(nil)

	// Without TLS the kernel touches the buffers, and reports an unmapped one as EFAULT.
	// Here Go touches them, so the fault must be caught and turned into the same error.
	fault := sys.CatchFault(func() {
		for bufs = Trim(bufs, 0); done < least && err == nil; {
			// TLS may have decrypted bytes in hand, and would deliver them without asking the socket.
			if err = s.interrupted(ctx, direction); err == nil && len(bufs) == 0 {
				err = io.ErrShortBuffer
			} else if err == nil {
				var n int
				n, err = step(bufs)
				done, bufs = done+n, Trim(bufs, n)
			}
		}
	})
	return done, cmp.Or(fault, err)
}

func (s *tlsLayer) decrypt(bufs [][]byte) (int, error) { return s.records.Read(bufs[0]) }

func (s *tlsLayer) encrypt(bufs [][]byte) (int, error) {
	if first := bufs[0]; len(first) >= recordSize {
		return s.records.Write(first[:min(len(first), maxCall)/recordSize*recordSize])
	}
	s.gathered = s.gathered[:0]
	for ; len(bufs) > 0 && len(s.gathered) < recordSize; bufs = bufs[1:] {
		s.gathered = append(s.gathered, bufs[0][:min(len(bufs[0]), recordSize-len(s.gathered))]...)
	}
	return s.records.Write(s.gathered)
}
