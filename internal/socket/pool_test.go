package socket

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

type pooled struct {
	Slot[net.Conn]
	number int
}

// borrowAll returns a pool and all of its items.
func borrowAll(t *testing.T, size int) (*Pool[*pooled], []*pooled) {
	pool, items := NewPool(size, func(number int) *pooled { return &pooled{number: number} }), []*pooled(nil)
	for item, ok := pool.TryTake(); ok; item, ok = pool.TryTake() {
		if item.number != len(items) {
			t.Fatalf("item %d has the number %d", len(items), item.number)
		}
		items = append(items, item)
	}
	if len(items) != size {
		t.Fatalf("a pool of %d lent %d items", size, len(items))
	}
	return pool, items
}

func dialPipe(context.Context) (net.Conn, error) {
	conn, _ := net.Pipe()
	return conn, nil
}

func TestTheQueueFailsOnlyWithABorrowerAhead(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		pool, items := borrowAll(t, 4)
		if _, err := pool.Take(t.Context(), time.After(time.Second)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a caller that gave up got %v", err)
		}
		results := make(chan error, 3)
		for range cap(results) {
			go func() {
				_, err := pool.Take(t.Context(), nil)
				results <- err
			}()
		}
		time.Sleep(time.Hour)
		pool.Put(items[0])
		served := <-results
		pool.FailQueue()
		if second, third := <-results, <-results; served != nil || !errors.Is(second, ErrStalled) || !errors.Is(third, ErrStalled) {
			t.Fatalf("got %v, %v and %v; want an item and two stalls", served, second, third)
		}
	})
}

func TestThePoolLendsAndKeepsWhatWasUsedLast(t *testing.T) {
	pool, items := borrowAll(t, 3)
	for _, item := range items {
		if err := item.Connect(t.Context(), t.Context(), dialPipe); err != nil {
			t.Fatal(err)
		}
		pool.Put(item)
	}
	pool.Trim(1)
	if items[0].Connected() || items[1].Connected() || !items[2].Connected() {
		t.Fatal("Trim kept the wrong connections")
	}
	allocations := testing.AllocsPerRun(100, func() {
		item, err := pool.Take(t.Context(), nil)
		if err != nil || item != items[2] {
			t.Fatalf("got %v, %v; want the item that came back last", item, err)
		}
		pool.Put(item)
	})
	if allocations > 0 {
		t.Fatalf("borrowing makes %v allocations", allocations)
	}
}

func TestTheEndOfLifeStopsDialsAndConnections(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		life, end := context.WithTimeoutCause(t.Context(), time.Second, net.ErrClosed)
		defer end()
		var inUse, dialling Slot[net.Conn]
		if err := inUse.Connect(t.Context(), life, dialPipe); err != nil {
			t.Fatal(err)
		}
		err := dialling.Connect(t.Context(), life, func(ctx context.Context) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		if err == nil || dialling.Connected() {
			t.Fatalf("the dial gave %v", err)
		}
		if _, err := inUse.Conn.Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
			t.Fatalf("the read gave %v", err)
		}
		if err := inUse.Connect(t.Context(), life, dialPipe); !errors.Is(err, net.ErrClosed) {
			t.Fatalf("a later dial gave %v", err)
		}
	})
}
