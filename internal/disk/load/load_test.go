package load

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
)

const stall = time.Second

// fakeDisk has every piece, and is its own id.
type fakeDisk uint64

func (fakeDisk) Drops() uint64                                  { return 0 }
func (d fakeDisk) ID() uint64                                   { return uint64(d) }
func (fakeDisk) Load(uint64, *wire.Piece, []byte) (int64, bool) { return 0, true }

func readerOf(t *testing.T, serve func(net.Conn), copyTime time.Duration) *Reader {
	dial := func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go serve(far)
		return near, nil
	}
	return NewReader(t.Context(), dial, stall, func(context.Context, uint64, []Copy) error {
		time.Sleep(copyTime)
		return nil
	})
}

func readOne(t *testing.T, r *Reader) error {
	_, err := r.Read(t.Context(), 1, []Want{{Size: 1, Local: make([]byte, 1)}})
	return err
}

func TestACopyCountsOnlyOnceTheHolderHasAnsweredAgain(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		var server Server
		defer server.Add(fakeDisk(1), make([]byte, WindowSize), 1)()
		if err := readOne(t, readerOf(t, server.Serve, loadTimeout-time.Second)); err != nil {
			t.Fatal(err)
		}
		if readOne(t, readerOf(t, server.Serve, loadTimeout+time.Second)) == nil {
			t.Fatal("a copy counted though the holder had taken its slot back")
		}
	})
}

func TestReadsQueuedForAFrozenHolderFailTogether(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		frozen, began := readerOf(t, func(net.Conn) {}, 0), time.Now()
		var reads sync.WaitGroup
		for range 3 * slots {
			reads.Go(func() {
				if err := readOne(t, frozen); err == nil || errors.Is(err, context.Canceled) {
					t.Errorf("got %v", err)
				}
			})
		}
		reads.Wait()
		if took := time.Since(began); took != stall {
			t.Fatalf("they took %v of virtual time; want one stall timeout", took)
		}
	})
}
