package bench

import (
	"context"
	"errors"
	"time"
)

const (
	openingValue = 4_000_000
	openingPuts  = 16
)

// Start is what a path costs before it is warm.
type Start struct {
	Asked      string `json:"path_asked"`
	Memory     string `json:"memory"`
	ValueBytes int64  `json:"value_bytes"`
	// MountMicros is the start of the holder, or 0 in a running cluster.
	MountMicros     float64 `json:"mount_us"`
	RegisterMicros  float64 `json:"register_us"`
	FirstPutMicros  float64 `json:"first_put_us"`
	SteadyPutMicros float64 `json:"steady_put_us"` // the median of the next ones
}

// newOpeningPass is made before the cluster, so that the time it takes to make
// does not give the clients longer to connect than a program would.
func newOpeningPass(mem *memory) *pass {
	p := newPass(nil, mem, Shape{Size: min(openingValue, int64(len(mem.source)/4)), Slices: 1, Batch: 1, Threads: 1})
	p.keys = p.keys[:min(len(p.keys), openingPuts)]
	return p
}

func measureStart(ctx context.Context, c *cluster, p *pass) (_ Start, err error) {
	p.cluster = c
	defer func() { err = errors.Join(err, p.remove(ctx)) }()
	var first, steady timing
	if _, err := first.measure(1, 1, noLimit, func(int) error { return p.putCall(ctx, 0) }); err != nil {
		return Start{}, err
	}
	if _, err := steady.measure(1, len(p.keys)-1, noLimit, func(call int) error { return p.putCall(ctx, call+1) }); err != nil {
		return Start{}, err
	}
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	return Start{ValueBytes: p.shape.Size, MountMicros: micros(c.mounting), RegisterMicros: micros(c.registering),
		FirstPutMicros: first.percentile(50), SteadyPutMicros: steady.percentile(50)}, p.get(ctx, &timing{})
}
