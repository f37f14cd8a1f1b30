package bench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/client"
)

const (
	loadPool  = 64 * mib
	loadValue = 64 * kib
	// Gets keep to a few pinned keys. Spread over the pool, their leases would leave nothing to evict.
	loadReadKeys = 64
	loadCallers  = 4
	// callGap leaves the processors to the masters, which in a real cluster have their own.
	callGap = 2 * time.Millisecond
)

// load keeps single puts and gets in flight on a full pool, and times each.
type load struct {
	store   store
	values  []byte // those of the pinned keys, end to end
	nextKey atomic.Int64
	ended   [loadCallers]atomic.Int64 // calls
	end     context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	tally callTally
}

type callTally struct {
	calls, failed  int
	longest        time.Duration
	failure, wrong error
}

func startLoad(ctx context.Context, s store) (*load, error) {
	l := &load{store: s, values: make([]byte, loadReadKeys*loadValue)}
	_, _ = rand.Read(l.values) // never fails
	for k := range loadReadKeys + loadPool/loadValue {
		if err := l.put(ctx, client.PutOptions{HardPin: k < loadReadKeys}); err != nil {
			return nil, fmt.Errorf("fill the pool: %w", err)
		}
	}
	ctx, l.end = context.WithCancel(ctx)
	for caller := range loadCallers {
		l.running.Go(func() { l.call(ctx, caller) })
	}
	return l, nil
}

func (l *load) value(k int64) []byte { return l.values[k%loadReadKeys*loadValue:][:loadValue] }

func (l *load) put(ctx context.Context, options client.PutOptions) error {
	k := l.nextKey.Add(1) - 1
	return l.store.PutBatch(ctx, []client.Item{{Key: fmt.Sprint(k), Slices: [][]byte{l.value(k)}}}, options)[0]
}

// call makes puts if caller is even, and otherwise gets.
func (l *load) call(ctx context.Context, caller int) {
	buffer := make([]byte, loadValue)
	for ; ctx.Err() == nil; time.Sleep(callGap) {
		var err, wrong error
		k, began := l.ended[caller].Load()%loadReadKeys, time.Now()
		if caller%2 == 0 {
			err = l.put(ctx, client.PutOptions{})
		} else {
			err = l.store.GetBatch(ctx, []client.Read{{Key: fmt.Sprint(k), Slices: [][]byte{buffer}}})[0].Err
		}
		took := time.Since(began)
		if caller%2 == 1 && err == nil && !bytes.Equal(buffer, l.value(k)) {
			wrong = fmt.Errorf("%w for key %d; please report this as a bug", ErrWrongBytes, k)
		}
		l.note(took, err, wrong)
		l.ended[caller].Add(1)
	}
}

func (l *load) note(took time.Duration, err, wrong error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.tally
	t.calls, t.longest, t.failure, t.wrong = t.calls+1, max(t.longest, took), cmp.Or(t.failure, err), cmp.Or(t.wrong, wrong)
	if err != nil {
		t.failed++
	}
}

// awaitCalls waits until each caller has begun and ended another call.
func (l *load) awaitCalls(ctx context.Context) error {
	for caller := range l.ended {
		want := l.ended[caller].Load() + 2
		if err := await(ctx, "a call has not returned", func() bool { return l.ended[caller].Load() >= want }); err != nil {
			return err
		}
	}
	return nil
}

// takeTally returns what the callers have seen since the last time.
func (l *load) takeTally() (seen callTally) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen, l.tally = l.tally, callTally{}
	return seen
}

func (l *load) stop() error {
	l.end()
	l.running.Wait()
	return nil
}
