package staging

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/mooncake/mooncake/transport"
)

// remote is a path to memory in this process, which fails from some call on.
type remote struct {
	memory []byte
	left   atomic.Int64
}

var errBroken = errors.New("broken")

func (r *remote) Move(_ context.Context, op transport.Op, ranges []transport.Range) error {
	if r.left.Add(-1) < 0 {
		return errBroken
	}
	return CopyHost(op, r.memory, ranges)
}

func TestRangesOfAnySizeGoThroughAFewBuffers(t *testing.T) {
	const maxWorkers = 3
	var made, freed int
	pool := NewPool(maxWorkers, func() (Buffer, error) {
		made++
		return Buffer{Bytes: make([]byte, 100), Free: func() { freed++ }}, nil
	})
	local, path := make([]byte, 10_000), &remote{memory: make([]byte, 10_000)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(local)
	want := bytes.Clone(local)
	ranges := []transport.Range{{Offset: 9000, Local: local[9000:]}, {Offset: 7, Local: local[7:9000]}, {}, {Local: local[:7]}}

	path.left.Store(1000)
	err := pool.Move(t.Context(), transport.Write, ranges, CopyHost, path)
	clear(local)
	if err := errors.Join(err, pool.Move(t.Context(), transport.Read, ranges, CopyHost, path)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(path.memory, want) || !bytes.Equal(local, want) {
		t.Fatal("wrong bytes")
	}

	path.left.Store(10)
	if err := pool.Move(t.Context(), transport.Read, ranges, CopyHost, path); !errors.Is(err, errBroken) || path.left.Load() < -maxWorkers {
		t.Fatalf("got %v, after %d calls to a broken path", err, -path.left.Load())
	}
	if pool.Close(); made > maxWorkers || freed != made {
		t.Fatalf("%d buffers were made and %d freed", made, freed)
	}
}

// frozen is a path that never answers.
type frozen struct{}

func (frozen) Move(ctx context.Context, _ transport.Op, _ []transport.Range) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestCallsStuckOnADeadPeerLeaveBuffersForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(12, func() (Buffer, error) { return Buffer{Bytes: make([]byte, 100)}, nil })
		ranges := []transport.Range{{Local: make([]byte, 10_000)}}
		for range maxBuffers - maxExtra - 1 {
			go func() { _ = pool.Move(t.Context(), transport.Read, ranges, CopyHost, frozen{}) }()
			synctest.Wait()
		}
		path := &remote{memory: make([]byte, 10_000)}
		path.left.Store(1000)
		if err := pool.Move(t.Context(), transport.Read, ranges, CopyHost, path); err != nil {
			t.Fatal(err)
		}
	})
}
