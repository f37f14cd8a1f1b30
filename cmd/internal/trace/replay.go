package trace

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/eviction"
)

// store is what a replay calls.
type store interface {
	exists(ctx context.Context, blocks []uint64) ([]bool, error)
	// read returns the length of the leading run that it could read.
	read(ctx context.Context, blocks []uint64) (int, error)
	// put returns how many blocks were refused for want of space.
	put(ctx context.Context, blocks []uint64) (int, error)
}

// replay takes the requests in order, with one in flight on each store.
func (t *Trace) replay(ctx context.Context, point *Point, stores ...store) error {
	running, ctx := errgroup.WithContext(ctx)
	var next, hits, refused atomic.Int64
	for _, s := range stores {
		running.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(t.Requests)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				h, r, err := serve(ctx, s, t.Requests[i])
				if err != nil {
					return err
				}
				hits.Add(int64(h))
				refused.Add(int64(r))
			}
			return context.Cause(ctx)
		})
	}
	err := running.Wait()
	point.HitRatio, point.Refused = float64(hits.Load())/float64(t.Blocks), int(refused.Load())
	return err
}

// serve checks a request's blocks, reads the leading run that is present, and puts those that are missing.
func serve(ctx context.Context, s store, blocks []uint64) (hits, refused int, err error) {
	present, err := s.exists(ctx, blocks)
	if err != nil {
		return 0, 0, err
	}
	if hits, err = s.read(ctx, blocks[:slices.Index(append(present, false), false)]); err != nil {
		return 0, 0, err
	}
	var missing []uint64
	for i, block := range blocks {
		if !present[i] {
			missing = append(missing, block)
		}
	}
	refused, err = s.put(ctx, missing)
	return hits, refused, err
}

// simulated is the master's policy without the master.
type simulated struct{ pool *eviction.Pool }

func (t *Trace) simulate(ctx context.Context, point *Point) error {
	policy, err := eviction.New(point.Policy)
	if err != nil {
		return err
	}
	return t.replay(ctx, point, simulated{eviction.NewPool(policy, point.Blocks)})
}

func (s simulated) exists(_ context.Context, blocks []uint64) ([]bool, error) {
	return s.pool.Look(blocks, eviction.Check), nil
}

func (s simulated) read(_ context.Context, blocks []uint64) (int, error) {
	s.pool.Look(blocks, eviction.Read)
	return len(blocks), nil
}

func (s simulated) put(_ context.Context, blocks []uint64) (int, error) {
	s.pool.Put(blocks, func(uint64) int64 { return 1 })
	return 0, nil
}
