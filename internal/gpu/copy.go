package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/internal/gpu/driver"
	"github.com/mooncake/mooncake/transport"
)

const (
	// maxStreams bounds the copies at one time on a device. More would only share its link.
	maxStreams = 16
	// A batch goes to the driver in parts of this many copies or bytes, so that the
	// GPU works on one while the next is prepared.
	partCopies = 1024
	partBytes  = 256 << 20
)

// ErrCopy reports that the GPU could not copy. That is no fault of a peer's.
var ErrCopy = errors.New("a GPU copy failed")

// Device is a GPU, with streams of our own. It is safe for concurrent use.
type Device struct {
	driver.Device
	// idle has an item for each stream that is not in use, made or not.
	idle chan *stream
}

type stream struct {
	driver.Stream // nil until it is needed
	part          driver.Copies
	bytes         int
}

func newDevice(opened driver.Device) *Device {
	d := &Device{Device: opened, idle: make(chan *stream, maxStreams)}
	for range maxStreams {
		d.idle <- &stream{}
	}
	return d
}

// Copy copies between ranges of the device's memory and host, at each range's
// Offset: into host for a Write, and out of it for a Read. It is a staging.Copy.
func (d *Device) Copy(op transport.Op, host []byte, ranges []transport.Range) error {
	return d.CopyWhile(func() error { return nil }, op, host, ranges)
}

// CopyWhile is Copy, but begins no further part once wanted has returned an error.
//
// Invariant: it returns only when the GPU is done with both memories, whatever
// went wrong. A copy cannot be cancelled.
func (d *Device) CopyWhile(wanted func() error, op transport.Op, host []byte, ranges []transport.Range) (err error) {
	s := <-d.idle
	defer func() { d.idle <- s }()
	if s.Stream == nil {
		opened, err := d.NewStream()
		if err != nil {
			return d.failed(err)
		}
		s.Stream = opened
	}
	for span := transport.SpanOf(ranges); span.Len() > 0 && err == nil; {
		if err = wanted(); err == nil {
			s.fill(op, Address(host), &span)
			err = d.failed(s.Start(s.part))
		}
	}
	return cmp.Or(err, d.failed(s.Wait()))
}

func (d *Device) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w on %s: %w; check that the buffer is still allocated, and that no kernel has crashed", ErrCopy, d.Name(), err)
}

// fill takes the next part off span. No copy crosses from one piece of a Pinner's to the next.
func (s *stream) fill(op transport.Op, host uintptr, span *transport.Span) {
	s.part, s.bytes = driver.Copies{To: s.part.To[:0], From: s.part.From[:0], Length: s.part.Length[:0]}, 0
	for span.Len() > 0 && len(s.part.To) < partCopies && s.bytes < partBytes {
		for r := span.Next(pinPiece); len(r.Local) > 0; {
			n := min(len(r.Local), pinPiece-int(r.Offset%pinPiece))
			to, from := Address(r.Local), host+uintptr(r.Offset)
			if op == transport.Write {
				to, from = from, to
			}
			s.part.To, s.part.From, s.part.Length = append(s.part.To, to), append(s.part.From, from), append(s.part.Length, uintptr(n))
			r.Local, r.Offset, s.bytes = r.Local[n:], r.Offset+uint64(n), s.bytes+n
		}
	}
}
