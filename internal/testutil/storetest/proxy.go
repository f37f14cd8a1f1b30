package storetest

import (
	"net"
	"sync"
	"testing"
)

// Proxy forwards TCP connections on loopback, and can stall or break them.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	filter  func(Chunk) Verdict
	conns   map[net.Conn]struct{}
}

// Chunk is what one read from a connection gave.
type Chunk struct {
	Data []byte
	// Reply is set for bytes on their way back to whoever dialled.
	Reply bool
	// Greeting is the first chunk that the dialler sent.
	Greeting []byte
	// Head is all that the dialler has sent so far, up to 128 bytes.
	Head []byte
	// Port is the dialler's, and tells connections apart.
	Port int
}

const headSize = 128

// Verdict says what becomes of a chunk.
type Verdict int

// The verdicts. A held chunk is judged again by the next filter.
const (
	Pass Verdict = iota
	Hold
	Break
)

// NewProxy forwards from a free port to the address that target gives at the time.
func NewProxy(t testing.TB, target func() string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, conns: map[net.Conn]struct{}{}}
	p.changed.L = &p.mu
	p.running.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(in, target()) })
		}
	})
	t.Cleanup(p.close)
	return p
}

// Addr is where the proxy listens.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Filter sets the judge of all chunks, which runs under a lock. Nil passes all.
func (p *Proxy) Filter(filter func(Chunk) Verdict) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filter = filter
	p.changed.Broadcast()
}

func (p *Proxy) serve(in net.Conn, target string) {
	defer func() { _ = in.Close() }()
	out, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = out.Close() }()
	p.mu.Lock()
	open := p.conns != nil
	if open {
		p.conns[in] = struct{}{}
	}
	p.mu.Unlock()
	if !open {
		return
	}
	seen := Chunk{Port: in.RemoteAddr().(*net.TCPAddr).Port}
	var back sync.WaitGroup
	back.Go(func() { p.pump(out, in, true, &seen) })
	p.pump(in, out, false, &seen)
	back.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, in)
}

// pump copies one direction. The end of a connection travels behind its bytes, as on a network.
func (p *Proxy) pump(from, to net.Conn, reply bool, seen *Chunk) {
	defer func() { _ = to.(*net.TCPConn).CloseWrite() }()
	for buf := make([]byte, 64<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if p.judge(buf[:n], reply, seen) == Break {
			_, _ = from.Close(), to.Close()
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// judge keeps in seen what all chunks of the connection share.
func (p *Proxy) judge(data []byte, reply bool, seen *Chunk) Verdict {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seen.Greeting == nil {
		seen.Greeting = append(seen.Greeting, data...)
	}
	if !reply {
		seen.Head = append(seen.Head, data[:min(len(data), headSize-len(seen.Head))]...)
	}
	for p.filter != nil {
		if verdict := p.filter(Chunk{data, reply, seen.Greeting, seen.Head, seen.Port}); verdict != Hold {
			return verdict
		}
		p.changed.Wait()
	}
	return Pass
}

func (p *Proxy) close() {
	_ = p.listener.Close()
	p.Filter(func(Chunk) Verdict { return Break })
	p.mu.Lock()
	for conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
	p.mu.Unlock()
	p.running.Wait()
}
