package link

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/transport"
)

// maxRegions bounds the list of published buffers.
const maxRegions = 1 << 18

// Direct is who the links of a transfer engine write as. No roster revokes it.
//
// Invariant: such links reach published buffers only, and all others segments
// only. They belong to no session, so Fence could not get them out of a segment.
// See TestTransfersAndStoresCannotReachEachOthersMemory in engine.
var Direct = transport.Writer{Cluster: math.MaxUint64, Session: math.MaxUint64}

// Buffer is a published buffer as peers are told of it.
type Buffer struct {
	Region          transport.RegionID
	Address, Length uint64
}

// Publish lets direct links reach a caller's own memory, until Withdraw. The
// device is nil for host memory.
func (t *Table) Publish(id transport.RegionID, buf []byte, device *gpu.Device) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
		return ErrClosed
	case len(t.regions) >= maxRegions:
		return fmt.Errorf("an engine holds at most %d buffers; register fewer and larger ones", maxRegions)
	}
	t.published++
	t.regions[id] = &Region{Bytes: buf, Device: device, order: t.published, released: make(chan struct{})}
	return nil
}

// buffers lists the published buffers, oldest first.
func (t *Table) buffers() (list []Buffer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, r := range t.regions {
		if r.Segment == nil && !r.withdrawn {
			list = append(list, Buffer{id, uint64(gpu.Address(r.Bytes)), uint64(len(r.Bytes))})
		}
	}
	slices.SortFunc(list, func(a, b Buffer) int { return cmp.Compare(t.regions[a.Region].order, t.regions[b.Region].order) })
	return list
}

func readBuffers(ctx context.Context, conn *socket.Conn, count uint64) ([]Buffer, error) {
	if count > maxRegions {
		return nil, fmt.Errorf("the peer lists %d buffers, which is too many; run the same release on both", count)
	}
	list := make([]Buffer, count)
	raw := make([]byte, binary.Size(list))
	if err := conn.ReadFull(ctx, raw); err != nil {
		return nil, err
	}
	_, err := binary.Decode(raw, binary.LittleEndian, list)
	return list, err
}
