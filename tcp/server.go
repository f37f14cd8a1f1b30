package tcp

import (
	"context"
	"errors"
	"net"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
	"github.com/mooncake/mooncake/transport/staging"
)

const (
	// inboxSize lets a small write arrive, bytes and all, in one system call.
	inboxSize = 16 << 10
	// minSendFile is the length from which a system call for each range costs
	// less than the copy that it saves.
	minSendFile = 64 << 10
	// minServed is what a caller must move of a frame in each socket.IdleTimeout. That is about 7 KB a second,
	// which is below what a client puts up with.
	minServed = 4 << 20
)

var errMalformed = errors.New("malformed frame")

// Serve is the handler of socket.ProtoTCP. It returns when the connection ends, falls
// idle or trickles, or its link is stopped. It has no shorter timeout: a frozen caller may
// wake and continue, and it is for the fence to decide that it may not. It returns an
// error only if this process's own memory failed.
func Serve(raw net.Conn, table *link.Table) (failure error) {
	conn, l, err := table.Accept(raw)
	if err != nil {
		return nil
	}
	defer l.Leave()
	defer conn.Close()
	conn.SetStallTimeout(socket.IdleTimeout)
	h := handler{ctx: l.Context(), conn: conn, link: l, floor: socket.Floor{Bytes: minServed}, inbox: make([]byte, inboxSize)}
	defer h.closeStaging()
	// A published buffer may be read-only, or freed behind our back. No peer may crash its owner.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer sys.RecoverFault(&failure)
	for ; err == nil; l.Unpin() {
		err = h.serveFrame()
	}
	if errors.Is(err, gpu.ErrCopy) || errors.Is(err, syscall.EFAULT) {
		return err
	}
	return nil
}

type handler struct {
	ctx   context.Context
	conn  *socket.Conn
	link  *link.Link
	floor socket.Floor

	inbox  []byte
	unread []byte // within inbox

	// These are reused from frame to frame.
	entries []byte
	pieces  []piece
	bufs    [][]byte
	status  [1]byte

	staging *staging.Pool // nil until a frame names device memory
	staged  []transport.Range
}

// piece is an entry that has been checked.
type piece struct {
	region *link.Region
	offset int64
	bytes  []byte
}

func (p piece) populated() bool {
	return p.region.Segment == nil || p.offset+int64(len(p.bytes)) <= p.region.Segment.Populated()
}

func (h *handler) serveFrame() error {
	op, total, err := h.readHead()
	if errors.Is(err, transport.ErrFrame) {
		// The connection ends all the same, since the rest of the frame is not worth reading.
		h.status[0] = byte(transport.StatusOf(err))
		_ = h.conn.WriteAll(h.ctx, h.status[:])
	}
	if err != nil {
		return err
	}
	defer h.forget()
	refusal := h.resolve(op)
	h.status[0] = byte(transport.StatusOf(refusal))
	switch {
	case op == transport.Read && refusal == nil:
		return h.send()
	case op == transport.Write && refusal == nil:
		err = h.receive()
	case op == transport.Write:
		err = h.discard(total)
	}
	if err != nil {
		return err
	}
	return h.conn.WriteAll(h.ctx, h.status[:])
}

// readHead reads a request up to its bytes, and returns how many it names.
func (h *handler) readHead() (op transport.Op, total int, err error) {
	h.conn.SetFloor(nil) // The wait for a frame is no part of it.
	n, err := h.conn.ReadAtLeast(h.ctx, [][]byte{h.inbox}, headerSize)
	if err != nil {
		return 0, 0, err
	}
	h.conn.SetFloor(&h.floor)
	code, count := le.Uint32(h.inbox), le.Uint32(h.inbox[4:])
	if code != uint32(transport.Read) && code != uint32(transport.Write) {
		return 0, 0, errMalformed
	}
	if count > maxFrameRanges {
		return 0, 0, transport.ErrFrame
	}
	h.unread = h.inbox[headerSize:n]
	h.entries = slices.Grow(h.entries[:0], int(count)*entrySize)[:count*entrySize]
	if err := h.read(h.entries); err != nil {
		return 0, 0, err
	}
	for raw := range slices.Chunk(h.entries, entrySize) {
		length := parseEntry(raw).length
		if length > uint64(maxFrameBytes-total) {
			return 0, 0, transport.ErrFrame
		}
		total += int(length)
	}
	return transport.Op(code), total, nil
}

// resolve checks every entry before any byte moves, and pins the regions.
func (h *handler) resolve(op transport.Op) (err error) {
	if op == transport.Write && !h.link.MayWrite {
		return transport.ErrRevoked
	}
	h.pieces = h.pieces[:0]
	var id transport.RegionID
	var region *link.Region
	for raw := range slices.Chunk(h.entries, entrySize) {
		e := parseEntry(raw)
		if region == nil || e.region != id {
			id = e.region
			if region, err = h.link.Pin(id); err != nil {
				return err
			}
		}
		if err := transport.CheckBounds(e.offset, e.length, uint64(len(region.Bytes))); err != nil {
			return err
		}
		h.pieces = append(h.pieces, piece{region, int64(e.offset), region.Bytes[e.offset:][:e.length]})
	}
	return nil
}

// forget drops the slices of regions, whose addresses Go may reuse once they are unmapped.
func (h *handler) forget() {
	clear(h.pieces)
	clear(h.bufs)
	clear(h.staged)
}

func (h *handler) receive() error {
	h.bufs = h.bufs[:0]
	for rest := h.pieces; len(rest) > 0; {
		p := rest[0]
		if p.region.Device == nil && p.populated() {
			h.bufs, rest = append(h.bufs, p.bytes), rest[1:]
			continue
		}
		err := h.read(h.bufs...)
		switch h.bufs = h.bufs[:0]; {
		case err != nil:
		case p.region.Device != nil:
			rest, err = h.stage(transport.Read, rest)
		default:
			rest, err = rest[1:], h.populateAndRead(p)
		}
		if err != nil {
			return err
		}
	}
	return h.read(h.bufs...)
}

// populateAndRead goes chunk by chunk, so that the caller sees progress.
func (h *handler) populateAndRead(p piece) error {
	for part := range slices.Chunk(p.bytes, segment.Chunk) {
		_ = p.region.Segment.Populate(p.offset, int64(len(part))) // Otherwise the read faults the pages in.
		if err := h.read(part); err != nil {
			return err
		}
		p.offset += segment.Chunk
	}
	return nil
}

func (h *handler) send() error {
	h.bufs = append(h.bufs[:0], h.status[:])
	for rest := h.pieces; len(rest) > 0; {
		p := rest[0]
		if p.region.Device == nil && !h.worthSendFile(p) {
			h.bufs, rest = append(h.bufs, p.bytes), rest[1:]
			continue
		}
		err := h.conn.WriteAhead(h.ctx, h.bufs...)
		switch h.bufs = h.bufs[:0]; {
		case err != nil:
		case p.region.Device != nil:
			rest, err = h.stage(transport.Write, rest)
		default:
			rest, err = rest[1:], h.conn.SendFile(h.ctx, p.region.Segment.File(), p.region.Segment.FileOffset()+p.offset, len(p.bytes))
		}
		if err != nil {
			return err
		}
	}
	return h.conn.WriteAll(h.ctx, h.bufs...)
}

func (h *handler) worthSendFile(p piece) bool {
	return len(p.bytes) >= minSendFile && p.region.Segment != nil && p.region.Segment.CanSendFile() && h.conn.CanSendFile()
}

// discard skips the bytes of a refused write, so that the caller gets to read the reason.
func (h *handler) discard(total int) error {
	total -= len(h.unread)
	for ; total > 0; total -= len(h.inbox) {
		if err := h.conn.ReadFull(h.ctx, h.inbox[:min(total, len(h.inbox))]); err != nil {
			return err
		}
	}
	return nil
}

// read fills bufs from the inbox, and then from the socket.
func (h *handler) read(bufs ...[]byte) error {
	for len(h.unread) > 0 && len(bufs) > 0 {
		n := copy(bufs[0], h.unread)
		h.unread, bufs = h.unread[n:], socket.Trim(bufs, n)
	}
	return h.conn.ReadFull(h.ctx, bufs...)
}
