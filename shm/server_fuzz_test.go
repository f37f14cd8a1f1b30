package shm

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// FuzzMapping plays a peer. A segment's id is random, so a hello gives its region relative to that.
func FuzzMapping(f *testing.F) {
	const chunks, greeting = 3, "MNCK\x01\x00\x09" // for socket.ProtoMemory
	seg, err := segment.New(chunks*segment.Chunk-1, segment.Options{})
	must(f, err)
	server := &Server{self: link.Identity{Engine: 5}, uid: os.Geteuid(), table: link.NewTable(), log: slog.Default(), life: f.Context()}
	must(f, errors.Join(server.table.Expose(seg), seg.Close()))
	defer server.table.Close()
	for _, requests := range [][]uint64{{}, {0, chunks, 2, 1}, {chunks, 0, chunks, 1, 0, 1}, {math.MaxUint64, 2}, {0}} {
		f.Add(uint64(1), uint64(0), link.Words(requests...))
	}
	f.Add(uint64(0), uint64(0), []byte{})
	f.Add(uint64(1), uint64(1), link.Words(0, 1))
	f.Add(link.Direct.Session, uint64(0), []byte{})
	f.Fuzz(func(t *testing.T, session, region uint64, requests []byte) {
		input := slices.Concat([]byte(greeting), link.Words(session, session, uint64(seg.ID())+region), requests)
		output := testutil.Exchange(t, input, func(conn net.Conn) { server.handle(conn.(*net.UnixConn)) })
		got, err := link.ReadWords(bytes.NewReader(output[len(greeting):]), (len(output)-len(greeting))/8)
		must(t, err)
		// How much is populated depends on the time, and is the last word of each answer.
		for i := welcomeWords - 1; i < len(got); i += populatedWords {
			if got[i] <= uint64(seg.Size()) {
				got[i] = 0
			}
		}
		want := []uint64{5, uint64(transport.StatusOf(transport.ErrNoRegion)), 0, 0, 0}
		if region == 0 && session != link.Direct.Session {
			want = []uint64{5, 0, uint64(seg.Size()), wire.Flag(session != 0), 0}
			for in := bytes.NewReader(requests); ; {
				request, err := link.ReadWords(in, populateWords)
				if err != nil || max(request[0], request[1], request[0]+request[1]) > chunks {
					break
				}
				want = append(want, request[0], request[1], 0)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the answers are %v, want %v", got, want)
		}
	})
}
