package trace

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/segment"
)

const (
	maxThreads = 1024
	// maxDefaultLive bounds the memory that a live replay takes unasked.
	maxDefaultLive = 2 << 30
)

// Config says where to replay.
type Config struct {
	// Pools are sizes in blocks. With none, Run chooses some that suit the trace.
	Pools     []int64
	Policies  []string
	BlockSize int64
	// Live starts a store for each pool and policy, in place of the simulation.
	Live bool
	// Lease is that of such a store.
	Lease time.Duration
	// Masters names a running cluster, which has its own pool and policy.
	Masters []string
	// Threads is how many requests a store has in flight.
	Threads  int
	Progress func(step, steps int, what string)
	Logger   *slog.Logger
}

func (c *Config) check() error {
	for _, name := range c.Policies {
		if _, err := eviction.New(name); err != nil {
			return fmt.Errorf("--policy: %w", err)
		}
	}
	switch {
	case len(c.Policies) == 0:
		return errors.New("--policy names none; give learned, lru or both")
	case c.BlockSize < 1:
		return errors.New("--block_size must be 1 byte or more")
	case slices.ContainsFunc(c.Pools, func(blocks int64) bool { return blocks < 1 || blocks > math.MaxInt64/c.BlockSize }):
		return errors.New("each --pool must hold a block at least, and less than 8 EiB; see --block_size too")
	case c.Threads < 1 || c.Threads > maxThreads:
		return fmt.Errorf("--threads is %d; give 1 to %d", c.Threads, maxThreads)
	case c.Threads > 1 && !c.Live && len(c.Masters) == 0:
		return errors.New("the simulation takes one request at a time; add --live, or drop --threads")
	}
	return nil
}

// Run replays the trace for each pool and policy.
func (t *Trace) Run(ctx context.Context, config Config) (*Report, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	report := &Report{Mode: "simulation", Requests: len(t.Requests), Blocks: t.Blocks, Distinct: t.Distinct,
		BlockSize: config.BlockSize, Ceiling: float64(t.Reusable) / float64(t.Blocks)}
	replay := t.simulate
	switch {
	case len(config.Masters) > 0:
		config.Pools, config.Policies, report.Mode = []int64{0}, []string{"cluster"}, "running cluster"
		replay = func(ctx context.Context, point *Point) error { return t.replayRunning(ctx, &config, point) }
	case config.Live:
		report.Mode = "live store"
		replay = func(ctx context.Context, point *Point) error { return t.replayOwn(ctx, &config, point) }
	}
	for _, blocks := range t.pools(&config) {
		for _, policy := range slices.Compact(slices.Sorted(slices.Values(config.Policies))) {
			report.Points = append(report.Points, Point{Policy: policy, Blocks: blocks})
		}
	}
	for i := range report.Points {
		point, what := &report.Points[i], report.Mode
		if point.Blocks > 0 {
			what = fmt.Sprintf("%s, %d blocks", point.Policy, point.Blocks)
		}
		config.Progress(i+1, len(report.Points), what)
		if err := replay(ctx, point); err != nil {
			return nil, err
		}
	}
	return report, nil
}

// pools returns the sizes to try, in order: by default the round numbers from a
// two-hundredth of the trace's blocks to the first that holds them all.
func (t *Trace) pools(config *Config) (sizes []int64) {
	if len(config.Pools) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(config.Pools)))
	}
	least := int64(t.Distinct) / 200
	if config.Live {
		least = max(least, (segment.MinSize+config.BlockSize-1)/config.BlockSize)
	}
	for size := range roundNumbers(float64(least)) {
		if len(sizes) > 0 && (sizes[len(sizes)-1] >= int64(t.Distinct) || config.Live && size > float64(maxDefaultLive/config.BlockSize)) {
			break
		}
		sizes = append(sizes, int64(size))
	}
	return sizes
}

// roundNumbers yields 1, 2, 5, 10, 20 and so on, from the first that is not below least.
func roundNumbers(least float64) iter.Seq[float64] {
	return func(yield func(float64) bool) {
		for decade := 1.0; ; decade *= 10 {
			for _, n := range []float64{decade, 2 * decade, 5 * decade} {
				if n >= least && !yield(n) {
					return
				}
			}
		}
	}
}
