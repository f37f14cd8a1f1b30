package wire

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxElements bounds the fields and list items of a frame, and is above those of the
// largest legal request. Decoded, each may take fifty times its size on the wire.
// A frame with no more bytes than that needs no counting.
const maxElements = 1 << 18

// ErrFrame reports a frame that is past a limit. Its connection is of no more use.
var ErrFrame = errors.New("a frame is too large")

// receiveLarge is Receive for a frame whose size is not taken on trust: memory
// grows with the bytes that arrive, and they are counted before they are decoded.
func (f *Framer) receiveLarge(m proto.Message, size int) error {
	if size > f.bytes {
		return fmt.Errorf("%w: it has %d bytes; the limit is %d", ErrFrame, size, f.bytes)
	}
	frame := f.buffer[:0]
	for left := headerSize + size; left > 0; {
		have, more := len(frame), min(left, max(len(frame), maxElements))
		frame, left = slices.Grow(frame, more)[:have+more], left-more
		if _, err := io.ReadFull(f.in, frame[have:]); err != nil {
			return err
		}
	}
	f.keep(frame)
	if size > f.elements {
		if n := elements(frame[headerSize:], m.ProtoReflect().Descriptor()); n > f.elements {
			return fmt.Errorf("%w: it has %d fields and list items; the limit is %d", ErrFrame, n, f.elements)
		}
	}
	return proto.Unmarshal(frame[headerSize:], m)
}

// elements counts up to the first malformed byte, where decoding would stop too.
// No message here contains itself, so the depth is bounded.
func elements(b []byte, message protoreflect.MessageDescriptor) (count int) {
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeField(b)
		if n < 0 {
			break
		}
		count++
		if field := message.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(b)
			content, _ := protowire.ConsumeBytes(b[tag:])
			count += within(content, field)
		}
		b = b[n:]
	}
	return count
}

func within(content []byte, field protoreflect.FieldDescriptor) (count int) {
	switch {
	case field.Message() != nil:
		return elements(content, field.Message())
	case !field.IsPacked():
		return 0
	case field.Kind() == protoreflect.Fixed32Kind:
		return len(content) / 4
	}
	for _, b := range content {
		if b < 0x80 { // the last byte of a varint
			count++
		}
	}
	return count
}
