package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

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
	var running sync.WaitGroup
	errs, began := make([]error, threads), time.Now()
	for i := range threads {
		running.Go(func() {
			for call := newCall(); errs[i] == nil && !done(); {
				errs[i] = call()
			}
		})
	}
	running.Wait()
	return time.Since(began), cmp.Or(errs...)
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

// measureLookups asks for keys at random among as many of the latest as the pool holds.
func (r *metaRun) measureLookups(ctx context.Context) error {
	var asked, found atomic.Int64
	last := r.puts.count() - 1
	wall, err := repeat(r.Threads, after(r.Duration), func() func() error {
		buffer, keys := newKeyBuffer(r.Batch), make([]string, r.Batch)
		return func() error {
			for i := range keys {
				keys[i] = buffer.spell(i, last-rand.Uint64N(uint64(r.Keys)))
			}
			present, err := r.caller.Exists(ctx, keys...)
			var n int64
			for _, is := range present {
				if is {
					n++
				}
			}
			asked.Add(int64(len(keys)))
			found.Add(n)
			return err
		}
	})
	if err == nil && found.Load() == 0 {
		err = errors.New("no key was found; please report this as a bug")
	}
	r.report.LookupsPerSecond, r.report.Found = float64(asked.Load())/wall.Seconds(), float64(found.Load())/float64(asked.Load())
	return err
}
