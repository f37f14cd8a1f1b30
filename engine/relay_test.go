package engine_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// relay stands between a caller and a holder, as a network that can sit on the
// bytes of one request for as long as a test likes.
type relay struct {
	addr    string
	armed   atomic.Bool
	delayed chan *delayed
}

// delayed is a request that was sent, and has not arrived.
type delayed struct {
	caller, holder net.Conn
	bytes          []byte
	hungUp         <-chan struct{} // closed when the holder's end has closed
}

func newRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &relay{addr: listener.Addr().String(), delayed: make(chan *delayed, 1)}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	closeAtEnd := func(c io.Closer) {
		running.Go(func() {
			<-t.Context().Done()
			_ = c.Close()
		})
	}
	closeAtEnd(listener)
	running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			closeAtEnd(caller)
			if holder, err := net.Dial("tcp", target); err == nil {
				closeAtEnd(holder)
				running.Go(func() { r.forward(caller, holder) })
			}
		}
	})
	return r
}

func (r *relay) forward(caller, holder net.Conn) {
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		_, _ = io.Copy(struct{ io.Writer }{caller}, struct{ io.Reader }{holder})
	}()
	for buf := make([]byte, 64*kiB); ; {
		n, err := caller.Read(buf)
		if err != nil {
			_ = holder.Close()
			return
		}
		if r.armed.CompareAndSwap(true, false) {
			r.delayed <- &delayed{caller, holder, buf[:n], hungUp}
			return
		}
		_, _ = holder.Write(buf[:n])
	}
}

// arrive delivers the request, and returns when the holder has dealt with it.
func (d *delayed) arrive() {
	_, _ = d.holder.Write(d.bytes)
	_ = d.holder.(*net.TCPConn).CloseWrite()
	<-d.hungUp
}
