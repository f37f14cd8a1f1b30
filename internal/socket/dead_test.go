package socket_test

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

func TestAConnectionWhoseBytesGetNowhereEnds(t *testing.T) {
	for name, sec := range map[string]security.Config{"plain": {}, "TLS": testutil.Locked(t).Config(t)} {
		t.Run(name, func(t *testing.T) {
			const taken = 1 << 20
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(socket.Serve(listener, socket.Handlers{socket.ProtoRaft: func(conn net.Conn) {
				defer conn.Close()
				_, _ = io.CopyN(io.Discard, conn, taken)
				_, _ = conn.Write([]byte{0})
				<-t.Context().Done()
			}}, sec, slog.New(slog.DiscardHandler)).Close)
			conn, err := socket.Dial(t.Context(), listener.Addr().String(), socket.ProtoRaft, sec)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			data := make([]byte, taken)
			if _, err = conn.Write(data); err == nil {
				_, err = conn.Read(data)
			}
			if n := socket.Acknowledged(conn); err != nil || n < taken {
				t.Fatalf("%d bytes are acknowledged, %v", n, err)
			}
			for socket.SetDeadTimeout(conn, 100*time.Millisecond); err == nil; {
				_, err = conn.Write(data)
			}
			if !errors.Is(err, syscall.ETIMEDOUT) {
				t.Fatal(err)
			}
		})
	}
}
