package shm

import (
	"cmp"
	"context"
	"errors"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// Own is the path to the regions of this very engine. It implements transport.Mover.
type Own struct {
	Table  *link.Table
	Writer transport.Writer
}

// Move implements transport.Mover. Each call is a link, so that it is fenced
// and its regions are withdrawn by the same rules as on the other paths.
func (o Own) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	return o.MoveDevice(ctx, op, nil, ranges)
}

// MoveDevice is Move for ranges that are all in the memory of device, or in the host's if that is nil.
func (o Own) MoveDevice(ctx context.Context, op transport.Op, device *gpu.Device, ranges []transport.Range) error {
	l, err := o.Table.Admit(o.Writer, link.Mapped)
	if err != nil {
		return err
	}
	defer l.Leave()
	if op == transport.Write && !l.MayWrite {
		return transport.ErrRevoked
	}
	return transport.EachRegion(ranges, func(id transport.RegionID, run []transport.Range) error {
		region, err := l.Pin(id)
		if err != nil {
			return err
		}
		if err := checkBounds(run, region.Bytes); err != nil {
			return err
		}
		if op == transport.Write && region.Segment != nil {
			populate(ctx, l.Context(), region.Segment, run)
		}
		if err := copyOn(ctx, l.Context(), device, op, region.Bytes, run); !errors.Is(err, errInterrupted) {
			return err
		}
		return cmp.Or(ctx.Err(), context.Cause(l.Context()))
	})
}

// populate goes chunk by chunk, until the call or the link ends. What it leaves out, the write faults in itself.
func populate(call, link context.Context, s *segment.Segment, run []transport.Range) {
	for i := range run {
		end := int64(run[i].Offset) + int64(len(run[i].Local))
		for at := max(int64(run[i].Offset), s.Populated()); at < end && call.Err() == nil && link.Err() == nil; at += segment.Chunk {
			_ = s.Populate(at, min(segment.Chunk, end-at))
		}
	}
}
