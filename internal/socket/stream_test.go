package socket

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

// onStreams runs test in virtual time on both ends of a connection in memory, with and without TLS.
func onStreams(t *testing.T, test func(t *testing.T, c *Conn, other net.Conn)) {
	guarded := testutil.Locked(t).Config(t)
	today := time.Now() // Virtual time starts long before the certificates are valid.
	guarded.TLS.Time = func() time.Time { return today }
	for name, sec := range map[string]Security{"plain": {}, "TLS": guarded} {
		t.Run(name, func(t *testing.T) {
			testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
				listener, err := network.Host("127.0.0.1").Listen("tcp", "127.0.0.1:0")
				must(t, err)
				accepted := NewListener(listener.Addr())
				defer Serve(listener, Handlers{ProtoLane: accepted.Handle}, sec, slog.New(slog.DiscardHandler)).Close()
				defer accepted.Close()
				dialled, err := Dialer{Security: sec, Network: network.Host("127.0.0.2")}.Dial(t.Context(), listener.Addr().String(), ProtoLane)
				must(t, err)
				c, err := Wrap(dialled)
				must(t, err)
				defer c.Close()
				other, err := accepted.Accept()
				must(t, err)
				test(t, c, other)
			})
		})
	}
}

func TestAStreamEchoesVectors(t *testing.T) {
	onStreams(t, func(t *testing.T, c *Conn, other net.Conn) {
		go func() { _, _ = io.Copy(other, other) }()
		sent, got := make([]byte, 1<<20), make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		written := make(chan error)
		go func() { written <- c.WriteAll(t.Context(), nil, sent[:5], nil, sent[5:]) }()
		must(t, errors.Join(c.ReadFull(t.Context(), slices.Collect(slices.Chunk(got, 3001))...), <-written))
		if !bytes.Equal(sent, got) || c.CanSendFile() {
			t.Fatal("the echo differs, or sendfile is offered without a socket")
		}
	})
}

func TestWhatEndsAWaitOnAStream(t *testing.T) {
	const stall = time.Minute
	for name, c := range map[string]struct {
		end   func(c *Conn, other net.Conn, cancel func())
		want  error
		after time.Duration
	}{
		"data":     {func(_ *Conn, other net.Conn, _ func()) { _, _ = other.Write([]byte{1}) }, nil, time.Second},
		"hang-up":  {func(_ *Conn, other net.Conn, _ func()) { _ = other.Close() }, io.EOF, time.Second},
		"close":    {func(c *Conn, _ net.Conn, _ func()) { _ = c.Close() }, net.ErrClosed, time.Second},
		"cancel":   {func(_ *Conn, _ net.Conn, cancel func()) { cancel() }, context.Canceled, time.Second},
		"deadline": {func(c *Conn, _ net.Conn, _ func()) { _ = c.SetDeadline(time.Now().Add(time.Second)) }, os.ErrDeadlineExceeded, 2 * time.Second},
		"silence":  {func(*Conn, net.Conn, func()) {}, ErrStalled, stall},
	} {
		t.Run(name, func(t *testing.T) {
			onStreams(t, func(t *testing.T, conn *Conn, other net.Conn) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				conn.SetStallTimeout(stall)
				began := time.Now()
				time.AfterFunc(time.Second, func() { c.end(conn, other, cancel) })
				if err := conn.ReadFull(ctx, make([]byte, 1)); !errors.Is(err, c.want) || time.Since(began) != c.after {
					t.Fatalf("got %v after %v; want %v after %v", err, time.Since(began), c.want, c.after)
				}
			})
		})
	}
}

func TestAWriteOnAStreamStallsOnlyWithoutProgress(t *testing.T) {
	onStreams(t, func(t *testing.T, c *Conn, other net.Conn) {
		const size, steps = 2 << 20, 16
		c.SetStallTimeout(time.Second)
		go func() {
			for range steps {
				time.Sleep(time.Second / 3)
				_, _ = io.CopyN(io.Discard, other, size/steps)
			}
		}()
		must(t, c.WriteAll(t.Context(), make([]byte, size)))
		if err := c.WriteAll(t.Context(), make([]byte, size)); !errors.Is(err, ErrStalled) {
			t.Fatalf("got %v; want a stall", err)
		}
	})
}
