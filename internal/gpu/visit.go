package gpu

import (
	"context"

	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

const visitSize = 4 << 20

// visitBuffers has one worker per call, which keeps the bytes in order.
var visitBuffers = staging.NewPool(1, func() (staging.Buffer, error) { return NewBuffer(visitSize) })

// Visit shows the CPU the bytes of the slices, in order, whatever memory they are in.
func Visit(slices [][]byte, visit func([]byte)) (err error) {
	var run []transport.Range // of one device
	var at Memory
	flush := func() error {
		if len(run) == 0 {
			return nil
		}
		defer func() { run = run[:0] }()
		return visitBuffers.Move(context.Background(), transport.Write, run, at.Device.Copy, visitor(visit))
	}
	for _, s := range slices {
		if !at.Holds(s) {
			next, err := Locate(s)
			if err == nil && next.Device != at.Device {
				err = flush()
			}
			if at = next; err != nil {
				return err
			}
		}
		if at.Device == nil {
			visit(s)
		} else {
			run = append(run, transport.Range{Local: s})
		}
	}
	return flush()
}

// visitor is a path that leads to a function.
type visitor func([]byte)

func (v visitor) Move(_ context.Context, _ transport.Op, staged []transport.Range) error {
	for _, r := range staged {
		v(r.Local)
	}
	return nil
}
