package wire

import (
	"bufio"
	"encoding/binary"
	"io"

	"google.golang.org/protobuf/proto"
)

const (
	// maxFrame is above the largest legal request: full keys, twice, and groups.
	maxFrame   = 64 << 20
	headerSize = 4
	// keptBuffer bounds the memory that a lane holds between calls.
	keptBuffer = 1 << 20
	// keptForHeartbeats is less, since a master may send every one of its clients a large topology.
	keptForHeartbeats = 4 << 10
	// MaxControlRequest bounds a heartbeat, and a request over gRPC.
	MaxControlRequest = 4 << 20
)

// Framer sends and receives the messages of one lane.
type Framer struct {
	conn   io.Writer
	in     *bufio.Reader
	buffer []byte
	// These limit the buffer that is kept, and the bytes and the elements of a frame that is received.
	kept, bytes, elements int
}

// NewFramer returns a framer of conn.
func NewFramer(conn io.ReadWriter) *Framer {
	return &Framer{conn: conn, in: bufio.NewReader(conn), kept: keptBuffer, bytes: maxFrame, elements: maxElements}
}

// NewHeartbeatFramer returns a framer for heartbeats, which receives frames of up to limit bytes. As over gRPC,
// their elements have no limit of their own: the largest topology and roster have more than a lane allows.
func NewHeartbeatFramer(conn io.ReadWriter, limit int) *Framer {
	return &Framer{conn: conn, in: bufio.NewReader(conn), kept: keptForHeartbeats, bytes: limit, elements: limit}
}

// Send writes m with one system call.
func (f *Framer) Send(m proto.Message) error {
	frame, err := proto.MarshalOptions{}.MarshalAppend(append(f.buffer[:0], 0, 0, 0, 0), m)
	if err != nil {
		return err
	}
	f.keep(frame)
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-headerSize))
	_, err = f.conn.Write(frame)
	return err
}

// Receive reads the next message into m, which then shares no memory with f.
func (f *Framer) Receive(m proto.Message) error {
	header, err := f.in.Peek(headerSize)
	if err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(header))
	if size > maxElements {
		return f.receiveLarge(m, size)
	}
	frame := f.buffer
	if cap(frame) < headerSize+size {
		frame = make([]byte, headerSize+size)
		f.keep(frame)
	}
	frame = frame[:headerSize+size]
	if _, err := io.ReadFull(f.in, frame); err != nil {
		return err
	}
	return proto.Unmarshal(frame[headerSize:], m)
}

func (f *Framer) keep(buffer []byte) {
	if cap(buffer) <= f.kept {
		f.buffer = buffer
	}
}
