package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/client"
)

const (
	keyLength = 80
	keyPrefix = "a-model-of-some-size@tp_rank:0@pcp0@dcp0@pp_rank:0@0000000000000"
)

// keyStream hands out the numbers of new keys.
type keyStream struct{ next atomic.Uint64 }

func (s *keyStream) count() uint64 { return s.next.Load() }

// keyBuffer spells keys without allocating, since the load shares the master's processors.
type keyBuffer []byte

func newKeyBuffer(n int) (b keyBuffer) {
	for range n {
		b = append(append(b, keyPrefix...), make([]byte, keyLength-len(keyPrefix))...)
	}
	return b
}

// spell returns the key with that number, valid until place i is spelt again.
func (b keyBuffer) spell(i int, number uint64) string {
	var scrambled [8]byte
	binary.BigEndian.PutUint64(scrambled[:], number*0x9e3779b97f4a7c15)
	hex.Encode(b[i*keyLength+len(keyPrefix):], scrambled[:])
	return unsafe.String(&b[i*keyLength], keyLength)
}

func after(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().After(end) }
}

// repeat makes a call on each thread until done, and returns the wall time. Each thread gets its own call.
func repeat(threads int, done func() bool, newCall func() func() error) (time.Duration, error) {
	var running errgroup.Group
	began := time.Now()
	for range threads {
		running.Go(func() (err error) {
			for call := newCall(); err == nil && !done(); {
				err = call()
			}
			return err
		})
	}
	err := running.Wait()
	return time.Since(began), err
}

// churn puts new keys.
func (r *metaRun) churn(ctx context.Context, threads int, done func() bool) (time.Duration, error) {
	value := [][]byte{make([]byte, metaValue)}
	return repeat(threads, done, func() func() error {
		keys, items := newKeyBuffer(r.Batch), make([]client.Item, r.Batch)
		return func() error {
			first := r.puts.next.Add(uint64(r.Batch)) - uint64(r.Batch)
			for i := range items {
				items[i] = client.Item{Key: keys.spell(i, first+uint64(i)), Slices: value}
			}
			return cmp.Or(r.caller.PutBatch(ctx, items, client.PutOptions{})...)
		}
	})
}

// stored returns the numbers of the keys that the pool holds.
func (r *metaRun) stored(ctx context.Context) (numbers []uint64, err error) {
	buffer, keys := newKeyBuffer(r.Batch), make([]string, r.Batch)
	for first := uint64(0); first < r.puts.count(); first += uint64(r.Batch) {
		for i := range keys {
			keys[i] = buffer.spell(i, first+uint64(i))
		}
		present, err := r.caller.Peek(ctx, keys...)
		if err != nil {
			return nil, err
		}
		for i, is := range present {
			if is {
				numbers = append(numbers, first+uint64(i))
			}
		}
	}
	if len(numbers) < r.Keys/2 {
		return nil, fmt.Errorf("the pool holds %d keys of %d; please report this as a bug", len(numbers), r.Keys)
	}
	return numbers, nil
}

// measureLookups asks for keys that are present, at random, which is the dearest kind of lookup.
func (r *metaRun) measureLookups(ctx context.Context) error {
	numbers, err := r.stored(ctx)
	if err != nil {
		return err
	}
	rand.Shuffle(len(numbers), func(i, j int) { numbers[i], numbers[j] = numbers[j], numbers[i] })
	var calls atomic.Int64
	wall, err := repeat(r.Threads, after(r.Duration), func() func() error {
		buffer, keys := newKeyBuffer(r.Batch), make([]string, r.Batch)
		return func() error {
			calls.Add(1)
			for i, number := range numbers[rand.IntN(len(numbers)-r.Batch+1):][:r.Batch] {
				keys[i] = buffer.spell(i, number)
			}
			present, err := r.caller.Exists(ctx, keys...)
			if slices.Contains(present, false) {
				return errors.New("a key has gone while nothing was put; please report this as a bug")
			}
			return err
		}
	})
	r.report.LookupsPerSecond = float64(calls.Load()) * float64(r.Batch) / wall.Seconds()
	return err
}
