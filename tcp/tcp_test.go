package tcp

// Transfers are tested by the suite in package engine. These tests cover what
// only this path has.

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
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
	defer socket.Serve(listener, socket.Handlers{socket.ProtoTCP: func(conn net.Conn) { _ = Serve(conn, table) }},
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
		conn, _, err := dialer.Dial(t.Context(), socket.ProtoTCP)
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

func TestAHolderHangsUpOnACallerThatTrickles(t *testing.T) {
	testutil.Simulate(t, func(t *testing.T, _ *testutil.Network) {
		near, far := net.Pipe()
		defer near.Close()
		go func() { _ = Serve(far, link.NewTable()) }()
		_, err := near.Write(link.Words(0, 1))
		must(t, err)
		_, err = link.ReadWords(near, 1)
		must(t, err)
		time.Sleep(socket.IdleTimeout - time.Second)
		began := time.Now()
		for _, err = near.Write(entry{1, 0, 1000}.appendTo(le.AppendUint32(le.AppendUint32(nil, 2), 1))); err == nil; {
			time.Sleep(time.Minute)
			_, err = near.Write([]byte{0})
		}
		if took := time.Since(began); took < socket.IdleTimeout || took > 2*socket.IdleTimeout {
			t.Fatalf("it hung up after %v of virtual time; want a little over %v", took, socket.IdleTimeout)
		}
	})
}

// Between two frames of a transfer, its link looks idle to the holder.
func TestATransferOutlastsTheStopOfItsNewLinkBetweenFrames(t *testing.T) {
	for name, op := range map[string]transport.Op{"read": transport.Read, "write": transport.Write} {
		t.Run(name, func(t *testing.T) {
			s, err := segment.New(segment.MinSize, segment.Options{})
			must(t, err)
			defer s.Close()
			restore := testutil.LimitDescriptors(t, 3) // That leaves room for one link, which busy takes.
			table := link.NewTable()
			restore()
			defer table.Close()
			must(t, table.Expose(s))
			busy, err := table.Admit(transport.Writer{Session: 2}, link.Served)
			must(t, err)
			defer busy.Leave()
			_, err = busy.Pin(s.ID())
			must(t, err)

			local, remote := make([]byte, maxFrameRanges+1), s.Bytes()
			var batch []transport.Range
			for i := range local {
				batch = append(batch, transport.Range{Region: s.ID(), Offset: uint64(2 * i), Local: local[i:][:1]})
			}
			passed := int64(len(link.Words(0, 1)) + headerSize + maxFrameRanges*entrySize)
			if op == transport.Write {
				local[0], local[maxFrameRanges] = 1, 2
				passed += maxFrameRanges
			} else {
				remote[0], remote[2*maxFrameRanges] = 1, 2
			}
			// Only the hello and one frame arrive on each connection.
			serve := func(conn net.Conn) {
				defer conn.Close()
				near, far := net.Pipe()
				defer near.Close()
				go func() { _ = Serve(far, table) }()
				go func() { _, _ = io.CopyN(near, conn, passed) }()
				_, _ = io.Copy(conn, near)
			}
			var settled atomic.Bool
			answer := func(conn net.Conn) {
				settled.Store(true)
				table.Answer(conn, link.Identity{})
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			handlers := socket.Handlers{socket.ProtoTCP: serve, socket.ProtoPeer: answer}
			defer socket.Serve(listener, handlers, security.Config{}, slog.Default()).Close()
			client := NewClient(&link.Dialer{Addr: listener.Addr().String(), Writer: transport.Writer{Session: 1}, Stall: time.Minute})
			defer client.Close()

			must(t, client.Move(t.Context(), op, batch))
			if local[0] != 1 || remote[0] != 1 || local[maxFrameRanges] != 2 || remote[2*maxFrameRanges] != 2 {
				t.Error("wrong bytes")
			}
			if op == transport.Write && !settled.Load() {
				t.Error("the write went on without being settled")
			}
		})
	}
}

func TestALargeBatchSpreadsOverConnectionsThatComeFree(t *testing.T) {
	defer func(before int) { maxStripes = before }(maxStripes)
	maxStripes = 4
	s, err := segment.New(2*narrowStripe, segment.Options{})
	must(t, err)
	defer s.Close()
	table := link.NewTable()
	defer table.Close()
	must(t, table.Expose(s))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	client := NewClient(&link.Dialer{Addr: listener.Addr().String(), Writer: transport.Writer{Session: 1}, Stall: time.Minute})

	// Other calls have all connections but one, until the batch has begun.
	var others []*conn
	for range socket.PeerConns - 1 {
		other, _ := client.pool.TryTake()
		others = append(others, other)
	}
	var served atomic.Int32
	serve := func(conn net.Conn) {
		if served.Add(1) == 1 {
			for _, other := range others {
				client.pool.Put(other)
			}
		}
		_ = Serve(conn, table)
	}
	defer socket.Serve(listener, socket.Handlers{socket.ProtoTCP: serve}, security.Config{}, slog.Default()).Close()
	defer client.Close()

	local := make([]byte, 2*narrowStripe)
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.Bytes())
	must(t, client.Move(t.Context(), transport.Read, []transport.Range{{Region: s.ID(), Local: local}}))
	if right := bytes.Equal(local, s.Bytes()); !right || served.Load() != 4 {
		t.Fatalf("the batch used %d connections, and its bytes are right: %v; want 4 and true", served.Load(), right)
	}
}
