package bench

import (
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// bucketRatio is the width of a latency bucket, and so the error of a percentile.
const bucketRatio = 1.01

// timing sums up the timed phases of one operation.
type timing struct {
	wall    time.Duration
	calls   int
	buckets map[int]int // calls by the logarithm of their latency
}

// measure makes calls 0 to n-1 on that many threads and returns how many it
// made: after limit, each thread ends with the call it is in. The wall clock
// runs once for all threads, so a rate never counts on time that a thread
// spent waiting for a core.
func (t *timing) measure(threads, n int, limit time.Duration, call func(i int) error) (made int, err error) {
	var (
		latencies = make([]time.Duration, n)
		next      atomic.Int64
		failed    atomic.Bool
		running   errgroup.Group
	)
	start := time.Now()
	for range threads {
		running.Go(func() error {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				before := time.Since(start)
				err := call(i)
				if err != nil {
					failed.Store(true)
				}
				after := time.Since(start)
				latencies[i] = after - before
				if after > limit || failed.Load() {
					return err
				}
			}
			return nil
		})
	}
	err = running.Wait()
	wall := time.Since(start)
	made = min(n, int(next.Load()))
	t.add(wall, latencies[:made])
	return made, err
}

func (t *timing) add(wall time.Duration, latencies []time.Duration) {
	if t.buckets == nil {
		t.buckets = map[int]int{}
	}
	t.wall += wall
	t.calls += len(latencies)
	for _, latency := range latencies {
		t.buckets[int(math.Round(math.Log(float64(max(latency, 1)))/math.Log(bucketRatio)))]++
	}
}

// percentile returns the latency that p percent of the calls did not exceed, in microseconds.
func (t *timing) percentile(p int) float64 {
	seen := 0
	for _, bucket := range slices.Sorted(maps.Keys(t.buckets)) {
		if seen += t.buckets[bucket]; seen*100 >= t.calls*p {
			return math.Pow(bucketRatio, float64(bucket)) / 1e3
		}
	}
	return 0
}

func (t *timing) rate(shape Shape) Rate {
	keysPerSecond := float64(t.calls*shape.Batch) / t.wall.Seconds()
	return Rate{
		Calls:        t.calls,
		Seconds:      t.wall.Seconds(),
		GBPerSecond:  keysPerSecond * float64(shape.Size) / 1e9,
		OpsPerSecond: keysPerSecond,
		P50Micros:    t.percentile(50),
		P99Micros:    t.percentile(99),
	}
}
