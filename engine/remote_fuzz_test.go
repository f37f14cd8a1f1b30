package engine

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// FuzzListing holds that, whatever buffers a peer lists, a piece is refused or goes exactly where its address says.
func FuzzListing(f *testing.F) {
	adjoining := link.Words(4196, 50, 4096, 100, 9000, 0)
	f.Add(adjoining, uint64(4100), uint16(146))
	f.Add(adjoining, uint64(4100), uint16(147))
	f.Add(adjoining, uint64(9000), uint16(1))
	f.Add(link.Words(10, 100, 20, 5), uint64(22), uint16(30))
	f.Add(link.Words(math.MaxUint64-3, 8), uint64(math.MaxUint64), uint16(4))
	local := make([]byte, math.MaxUint16)
	f.Fuzz(func(t *testing.T, listed []byte, at uint64, length uint16) {
		words, _ := link.ReadWords(bytes.NewReader(listed), len(listed)/16*2)
		l := listing{peer: &Peer{dialer: &link.Dialer{}}}
		for pair := range slices.Chunk(words, 2) {
			l.oldest = append(l.oldest, link.Buffer{Region: transport.RegionID(len(l.oldest)), Address: pair[0], Length: pair[1]})
		}
		l.byAddress = slices.SortedFunc(slices.Values(l.oldest), func(a, b link.Buffer) int { return cmp.Compare(a.Address, b.Address) })
		ranges, err := l.place([]Piece{{Local: local[:length], Remote: at}})
		if errors.Is(err, ErrOutside) {
			return
		}
		done := 0
		for _, r := range ranges {
			b := l.oldest[r.Region]
			if b.Address+r.Offset != at+uint64(done) || &r.Local[0] != &local[done] || transport.CheckBounds(r.Offset, uint64(len(r.Local)), b.Length) != nil {
				t.Fatalf("byte %d goes to %d of %+v, with %d in all", done, r.Offset, b, len(r.Local))
			}
			done += len(r.Local)
		}
		if err != nil || done != int(length) {
			t.Fatalf("%d of %d bytes are placed; %v", done, length, err)
		}
	})
}
