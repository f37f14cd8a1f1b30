package engine

import (
	"context"
	"net"
	"sync"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/tcp"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
	"github.com/mooncake/mooncake/transport/staging"
)

// Device memory crosses TCP in pinned buffers of this size. With 4 MiB a get is up to a tenth slower,
// and with 1 MiB it is a fifth slower.
const tcpStagingSize = 2 << 20

func startTCP(e *Engine, handlers socket.Handlers) (driver, error) {
	// A call has more buffers than a peer has connections, so that those never wait for the GPU.
	e.tcpStaging = staging.NewPool(socket.PeerConns*3/2, func() (staging.Buffer, error) {
		pinned, err := gpu.NewBuffer(tcpStagingSize)
		return staging.Buffer(pinned), err
	})
	handlers[socket.ProtoTCP] = func(conn net.Conn) {
		if err := tcp.Serve(conn, e.table); err != nil {
			e.cfg.Logger.Error("cannot serve a peer's transfer; a registered buffer must stay allocated, and be writable "+
				"for writes", "peer", conn.RemoteAddr().String(), "error", err)
		}
	}
	reach := func(p *Peer, _ link.Identity) (carrier, string, error) { return tcpCarrier{p}, "", nil }
	return driver{name: PathTCP, reach: reach, stop: e.tcpStaging.Close}, nil
}

// tcpCarrier uses the connections of the Peer. Those outlive its routes, so that one
// failed call does not end the others, and so that other paths can fall back on them.
type tcpCarrier struct{ peer *Peer }

func (c tcpCarrier) MoveDevice(ctx context.Context, op transport.Op, device *gpu.Device, ranges []transport.Range) error {
	if device == nil {
		return c.peer.tcp.Move(ctx, op, ranges)
	}
	return c.peer.engine.tcpStaging.Move(ctx, op, ranges, staging.CopyDevice(device, nil), c.peer.tcp)
}

func (c tcpCarrier) Prepare(ctx context.Context, _ transport.RegionID) error {
	return c.peer.tcp.Connect(ctx)
}

func (tcpCarrier) Disconnect()             {}
func (tcpCarrier) Close()                  {}
func (tcpCarrier) judge(err error) verdict { return judgeNetwork(err) }

// expectsTCP reports whether the way to an address is likely to be TCP. A wrong guess only costs some time.
func (e *Engine) expectsTCP(addr string) bool {
	theirs, _, _ := net.SplitHostPort(addr)
	ours, _, _ := net.SplitHostPort(e.addr)
	return e.cfg.Force == PathTCP || !e.self.RDMA && theirs != ours
}

// connectAhead opens a link while the route is being chosen, which saves the first transfer as many round trips as
// the choice takes. The function that it returns waits for the link, or drops it if it is not wanted.
func (p *Peer) connectAhead() (finish func(wanted bool)) {
	ctx, cancel := context.WithCancel(p.life)
	var connecting sync.WaitGroup
	connecting.Go(func() { _ = p.tcp.Connect(ctx) }) // After a failure the transfer connects for itself.
	return func(wanted bool) {
		defer cancel()
		if !wanted {
			cancel()
			defer p.tcp.Disconnect()
		}
		connecting.Wait()
	}
}
