package eviction

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sort"
	"testing"
)

// workload yields the key of the i-th access, for a pool of n objects.
type workload func(r *rand.Rand, n int) func(i int) uint64

// zipf draws ranks below n. Unlike rand.Zipf it takes exponents up to 1 too.
func zipf(r *rand.Rand, n int, exponent float64) func() uint64 {
	sums, sum := make([]float64, n), 0.0
	for rank := range sums {
		sum += math.Pow(float64(rank+1), -exponent)
		sums[rank] = sum
	}
	return func() uint64 { return uint64(sort.SearchFloat64s(sums, r.Float64()*sum)) }
}

func zipfOf(pools int, exponent float64) workload {
	return func(r *rand.Rand, n int) func(int) uint64 {
		draw := zipf(r, pools*n, exponent)
		return func(int) uint64 { return draw() }
	}
}

func loopOf(pools float64) workload {
	return func(_ *rand.Rand, n int) func(int) uint64 {
		return func(i int) uint64 { return uint64(i % int(pools*float64(n))) }
	}
}

// scan never repeats a key.
func scan(*rand.Rand, int) func(int) uint64 { return func(i int) uint64 { return uint64(i) } }

// recent prefers the keys that were last new, which is where LRU does best.
func recent(pools float64) workload {
	return func(r *rand.Rand, n int) func(int) uint64 {
		newest := uint64(1 << 30)
		return func(int) uint64 {
			if r.IntN(3) == 0 {
				newest++
				return newest
			}
			return newest - uint64(r.ExpFloat64()*pools*float64(n))
		}
	}
}

// twice uses each key once more, that many pools of new keys later.
func twice(pools float64) workload {
	return func(_ *rand.Rand, n int) func(int) uint64 {
		return func(i int) uint64 { return uint64(1<<30 + i/2 - i%2*int(pools*float64(n))) }
	}
}

// shifting moves to new keys after every so many pools of accesses.
func shifting(pools int, w workload) workload {
	return func(r *rand.Rand, n int) func(int) uint64 {
		next := w(r, n)
		return func(i int) uint64 { return next(i) + uint64(i/(pools*n))<<32 }
	}
}

// phases gives the workloads turns of so many pools of accesses, each on its own keys.
func phases(pools float64, ws ...workload) workload {
	return func(r *rand.Rand, n int) func(int) uint64 {
		nexts, counts := make([]func(int) uint64, len(ws)), make([]int, len(ws))
		for turn, w := range ws {
			nexts[turn] = w(r, n)
		}
		return func(i int) uint64 {
			turn := i / max(1, int(pools*float64(n))) % len(ws)
			counts[turn]++
			return nexts[turn](counts[turn]) + uint64(turn)<<56
		}
	}
}

func oneSize(uint64) int64 { return 1 }

// spreadSize is log-uniform from 256 B to 16 MiB, and meanSpread its mean.
func spreadSize(key uint64) int64 { return int64(256 * math.Exp2(16*float64(mix(^key)>>11)/(1<<53))) }

const meanSpread = 1_512_750

// ratios are the shares of the accesses, and of their bytes, that hit.
type ratios struct{ keys, bytes float64 }

// replay runs so many accesses in calls of batch keys: check, read the hits, put the misses.
func replay(pool *Pool, next func(int) uint64, accesses, batch int, sizeOf func(uint64) int64) ratios {
	var hit, all ratios
	var keys, found, missing []uint64
	for i := 0; i < accesses; i += batch {
		keys, found, missing = keys[:0], found[:0], missing[:0]
		for j := range batch {
			keys = append(keys, next(i+j))
		}
		for j, present := range pool.Look(keys, Check) {
			size := float64(sizeOf(keys[j]))
			if all.keys, all.bytes = all.keys+1, all.bytes+size; present {
				hit.keys, hit.bytes, found = hit.keys+1, hit.bytes+size, append(found, keys[j])
			} else {
				missing = append(missing, keys[j])
			}
		}
		pool.Look(found, Read)
		pool.Put(missing, sizeOf)
	}
	return ratios{hit.keys / all.keys, hit.bytes / all.bytes}
}

var workloads = []struct {
	name   string
	keys   workload
	spread bool
}{
	{"uniform", zipfOf(3, 0), false},
	{"zipf 0.7", zipfOf(20, 0.7), false},
	{"zipf 1.0", zipfOf(20, 1), false},
	{"zipf 1.3", zipfOf(50, 1.3), false},
	{"zipf with scans", phases(2, zipfOf(5, 0.9), scan), false},
	{"zipf within a scan", phases(0, zipfOf(5, 0.9), scan), false},
	{"loop that fits", loopOf(0.9), false},
	{"loop that does not", loopOf(1.5), false},
	{"loop within a scan", phases(0, loopOf(0.45), scan), false},
	{"recent keys", recent(0.3), false},
	{"recent keys, wide", recent(1), false},
	{"each key twice", twice(0.4), false},
	{"shifting zipf, fast", shifting(3, zipfOf(5, 0.9)), false},
	{"shifting zipf, slow", shifting(15, zipfOf(5, 0.9)), false},
	{"shifting uniform", shifting(5, zipfOf(1, 0)), false},
	{"shifting loop", shifting(4, loopOf(0.8)), false},
	{"shifting kinds", phases(10, zipfOf(20, 0.9), recent(0.3), scan, shifting(4, loopOf(0.7)), twice(0.3)), false},
	{"loops of two lengths", phases(6, shifting(2, loopOf(0.2)), shifting(3, loopOf(0.9))), false},
	{"zipf, then twice", phases(20, zipfOf(2, 0.5), twice(0.45)), false},
	{"scan, then recent", phases(7, scan, recent(0.2)), false},
	{"mixed sizes, zipf", zipfOf(20, 0.9), true},
	{"mixed sizes, recent", recent(0.3), true},
	{"mixed sizes, shifting", shifting(5, zipfOf(5, 0.9)), true},
}

func TestLearnedIsNeverFarBehindLRU(t *testing.T) {
	const n = 200
	// Where there is something to learn, it must be learned too.
	gains := map[string]float64{"zipf 0.7": 1.1, "zipf with scans": 1.1, "mixed sizes, zipf": 1.05}
	for _, w := range workloads {
		for _, batch := range []int{1, 16} {
			run := func(name string) ratios {
				size, sizeOf := int64(n), oneSize
				if w.spread {
					size, sizeOf = n*meanSpread, spreadSize
				}
				return replay(NewPool(policyNamed(name), size), w.keys(rand.New(rand.NewPCG(1, 2)), n), 60*n, batch, sizeOf)
			}
			lru, learned, least := run(LRU), run(Learned), cmp.Or(gains[w.name], 0.98)
			t.Logf("%-22s in calls of %2d: LRU %.3f, learned %.3f", w.name, batch, lru.keys, learned.keys)
			if learned.keys < least*lru.keys || learned.bytes < least*lru.bytes || learned.keys == 0 {
				t.Errorf("%s in calls of %d: the hit ratios are %+v, and LRU's %+v", w.name, batch, learned, lru)
			}
		}
	}
}
