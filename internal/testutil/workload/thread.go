// Package workload makes calls on a store, records them, and checks the history. The tests with real
// processes and the simulation share it.
package workload

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
)

const (
	maxBatch = 3
	// Pinned values stay, so they are small.
	largestPin = 256
)

// Load is the calls of one client.
type Load struct {
	Client *client.Client
	// Keys is how many keys the clients share, and Largest bounds a value's size.
	Keys, Largest int
	Seed          uint64
	// Life is unique among the loads of a history.
	Life int
	// Now reads a clock that all loads share.
	Now func() sys.Time
	// Journal keeps records. It is given a put's twice: before the call, as Unfinished, and after it.
	Journal func(...Record)

	puts atomic.Uint64
}

// Thread makes one call at a time. It reuses its buffers at once, so a transfer
// that outlived its call would show as wrong bytes.
type Thread struct {
	*Load
	rng     *rand.Rand
	buffers [maxBatch][]byte
	scratch []byte
	// cleared has the buffers of the last call's failed reads, by key.
	cleared map[string][]byte
}

// NewThread returns a thread whose choices depend on the seed, the life and number.
func (l *Load) NewThread(number int) *Thread {
	t := &Thread{Load: l, rng: rand.New(rand.NewPCG(l.Seed, uint64(l.Life<<8|number))), scratch: make([]byte, l.Largest), cleared: map[string][]byte{}}
	for i := range t.buffers {
		t.buffers[i] = make([]byte, l.Largest)
	}
	return t
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// Churn makes a call on keys that all threads share.
func (t *Thread) Churn() {
	t.checkCleared()
	ctx := context.Background()
	if t.rng.IntN(30) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(t.rng.Int64N(int64(10*time.Millisecond))))
		defer cancel()
	}
	keys := make([]string, 1+t.rng.IntN(maxBatch))
	for i := range keys {
		keys[i] = fmt.Sprint("key-", t.rng.IntN(t.Keys))
	}
	switch n := t.rng.IntN(20); {
	case n < 6:
		largest := pick(t.rng, t.Largest, t.Largest/8, t.Largest/64)
		o := pick(t.rng, Put, Put, Replace)
		t.put(ctx, o, keys, largest, client.PutOptions{Replicas: pick(t.rng, 1, 1, 2), Replace: o == Replace})
	case n < 7:
		t.upload(ctx, keys[0])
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

// checkCleared finds bytes that have landed in a buffer since its read failed.
func (t *Thread) checkCleared() {
	for key, buffer := range t.cleared {
		if bytes.Count(buffer, []byte{0}) != len(buffer) {
			t.Journal(Record{Op: Get, Key: key, Call: t.Now(), Return: t.Now(), Outcome: Touched})
		}
	}
	clear(t.cleared)
}

// Pin stores a value that must stay, and notes where it is. It reports whether the put succeeded.
func (t *Thread) Pin(key string, preferred ...string) bool {
	ctx := context.Background()
	errs := t.put(ctx, Pin, []string{key}, largestPin, client.PutOptions{HardPin: true, Replicas: 1 + t.rng.IntN(2), PreferredSegments: preferred})
	t.stat(ctx, key)
	return errs[0] == nil
}

// ReadPins reads pinned values, and returns the keys that it found neither present nor absent.
func (t *Thread) ReadPins(keys ...string) (unread []string) {
	for batch := range slices.Chunk(keys, 256) {
		reads, buffers := make([]client.Read, len(batch)), make([][]byte, len(batch))
		for i, key := range batch {
			buffers[i] = make([]byte, largestPin)
			reads[i] = client.Read{Key: key, Slices: buffers[i : i+1]}
		}
		for _, r := range t.read(context.Background(), reads, buffers) {
			if r.Outcome != Succeeded && r.Outcome != Absent && r.Outcome != WrongBytes {
				unread = append(unread, r.Key)
			}
		}
	}
	return unread
}

func (t *Thread) begin(o Op, keys ...string) []Record {
	records, now := make([]Record, len(keys)), t.Now()
	for i, key := range keys {
		records[i] = Record{Op: o, Key: key, Call: now, Outcome: Unfinished}
	}
	return records
}

func (t *Thread) end(records []Record, errs ...error) {
	now := t.Now()
	for i, err := range errs {
		records[i].conclude(now, err)
	}
	t.Journal(records...)
}

func (t *Thread) split(buffer []byte) [][]byte {
	at := t.rng.IntN(len(buffer))
	return [][]byte{buffer[:at], buffer[at:]}
}

// offer fills a buffer with a new value for each key, and notes that their puts begin.
func (t *Thread) offer(o Op, largest int, keys ...string) (records []Record, values [][]byte) {
	records = t.begin(o, keys...)
	for i, key := range keys {
		records[i].Value = uint64(t.Life)<<32 | t.puts.Add(1)
		values = append(values, t.buffers[i][:smallest+t.rng.IntN(largest-smallest)])
		fill(values[i], key, records[i].Value)
	}
	t.Journal(records...)
	return records, values
}

func (t *Thread) put(ctx context.Context, o Op, keys []string, largest int, options client.PutOptions) []error {
	records, values := t.offer(o, largest, keys...)
	items := make([]client.Item, len(keys))
	for i, key := range keys {
		items[i] = client.Item{Key: key, Slices: t.split(values[i])}
	}
	errs := t.Client.PutBatch(ctx, items, options)
	t.end(records, errs...)
	return errs
}

// upload stores a value as two ranges, the later one first.
func (t *Thread) upload(ctx context.Context, key string) {
	records, values := t.offer(Put, t.Largest, key)
	uploads, errs := t.Client.StartUploads(ctx, []client.UploadItem{{Key: key, Size: int64(len(values[0]))}}, client.PutOptions{})
	if errs[0] == nil {
		parts := t.split(values[0])
		write := client.UploadWrite{Upload: uploads[0], Slices: [][]byte{parts[1], parts[0]}, Offsets: []int64{int64(len(parts[0])), 0}}
		if errs[0] = t.Client.WriteUploads(ctx, []client.UploadWrite{write})[0].Err; errs[0] == nil {
			errs = t.Client.CommitUploads(ctx, uploads)
		}
		_ = t.Client.AbortUploads(ctx, uploads) // After a failure the space follows by itself.
	}
	t.end(records, errs...)
}

func (t *Thread) get(ctx context.Context, keys []string) {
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
func (t *Thread) getRanges(ctx context.Context, key string) {
	if info := t.stat(ctx, key); info.Err == nil {
		parts := t.split(t.buffers[0][:info.Size])
		t.read(ctx, []client.Read{{Key: key, Version: info.Version,
			Slices: [][]byte{parts[1], parts[0]}, Offsets: []int64{int64(len(parts[0])), 0}}}, t.buffers[:])
	}
}

// read checks the value that each read leaves at the start of its buffer.
func (t *Thread) read(ctx context.Context, reads []client.Read, buffers [][]byte) []Record {
	keys := make([]string, len(reads))
	for i := range reads {
		keys[i] = reads[i].Key
	}
	records := t.begin(Get, keys...)
	results := t.Client.GetBatch(ctx, reads)
	returned := t.Now()
	for i, result := range results {
		err := result.Err
		if err == nil {
			records[i].Value, err = identify(buffers[i][:result.N], keys[i], t.scratch)
			clear(buffers[i][:result.N]) // lest it stand in for bytes that the next read leaves out
		}
		if records[i].conclude(returned, err); err != nil && records[i].Outcome != Absent {
			clear(buffers[i])
			t.cleared[keys[i]] = buffers[i]
		}
	}
	t.Journal(records...)
	return records
}

func (t *Thread) stat(ctx context.Context, key string) client.Info {
	records := t.begin(Stat, key)
	info := t.Client.Stat(ctx, key)[0]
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

func (t *Thread) exists(ctx context.Context, keys []string) {
	records := t.begin(Exists, keys...)
	present, err := t.Client.Exists(ctx, keys...)
	errs := slices.Repeat([]error{err}, len(keys))
	for i := range present {
		if !present[i] {
			errs[i] = errNotSeen
		}
	}
	t.end(records, errs...)
}

func (t *Thread) remove(ctx context.Context, keys []string, options client.RemoveOptions) {
	records := t.begin(Remove, keys...)
	t.end(records, t.Client.RemoveBatch(ctx, keys, options)...)
}
