package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/clock"
)

const (
	// The values of this many keys add up to about twice the pool.
	keyCount = 128
	maxBatch = 3

	// Pinned values are never removed, so they are few and small.
	pinPause   = 50 * time.Millisecond
	largestPin = 256
)

// thread makes one call at a time. It reuses its buffers at once, so a transfer
// that outlived its call would show as wrong bytes.
type thread struct {
	*worker
	rng     *rand.Rand
	buffers [maxBatch][]byte
	scratch []byte
	pins    []string
}

func (w *worker) newThread(number int) *thread {
	t := &thread{worker: w, rng: rand.New(rand.NewPCG(w.Seed, uint64(w.Life<<8|number))), scratch: make([]byte, w.Profile.Largest)}
	for i := range t.buffers {
		t.buffers[i] = make([]byte, w.Profile.Largest)
	}
	return t
}

func (w *worker) startLoad(load context.Context) {
	repeat := func(step func(), pause time.Duration) {
		w.threads.Go(func() {
			for ; load.Err() == nil; time.Sleep(pause) {
				step()
			}
		})
	}
	repeat(w.newThread(0).pin, max(pinPause, 5*w.Profile.Pause))
	for i := range w.Profile.Threads {
		repeat(w.newThread(1+i).churn, w.Profile.Pause)
	}
}

// churn makes a call on keys that all threads share.
func (t *thread) churn() {
	ctx := context.Background()
	if t.rng.IntN(30) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, span{0, 10 * ms}.draw(t.rng))
		defer cancel()
	}
	keys := make([]string, 1+t.rng.IntN(maxBatch))
	for i := range keys {
		keys[i] = fmt.Sprint("key-", t.rng.IntN(keyCount))
	}
	switch n := t.rng.IntN(20); {
	case n < 6:
		largest := pick(t.rng, []int{t.Profile.Largest, t.Profile.Largest / 8, t.Profile.Largest / 64})
		t.put(ctx, opPut, keys, largest, client.PutOptions{Replicas: pick(t.rng, []int{1, 1, 2})})
	case n < 15:
		t.get(ctx, keys)
	case n < 17:
		t.getRanges(ctx, keys[0])
	case n < 19:
		t.exists(ctx, keys)
	default:
		t.remove(ctx, keys, client.RemoveOptions{Force: t.rng.IntN(2) == 0})
	}
}

// pin stores a value that must stay, notes where it is, and reads earlier ones.
func (t *thread) pin() {
	ctx, key := context.Background(), fmt.Sprintf("pin-%d-%d", t.Life, len(t.pins))
	t.pins = append(t.pins, key)
	t.put(ctx, opPin, []string{key}, largestPin,
		client.PutOptions{HardPin: true, Replicas: 1 + t.rng.IntN(2), PreferredSegments: []string{t.PinTo}})
	t.stat(ctx, key)
	t.get(ctx, []string{t.pins[max(0, len(t.pins)-2)], pick(t.rng, t.pins)})
}

func (t *thread) readPins(keys []string) (unread []string) {
	for batch := range slices.Chunk(keys, 256) {
		reads, buffers := make([]client.Read, len(batch)), make([][]byte, len(batch))
		for i, key := range batch {
			buffers[i] = make([]byte, largestPin)
			reads[i] = client.Read{Key: key, Slices: buffers[i : i+1]}
		}
		for _, r := range t.read(context.Background(), reads, buffers) {
			if r.Outcome != succeeded && r.Outcome != absent && r.Outcome != wrongBytes {
				unread = append(unread, r.Key)
			}
		}
	}
	return unread
}

func begin(o op, keys ...string) []record {
	records, now := make([]record, len(keys)), clock.Now()
	for i, key := range keys {
		records[i] = record{Op: o, Key: key, Call: now, Outcome: unfinished}
	}
	return records
}

func (t *thread) end(records []record, errs ...error) {
	now := clock.Now()
	for i, err := range errs {
		records[i].conclude(now, err)
	}
	t.journal.write(records...)
}

func (t *thread) split(buffer []byte) [][]byte {
	at := t.rng.IntN(len(buffer))
	return [][]byte{buffer[:at], buffer[at:]}
}

func (t *thread) put(ctx context.Context, o op, keys []string, largest int, options client.PutOptions) {
	items, ids := make([]client.Item, len(keys)), make([]uint64, len(keys))
	for i, key := range keys {
		value := t.buffers[i][:smallest+t.rng.IntN(largest-smallest)]
		ids[i] = uint64(t.Life)<<32 | t.puts.Add(1)
		fill(value, key, ids[i])
		items[i] = client.Item{Key: key, Slices: t.split(value)}
	}
	records := begin(o, keys...)
	for i, id := range ids {
		records[i].Value = id
	}
	t.journal.write(records...)
	t.end(records, t.client.PutBatch(ctx, items, options)...)
}

func (t *thread) get(ctx context.Context, keys []string) {
	reads := make([]client.Read, len(keys))
	for i, key := range keys {
		reads[i] = client.Read{Key: key, Slices: t.split(t.buffers[i])}
		if t.rng.IntN(2) == 0 {
			reads[i] = client.Read{Key: key, Alloc: func(size int64) ([]byte, error) { return t.buffers[i][:size], nil }}
		}
	}
	t.read(ctx, reads, t.buffers[:])
}

// getRanges reads a value as two ranges, the later one first.
func (t *thread) getRanges(ctx context.Context, key string) {
	if info := t.stat(ctx, key); info.Err == nil {
		parts := t.split(t.buffers[0][:info.Size])
		t.read(ctx, []client.Read{{Key: key, Version: info.Version,
			Slices: [][]byte{parts[1], parts[0]}, Offsets: []int64{int64(len(parts[0])), 0}}}, t.buffers[:])
	}
}

// read checks the value that each read leaves at the start of its buffer.
func (t *thread) read(ctx context.Context, reads []client.Read, buffers [][]byte) []record {
	keys := make([]string, len(reads))
	for i := range reads {
		keys[i] = reads[i].Key
	}
	records := begin(opGet, keys...)
	results := t.client.GetBatch(ctx, reads)
	returned := clock.Now()
	for i, result := range results {
		err := result.Err
		if err == nil {
			records[i].Value, err = identify(buffers[i][:result.N], keys[i], t.scratch)
			clear(buffers[i][:result.N]) // lest it stand in for bytes that the next read leaves out
		}
		records[i].conclude(returned, err)
	}
	t.journal.write(records...)
	return records
}

func (t *thread) stat(ctx context.Context, key string) client.Info {
	records := begin(opStat, key)
	info := t.client.Stat(ctx, key)[0]
	for _, replica := range info.Replicas {
		var holders []string
		for _, extent := range replica.Extents {
			holders = append(holders, extent.Segment)
		}
		records[0].Holders = append(records[0].Holders, slices.Compact(holders))
	}
	t.end(records, info.Err)
	return info
}

func (t *thread) exists(ctx context.Context, keys []string) {
	records := begin(opExists, keys...)
	present, err := t.client.Exists(ctx, keys...)
	errs := slices.Repeat([]error{err}, len(keys))
	for i := range present {
		if !present[i] {
			errs[i] = errNotSeen
		}
	}
	t.end(records, errs...)
}

func (t *thread) remove(ctx context.Context, keys []string, options client.RemoveOptions) {
	records := begin(opRemove, keys...)
	t.end(records, t.client.RemoveBatch(ctx, keys, options)...)
}
