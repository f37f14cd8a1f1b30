//go:build simulation

package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

const (
	threads = 2
	// Each process puts this many pinned keys again and again.
	pinsEach = 3
	// probeEvery is the pace of the client that no fault strikes.
	probeEvery = 250 * ms
)

// journal is the calls of all processes.
type journal struct {
	mu       sync.Mutex
	finished []workload.Record
	begun    map[uint64]workload.Record // puts, by value
	// resting ends the load, and busy counts the threads that have not yet noticed.
	resting atomic.Bool
	busy    atomic.Int64
}

func (j *journal) add(call workload.Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if call.Outcome == workload.Unfinished {
		j.begun[call.Value] = call
		return
	}
	if call.IsPut() {
		delete(j.begun, call.Value)
	}
	j.finished = append(j.finished, call)
}

func (j *journal) history() []workload.Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.AppendSeq(slices.Clone(j.finished), maps.Values(j.begun))
}

// work makes a process's calls. Holders make them too, as engines with a segment do.
func (r *run) work(p *process, c *client.Client) {
	load := &workload.Load{Client: c, Keys: r.keys, Largest: r.largest, Seed: r.seed, Life: p.number, Now: p.cluster.now,
		Journal: func(calls ...workload.Record) {
			for _, call := range calls {
				if !p.dead.Load() {
					call.Caller = p.name
					r.journal.add(call)
				}
			}
		}}
	var running sync.WaitGroup
	defer running.Wait()
	repeat := func(number int, think time.Duration, step func(*workload.Thread, *rand.Rand)) {
		r.journal.busy.Add(1)
		running.Go(func() {
			defer r.journal.busy.Add(-1)
			thread, rng := load.NewThread(number), rand.New(rand.NewPCG(r.seed+1, uint64(p.number<<8|number)))
			for ; p.life.Err() == nil && !r.journal.resting.Load(); time.Sleep(span{0, think}.draw(rng)) {
				p.Pause()
				step(thread, rng)
			}
		})
	}
	for i := range threads {
		repeat(i, r.think, func(t *workload.Thread, _ *rand.Rand) { t.Churn() })
	}
	var failures [pinsEach]int
	repeat(threads, 2*r.think, func(t *workload.Thread, rng *rand.Rand) {
		i := rng.IntN(pinsEach)
		key := fmt.Sprintf("pin-%d-%d-%d", p.number, i, failures[i])
		if rng.IntN(3) > 0 {
			t.ReadPins(key)
		} else if !t.Pin(key) {
			failures[i]++ // That put may still replace the value at any time, so its key is given up.
		}
	})
}

// probe puts and gets new keys from the node home until stop is called, and notes the times at which the
// store did its job. The last time is that of the stop.
func (c *cluster) probe(served *[]sys.Time) (stop func()) {
	store := c.open()
	ctx, cancel := context.WithCancel(context.Background())
	var probing sync.WaitGroup
	probing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			key := fmt.Sprint("probe-", i)
			err := store.Put(ctx, key, make([]byte, 2000))
			if err == nil {
				_, err = store.Get(ctx, key)
			}
			// In so small a pool, all values may be leased, or this one evicted at once.
			if err == nil || errors.Is(err, client.ErrNoSpace) || errors.Is(err, client.ErrNotFound) && !errors.Is(err, client.ErrUnreachable) {
				*served = append(*served, c.now())
			}
			_ = store.Remove(ctx, key, client.RemoveOptions{Force: true})
			time.Sleep(probeEvery)
		}
		*served = append(*served, c.now())
	})
	return func() {
		cancel()
		probing.Wait()
	}
}
