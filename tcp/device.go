package tcp

import (
	"context"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

// stagingSize is small enough that the socket's own buffer keeps the wire busy during a copy.
const stagingSize = 1 << 20

// stage moves the first pieces, as far as they are on one GPU, through a pinned
// buffer: from the socket for a Read, and to it for a Write. It returns the others.
//
// Each connection has a buffer to itself, since a frozen caller may hold it for
// ever, and only one, which keeps the bytes in order.
func (h *handler) stage(op transport.Op, pieces []piece) (rest []piece, err error) {
	if h.staging == nil {
		h.staging = staging.NewPool(1, func() (staging.Buffer, error) {
			pinned, err := gpu.NewBuffer(stagingSize)
			return staging.Buffer(pinned), err
		})
	}
	device := pieces[0].region.Device
	for h.staged = h.staged[:0]; len(pieces) > 0 && pieces[0].region.Device == device; pieces = pieces[1:] {
		h.staged = append(h.staged, transport.Range{Local: pieces[0].bytes})
	}
	return pieces, h.staging.Move(h.ctx, op, h.staged, staging.CopyDevice(device, nil), stagedConn{h})
}

func (h *handler) closeStaging() {
	if h.staging != nil {
		h.staging.Close()
	}
}

// stagedConn is the handler's connection as a path for staged bytes.
type stagedConn struct{ *handler }

func (s stagedConn) Move(ctx context.Context, op transport.Op, staged []transport.Range) error {
	bufs := make([][]byte, len(staged))
	for i := range staged {
		bufs[i] = staged[i].Local
	}
	if op == transport.Read {
		return s.read(bufs...)
	}
	return s.conn.WriteAll(ctx, bufs...)
}
