// Package tcp moves ranges over TCP connections.
//
// Each connection is a link, and carries one frame at a time. A frame holds
// thousands of ranges, so most batches are one exchange. The bytes go straight
// between the socket and the caller's memory or the region. All numbers are
// little-endian:
//
//	request: op u32 | count u32 | count × (region u64 | offset u64 | length u64) | the bytes of a write
//	reply:   status u8 | the bytes of a read, unless it was refused
//
// It is a building block, and may change between releases.
package tcp

import (
	"encoding/binary"

	"github.com/mooncake/mooncake/transport"
)

const (
	headerSize = 8
	entrySize  = 24

	maxFrameRanges = 4096
	maxFrameBytes  = 256 << 20
)

var le = binary.LittleEndian

// entry is a range as the wire has it.
type entry struct {
	region         transport.RegionID
	offset, length uint64
}

func (e entry) appendTo(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(b, uint64(e.region)), e.offset), e.length)
}

func parseEntry(b []byte) entry {
	return entry{transport.RegionID(le.Uint64(b)), le.Uint64(b[8:]), le.Uint64(b[16:])}
}

// frame is a request being built. It is reused, so that a transfer allocates nothing.
type frame struct {
	head []byte   // header and entries
	bufs [][]byte // a free slot for the head or the status, then the caller's memory
}

// fill takes as much as one frame holds off the front of span.
func (f *frame) fill(op transport.Op, span *transport.Span) {
	f.head = le.AppendUint64(f.head[:0], uint64(op))
	f.bufs = append(f.bufs[:0], nil)
	var last entry
	for room := maxFrameBytes; span.Len() > 0 && room > 0 && len(f.bufs) <= maxFrameRanges; {
		r := span.Next(room)
		room -= len(r.Local)
		f.bufs = append(f.bufs, r.Local)
		if last.length > 0 && r.Region == last.region && r.Offset == last.offset+last.length {
			f.head = f.head[:len(f.head)-entrySize]
			last.length += uint64(len(r.Local))
		} else {
			last = entry{r.Region, r.Offset, uint64(len(r.Local))}
		}
		f.head = last.appendTo(f.head)
	}
	le.PutUint32(f.head[4:], uint32((len(f.head)-headerSize)/entrySize))
}
