package shm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

func TestCopiesAtEveryAlignment(t *testing.T) {
	from := make([]byte, 8192)
	_, _ = rand.NewChaCha8([32]byte{}).Read(from)
	for name, move := range map[string]func(to, from []byte){
		"stream":        stream,
		"fetch":         func(to, from []byte) { fetch(to, from, false) },
		"fetch in bulk": func(to, from []byte) { fetch(to, from, true) },
	} {
		for start := range 130 {
			for _, n := range []int{0, 1, 2047, 2048, 2049, 2111, 2112, 5000} {
				for _, source := range [][]byte{from[start%7:], from[start:]} {
					got, want := make([]byte, len(from)), make([]byte, len(from))
					move(got[start:][:n], source[:n])
					if copy(want[start:], source[:n]); !bytes.Equal(got, want) {
						t.Fatalf("%s: %d bytes at %d differ", name, n, start)
					}
				}
			}
		}
	}
}

// watched is a context that calls look before each piece of a job.
type watched struct {
	context.Context
	look func()
}

func (w watched) Err() error {
	w.look()
	return nil
}

func TestALargeCopyTakesOnHelpersThatComeFree(t *testing.T) {
	for len(helpers) > 0 { // A helper of an earlier test may not have left yet.
		runtime.Gosched()
	}
	defer func(before chan struct{}) { helpers = before }(helpers)
	helpers = make(chan struct{}, 1)
	helpers <- struct{}{} // Another copy has the one helper, until this one has begun.
	release := sync.OnceFunc(func() { <-helpers })

	memory, local := make([]byte, 4*maxPiece), make([]byte, 4*maxPiece)
	_, _ = rand.NewChaCha8([32]byte{}).Read(memory)
	j := &job{call: watched{t.Context(), release}, link: t.Context(), op: transport.Read, memory: memory,
		rest: transport.SpanOf([]transport.Range{{Local: local}})}
	must(t, j.run())
	helpers <- struct{}{} // This waits for the helper to leave.
	if right := bytes.Equal(local, memory); !right || j.recruited != 1 {
		t.Fatalf("the copy had %d helpers, and its bytes are right: %v; want 1 and true", j.recruited, right)
	}
}

// BenchmarkCopy moves batches between one buffer and ever new parts of a segment, as a pool's callers do.
func BenchmarkCopy(b *testing.B) {
	s, err := segment.New(1<<30, segment.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	local, err := unix.Mmap(-1, 0, 32<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err := errors.Join(err, s.PopulateAll(b.Context())); err != nil {
		b.Fatal(err)
	}
	defer func() { _ = unix.Munmap(local) }()
	_, _ = rand.NewChaCha8([32]byte{}).Read(local)
	for _, shape := range []struct{ size, count int }{{4_000_000, 1}, {1 << 20, 32}, {32 << 10, 512}, {4 << 10, 128}} {
		for op, name := range map[transport.Op]string{transport.Write: "write", transport.Read: "read"} {
			b.Run(fmt.Sprintf("%s/%dx%d", name, shape.size, shape.count), func(b *testing.B) {
				run, at := make([]transport.Range, shape.count), 0
				b.SetBytes(int64(shape.size * shape.count))
				for b.Loop() {
					for i := range run {
						at %= len(s.Bytes()) / shape.size
						run[i], at = transport.Range{Offset: uint64(at * shape.size), Local: local[i*shape.size:][:shape.size]}, at+1
					}
					if err := copyRanges(b.Context(), b.Context(), op, s.Bytes(), run); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
