package staging

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"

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
