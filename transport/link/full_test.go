package link

import (
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

type onWrite func()

func (do onWrite) Write(p []byte) (int, error) {
	do()
	return len(p), nil
}

// A burst of callers can fill a port before any of their links may be stopped.
func TestADialOutlastsAPortThatIsFullForAMoment(t *testing.T) {
	const descriptors = 64
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	table, refused := NewTable(), make(chan struct{}, descriptors)
	restore := testutil.LimitDescriptors(t, descriptors)
	port := socket.Serve(listener, socket.Handlers{socket.ProtoTCP: func(raw net.Conn) {
		if conn, l, err := table.Accept(raw); err == nil {
			defer l.Leave()
			defer conn.Close()
			select {
			case <-refused:
			case <-t.Context().Done():
			}
		}
	}}, security.Config{}, slog.New(slog.NewTextHandler(onWrite(func() { refused <- struct{}{} }), nil)))
	restore()
	t.Cleanup(port.Close)
	dialer := Dialer{Addr: listener.Addr().String(), Stall: time.Minute}
	for range descriptors/2 + 1 {
		conn, _, err := dialer.Dial(t.Context(), socket.ProtoTCP)
		must(t, err)
		defer conn.Close()
	}
}
