package socket

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plainPair returns the two ends of a loopback connection.
func plainPair(t testing.TB) (dialled, accepted net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	dialled, err = net.Dial("tcp", listener.Addr().String())
	must(t, err)
	accepted, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}

// secure, if set, puts the connections of pair under TLS.
var secure *tls.Config

func TestTLSKeepsTheSamePromises(t *testing.T) {
	secure = testutil.Locked(t).With("MC_TLS_SERVER_NAME", testutil.CertName).Config(t).TLS
	secure.SessionTicketsDisabled = true
	defer func() { secure = nil }()
	t.Run("echo", TestVectorsEcho)
	t.Run("waits", TestWhatEndsAWait)
	t.Run("close", TestNothingIsDeliveredAfterClose)
	t.Run("stall", TestSilenceIsAStall)
}

func pair(t testing.TB) (*Conn, net.Conn) {
	dialled, accepted := plainPair(t)
	if secure != nil {
		near, far, shaken := NewTLS(dialled, tls.Client, secure), NewTLS(accepted, tls.Server, secure), make(chan error)
		go func() { shaken <- far.Handshake() }()
		must(t, errors.Join(near.Handshake(), <-shaken))
		dialled, accepted = near, far
	}
	c, err := Wrap(dialled)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, accepted
}

func awaitParked(t *testing.T, n int) {
	poller, err := sharedPoller()
	must(t, err)
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		poller.mu.Lock()
		parked := len(poller.parked)
		poller.mu.Unlock()
		if parked == n {
			return
		}
	}
	t.Fatalf("%d calls were never parked", n)
}

// More bytes than the socket buffers hold, in more slices than one system call
// takes, flow both ways at once.
func TestVectorsEcho(t *testing.T) {
	c, other := pair(t)
	go func() { _, _ = io.Copy(other, other) }()
	sent, got := make([]byte, 24<<20), make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	backwards := func(b []byte) [][]byte {
		bufs := append(slices.Collect(slices.Chunk(b, 3001)), nil)
		slices.Reverse(bufs[:len(bufs)/2])
		return bufs
	}
	written := make(chan error)
	go func() { written <- c.WriteAll(t.Context(), backwards(sent)...) }()
	must(t, errors.Join(c.ReadFull(t.Context(), backwards(got)...), <-written))
	if !bytes.Equal(sent, got) {
		t.Fatal("the echo differs")
	}
}

func TestWhatEndsAWait(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(c *Conn, other net.Conn, cancel func())
		want error
	}{
		"data":     {func(_ *Conn, other net.Conn, _ func()) { _, _ = other.Write([]byte{1}) }, nil},
		"hang-up":  {func(_ *Conn, other net.Conn, _ func()) { _ = other.Close() }, io.EOF},
		"close":    {func(c *Conn, _ net.Conn, _ func()) { _ = c.Close() }, net.ErrClosed},
		"cancel":   {func(_ *Conn, _ net.Conn, cancel func()) { cancel() }, context.Canceled},
		"deadline": {func(c *Conn, _ net.Conn, _ func()) { _ = c.SetDeadline(time.Now().Add(5 * time.Millisecond)) }, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			conn, other := pair(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			result := make(chan error)
			go func() { result <- conn.ReadFull(ctx, make([]byte, 1)) }()
			awaitParked(t, 1)
			c.end(conn, other, cancel)
			if err := <-result; !errors.Is(err, c.want) {
				t.Fatalf("got %v; want %v", err, c.want)
			}
		})
	}
}

func TestNothingIsDeliveredAfterClose(t *testing.T) {
	c, other := pair(t)
	_, err := other.Write([]byte("ab"))
	must(t, err)
	must(t, c.ReadFull(t.Context(), make([]byte, 1)))
	must(t, c.Close())
	if n, err := c.Read(make([]byte, 1)); n != 0 || !errors.Is(err, net.ErrClosed) {
		t.Fatalf("read %d bytes, %v", n, err)
	}
}

func TestSilenceIsAStall(t *testing.T) {
	c, _ := pair(t)
	c.SetStallTimeout(20 * time.Millisecond)
	_, read := c.Read(make([]byte, 1))
	_, written := c.Write(make([]byte, 64<<20))
	step := Patiently(t.Context(), 20*time.Millisecond, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	for _, err := range []error{read, written, step} {
		if !errors.Is(err, ErrStalled) {
			t.Errorf("got %v; want a stall", err)
		}
	}
}

func TestSlowProgressIsNoStall(t *testing.T) {
	const stall, steps = time.Second, 75
	c, other := pair(t)
	c.SetStallTimeout(stall)
	go func() {
		for range steps {
			time.Sleep(stall / 50)
			_, _ = other.Write([]byte{1})
		}
	}()
	must(t, c.ReadFull(t.Context(), make([]byte, steps)))
}

func TestIdleConnectionsHoldNoThreads(t *testing.T) {
	const idle = 100
	threads := func() int {
		entries, err := os.ReadDir("/proc/self/task")
		must(t, err)
		return len(entries)
	}
	before := threads()
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for range idle {
		c, _ := pair(t)
		readers.Go(func() { _, _ = c.Read(make([]byte, 1)) })
	}
	awaitParked(t, idle)
	if after := threads(); after > before+runtime.GOMAXPROCS(0)+idle/3 {
		t.Fatalf("threads went from %d to %d", before, after)
	}
}
