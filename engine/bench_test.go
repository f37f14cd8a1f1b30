package engine_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/transport"
)

// BenchmarkTransfer walks through a segment that is far larger than the caches,
// with the holder in another process, from a locked thread as in a cgo callback.
func BenchmarkTransfer(b *testing.B) {
	const size = 512 * miB
	shapes := []struct {
		name          string
		bytes, ranges int
	}{{"4MBx1", 4_000_000, 1}, {"1MiBx32", miB, 32}, {"64KiBx128", 64 * kiB, 128}, {"4KiBx128", 4 * kiB, 128}, {"4KiBx1", 4 * kiB, 1}}
	for _, path := range paths {
		b.Run(string(path), func(b *testing.B) {
			e := newEngine(b, configFor(path, patience))
			addr, id := e.Addr(), transport.RegionID(0)
			if path == engine.PathOwn {
				id = expose(b, e, size).ID()
			} else {
				addr, id = startChild(b, path).hold(size)
			}
			peer, local := e.Peer(addr, alice), noise(1, 32*miB)
			wantPath(b, peer, path)
			for offset := 0; offset < size; offset += len(local) {
				must(b, peer.Write(b.Context(), one(id, uint64(offset), local)))
			}
			for _, shape := range shapes {
				run := func(move func(context.Context, []transport.Range) error) func(*testing.B) {
					return func(b *testing.B) {
						runtime.LockOSThread()
						defer runtime.UnlockOSThread()
						b.SetBytes(int64(shape.bytes * shape.ranges))
						b.ReportAllocs()
						ranges, offset := make([]transport.Range, shape.ranges), 0
						for b.Loop() {
							for i := range ranges {
								offset = (offset + shape.bytes) % (size - size%shape.bytes)
								ranges[i] = transport.Range{Region: id, Offset: uint64(offset), Local: local[i*shape.bytes:][:shape.bytes]}
							}
							if err := move(context.Background(), ranges); err != nil {
								b.Fatal(err)
							}
						}
					}
				}
				b.Run("write/"+shape.name, run(peer.Write))
				b.Run("read/"+shape.name, run(peer.Read))
			}
		})
	}
}
