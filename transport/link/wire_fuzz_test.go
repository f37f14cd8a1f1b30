package link

import (
	"bytes"
	"math"
	"net"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/transport"
)

// FuzzLink gives the same bytes to each of a link's decoders: as a hello, a question and a list of buffers.
func FuzzLink(f *testing.F) {
	for _, words := range [][]uint64{
		{}, {0, 0}, {0, 1}, {1, 1, 5}, {1, 2}, {2, 0, 7}, {maxCut + 1, 0}, {math.MaxUint64, math.MaxUint64}, {2, 1, 4096, 64, 2, 0, 1},
	} {
		f.Add(Words(words...))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		words, err := ReadWords(bytes.NewReader(input), len(input)/8)
		must(t, err)
		table, buffer := NewTable(), make([]byte, 1<<16)
		defer table.Close()
		must(t, table.Publish(9, buffer, nil))
		table.Fence(revoking)
		checkHello(t, table, input, words)

		var want []uint64
		if len(words) >= 2 && words[0] <= min(maxCut, uint64(len(words)-2)) {
			if want = []uint64{3, 4, 0, 0}; words[1] == 1 {
				want = []uint64{3, 4, 0, 1, 9, uint64(gpu.Address(buffer)), uint64(len(buffer))}
			}
		}
		got := testutil.Exchange(t, input, func(conn net.Conn) { table.Answer(conn, Identity{Engine: 3, Socket: 4}) })
		if !bytes.Equal(got, Words(want...)) {
			t.Fatalf("the answer is %x, want %x", got, want)
		}
		if len(words) > 0 {
			checkBuffers(t, words[0], input[8:], words[1:])
		}
	})
}

func checkHello(t *testing.T, table *Table, input []byte, words []uint64) {
	var l *Link
	got := testutil.Exchange(t, input, func(raw net.Conn) {
		if conn, admitted, err := table.Accept(raw); err == nil {
			_ = conn.Close()
			l = admitted
			l.Leave()
		}
	})
	if len(table.links) > 0 || (l != nil) != (len(words) >= 2) {
		t.Fatalf("the hello gave %+v, and left %d links", l, len(table.links))
	}
	if l == nil {
		return
	}
	w := transport.Writer{Cluster: words[0], Session: words[1]}
	if l.writer != w || l.MayWrite == (w == transport.Writer{} || revoking.Revokes(w)) || !bytes.Equal(got, Words(l.ID)) {
		t.Fatalf("the hello gave %+v, and the answer %x", l, got)
	}
}

func checkBuffers(t *testing.T, count uint64, input []byte, words []uint64) {
	var list []Buffer
	var err error
	testutil.Exchange(t, input, func(raw net.Conn) {
		var conn *socket.Conn
		if conn, err = socket.Wrap(raw); err == nil {
			list, err = readBuffers(t.Context(), conn, count)
			_ = conn.Close()
		}
	})
	var got []uint64
	for _, b := range list {
		got = append(got, uint64(b.Region), b.Address, b.Length)
	}
	if whole := count <= min(maxRegions, uint64(len(words)/3)); whole != (err == nil) || whole && !slices.Equal(got, words[:3*count]) {
		t.Fatalf("%d buffers were read as %v, %v", count, list, err)
	}
}
