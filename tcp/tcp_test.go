package tcp

// Transfers are tested by the suite in package engine. These tests cover what
// only this path has.

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFramesMergeNeighboursAndAreBounded(t *testing.T) {
	local := make([]byte, 1<<20)
	for name, c := range map[string]struct {
		ranges, length, stride int
		frames, entries        int
	}{
		"neighbours":  {100, 10, 10, 1, 1},
		"gaps":        {100, 10, 11, 1, 100},
		"many ranges": {2*maxFrameRanges + 1, 1, 2, 3, 2*maxFrameRanges + 1},
		"many bytes":  {maxFrameBytes>>20 + 1, 1 << 20, 1 << 20, 2, 2},
	} {
		var batch []transport.Range
		for i := range c.ranges {
			batch = append(batch, transport.Range{Region: 1, Offset: uint64(i * c.stride), Local: local[:c.length]})
		}
		var f frame
		frames, entries := 0, 0
		for span := transport.SpanOf(batch); span.Len() > 0; frames++ {
			f.fill(transport.Read, &span)
			entries += int(le.Uint32(f.head[4:]))
		}
		if frames != c.frames || entries != c.entries {
			t.Errorf("%s: %d frames with %d entries; want %d with %d", name, frames, entries, c.frames, c.entries)
		}
	}
}

func TestHolderChecksEveryFrame(t *testing.T) {
	s, err := segment.New(segment.MinSize, segment.Options{})
	must(t, err)
	defer s.Close()
	table := link.NewTable()
	must(t, table.Expose(s))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer door.Serve(listener, door.Handlers{door.TCP: func(conn net.Conn) { _ = Serve(conn, table) }},
		security.Config{}, slog.Default()).Close()
	defer table.Close()
	dialer := link.Dialer{Addr: listener.Addr().String(), Writer: transport.Writer{Session: 1}, Stall: time.Minute}

	header := func(op, count uint32) []byte { return le.AppendUint32(le.AppendUint32(nil, op), count) }
	for name, c := range map[string]struct {
		request []byte
		want    error // io.EOF for a closed connection
	}{
		"good":            {append(entry{s.ID(), 8, 2}.appendTo(header(2, 1)), "ok"...), nil},
		"unknown op":      {header(257, 0), io.EOF},
		"too many ranges": {header(1, maxFrameRanges+1), transport.ErrFrame},
		"too many bytes":  {entry{s.ID(), 0, 1}.appendTo(entry{s.ID(), 0, maxFrameBytes}.appendTo(header(1, 2))), transport.ErrFrame},
		"length wraps":    {entry{s.ID(), 1, math.MaxUint64}.appendTo(header(1, 1)), transport.ErrFrame},
		"offset wraps":    {append(entry{s.ID(), math.MaxUint64, 2}.appendTo(header(2, 1)), "no"...), transport.ErrBounds},
		"second is bad":   {append(entry{s.ID(), segment.MinSize, 1}.appendTo(entry{s.ID(), 0, 1}.appendTo(header(2, 2))), "no"...), transport.ErrBounds},
	} {
		conn, _, err := dialer.Dial(t.Context(), door.TCP)
		must(t, err)
		must(t, conn.WriteAll(t.Context(), c.request))
		status := make([]byte, 1)
		if err = conn.ReadFull(t.Context(), status); err == nil {
			err = transport.Status(status[0]).Err()
		}
		if !errors.Is(err, c.want) || s.Bytes()[0] != 0 {
			t.Errorf("%s: got %v and a first byte of %d; want %v", name, err, s.Bytes()[0], c.want)
		}
		must(t, conn.Close())
	}
}

func TestTheQueueFailsOnlyWithATransferAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(&link.Dialer{Stall: time.Second})
		defer p.close()
		for range maxConns {
			must(t, p.awaitSlot(t.Context()))
		}
		results := make(chan error, 3)
		for range cap(results) {
			go func() { results <- p.awaitSlot(t.Context()) }()
		}
		time.Sleep(time.Hour)
		p.freeSlot()
		must(t, <-results)
		p.failQueue()
		for range 2 {
			if err := <-results; !errors.Is(err, sock.ErrStalled) {
				t.Fatalf("got %v; want a stall", err)
			}
		}
	})
}
