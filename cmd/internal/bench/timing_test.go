package bench

import (
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"
)

func TestRateArithmetic(t *testing.T) {
	latencies := make([]time.Duration, 200)
	for i := range latencies {
		latencies[i] = time.Duration(i+1) * time.Millisecond
	}
	var sum timing
	sum.add(time.Second, latencies[:50])
	sum.add(3*time.Second, latencies[50:])
	got := sum.rate(Shape{Size: 5_000_000, Slices: 2, Batch: 8, Threads: 3})
	if got.Calls != 200 || got.OpsPerSecond != 400 || got.GBPerSecond != 2 {
		t.Errorf("got %+v, want 200 calls, 400 ops/s and 2 GB/s", got)
	}
	if math.Abs(got.P50Micros/100_000-1) > 0.005 || math.Abs(got.P99Micros/198_000-1) > 0.005 {
		t.Errorf("got %+v, want a p50 of 100 ms and a p99 of 198 ms", got)
	}
}

// A pass reads back the first calls that measure counts, so they must be the ones made.
func TestMeasureCountsExactlyTheCallsItMade(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		limit       time.Duration
		err         error
		least, most int
	}{
		"all":         {noLimit, nil, 1000, 1000},
		"out of time": {-1, nil, 4, 4},
		"failing":     {noLimit, broken, 1, 4},
	} {
		var (
			calls [1000]atomic.Int32
			sum   timing
		)
		made, err := sum.measure(4, len(calls), c.limit, func(i int) error {
			calls[i].Add(1)
			return c.err
		})
		if !errors.Is(err, c.err) || made < c.least || made > c.most || sum.calls != made {
			t.Errorf("%s: made %d and counted %d, with error %v", name, made, sum.calls, err)
		}
		for i := range calls {
			if n := calls[i].Load(); n > 1 || (n == 1) != (i < made) {
				t.Fatalf("%s: call %d was made %d times, of %d reported", name, i, n, made)
			}
		}
	}
}
