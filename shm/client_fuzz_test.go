package shm

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// The last chunk is short, which keeps the memory that each input maps small.
const fuzzedChunks, fuzzedSize = 2, segment.Chunk + 4096

// playedHolder sends a welcome and answers that are given, and honest answers once those run out.
type playedHolder struct {
	welcome   []uint64 // nil if it was cut short
	declared  [fuzzedChunks]bool
	populated uint64
	malformed bool // an answer was cut short, or named chunks that the region lacks
}

func (h *playedHolder) declare(first, count, populated uint64) {
	h.populated = populated
	for i := range uint64(fuzzedChunks) {
		h.declared[i] = h.declared[i] || i*segment.Chunk < populated || i >= first && i-first < count
	}
}

func (h *playedHolder) play(conn *net.UnixConn, sent []byte, files []int) {
	defer hangUp(conn)
	if socket.ReceiveLocal(conn, "") != nil {
		return
	}
	if _, err := link.ReadWords(conn, helloWords); err != nil {
		return
	}
	script := bytes.NewBuffer(sent)
	message := script.Next(8 * welcomeWords)
	_, _, _ = conn.WriteMsgUnix(message, unix.UnixRights(files...), nil)
	welcome, err := link.ReadWords(bytes.NewReader(message), welcomeWords)
	if err != nil {
		return
	}
	h.welcome = welcome
	h.declare(0, 0, welcome[4])
	for chunks := uint64(chunksIn(int64(welcome[2]))); ; {
		request, err := link.ReadWords(conn, populateWords)
		if err != nil {
			return
		}
		message = link.Words(request[0], request[1], h.populated)
		// A request for no chunks comes from a timer, and so must not use up the input.
		if request[1] > 0 && script.Len() > 0 {
			message = script.Next(8 * populatedWords)
		}
		_, _ = conn.Write(message)
		answer, err := link.ReadWords(bytes.NewReader(message), populatedWords)
		if h.malformed = err != nil || max(answer[0], answer[1], answer[0]+answer[1]) > chunks; err != nil {
			return
		}
		if h.malformed {
			_, _ = link.ReadWords(conn, 1) // It is for the peer to hang up.
			return
		}
		h.declare(answer[0], answer[1], answer[2])
	}
}

// FuzzGrant plays a holder. A move succeeds just when all that the holder sent allows it. It then
// has the right bytes, from chunks that were said to exist, and otherwise it has moved nothing.
func FuzzGrant(f *testing.F) {
	const engine = 5
	fd, err := unix.MemfdCreate("fuzzed", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	must(f, errors.Join(err, unix.Ftruncate(fd, fuzzedSize)))
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	must(f, err)
	mapping, err := segment.Map(fd, fuzzedSize, true)
	must(f, err)
	defer mapping.Close()
	memory := mapping.Bytes()
	_, _ = rand.NewChaCha8([32]byte{}).Read(memory)
	self := link.Identity{Engine: engine, Socket: transport.NewID()}
	listener, err := net.ListenUnix("unix", socketAddr(self.Socket))
	must(f, err)
	defer listener.Close()

	for _, words := range [][]uint64{
		{}, {engine, 0}, {engine, 0, fuzzedSize, 1, fuzzedSize}, {engine, 0, fuzzedSize, 0, 0}, {engine + 1, 0, fuzzedSize, 1, 0},
		{engine, 1, 0, 0, 0}, {engine, 255, 0, 0, 0}, {engine, 0, fuzzedSize + 1, 1, 0}, {engine, 0, segment.Chunk, 1, math.MaxUint64},
		{engine, 0, fuzzedSize, 1, 0, 0, 1, 0, 0, 0, fuzzedSize}, {engine, 0, fuzzedSize, 1, 0, math.MaxUint64, 2, 0}, {engine, 0, fuzzedSize, 1, 0, 0},
	} {
		f.Add(link.Words(words...), uint8(1), false, uint32(segment.Chunk-1), uint8(2))
		f.Add(link.Words(words...), uint8(1), true, uint32(7), uint8(100))
	}
	for _, files := range []uint8{0, 2, 3} {
		f.Add(link.Words(engine, 0, fuzzedSize, 1, 0), files, false, uint32(0), uint8(1))
	}
	f.Fuzz(func(t *testing.T, sent []byte, files uint8, write bool, at uint32, length uint8) {
		files, at = files%4, at%(fuzzedSize-math.MaxUint8)
		var h playedHolder
		played := make(chan struct{})
		go func() {
			defer close(played)
			if conn, err := listener.AcceptUnix(); err == nil {
				h.play(conn, sent, slices.Repeat([]int{fd}, int(files)))
			}
		}()
		remote := memory[at:][:length]
		before, local := slices.Clone(remote), slices.Clone(remote)
		defer copy(remote, before)
		for i := range local {
			local[i] ^= 0xff
		}
		wantRemote, wantLocal, op := before, slices.Clone(local), transport.Read
		if write {
			op = transport.Write
		}

		// Dial and Move would each make a request more.
		c := &Client{holder: self, writer: writer, stall: time.Minute, log: slog.Default(), views: map[transport.RegionID]*view{}}
		c.life, c.end = context.WithCancel(t.Context())
		err := c.move(t.Context(), op, nil, 1, []transport.Range{{Offset: uint64(at), Local: local}})
		c.Close()
		<-played

		w, end := h.welcome, uint64(at)+uint64(length)
		allowed := w != nil && w[0] == engine && w[1] == 0 && files == 1 && w[2] >= max(1, end) && w[2] <= fuzzedSize &&
			(!write || w[3] == 1) && !h.malformed
		switch {
		case allowed != (err == nil), err != nil && !transport.IsRefusal(err) && !errors.Is(err, ErrUnavailable):
			t.Fatalf("after %+v the move gave %v", h, err)
		case err != nil:
		case length > 0 && (!h.declared[at/segment.Chunk] || !h.declared[(end-1)/segment.Chunk]):
			t.Fatalf("after %+v bytes %d to %d were touched", h, at, end)
		case write:
			wantRemote = wantLocal
		default:
			wantLocal = wantRemote
		}
		if !bytes.Equal(remote, wantRemote) || !bytes.Equal(local, wantLocal) {
			t.Fatalf("the move gave %v; the holder has %x, want %x; the peer has %x, want %x", err, remote, wantRemote, local, wantLocal)
		}
	})
}
