package socket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

func TestAQuietConnectionBehavesAsAnyOther(t *testing.T) {
	for name, sec := range map[string]Security{"plain": {}, "TLS": testutil.Locked(t).Config(t)} {
		t.Run(name, func(t *testing.T) {
			listener, sent := listen(t), make([]byte, 16<<20) // That is more than the kernel buffers.
			_, _ = rand.Read(sent)
			defer Serve(listener, Handlers{ProtoHeartbeat: func(conn net.Conn) {
				defer conn.Close()
				conn = Quiet(conn)
				_, _ = io.CopyN(conn, conn, int64(len(sent)))
			}}, sec, slog.New(slog.DiscardHandler)).Close()
			conn, err := Dial(t.Context(), listener.Addr().String(), ProtoHeartbeat, sec)
			if err != nil {
				t.Fatal(err)
			}
			conn = Quiet(conn)
			defer conn.Close()

			_ = conn.SetReadDeadline(longAgo)
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("a read past its deadline gave %v", err)
			}
			_ = conn.SetReadDeadline(time.Time{})
			go func() { _, _ = conn.Write(sent) }()
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				t.Fatalf("%d of %d bytes came back before the end, with the error %v", len(got), len(sent), err)
			}
		})
	}
}
