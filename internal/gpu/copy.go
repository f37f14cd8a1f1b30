package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

const (
	// maxBatches bounds the batches at one time on a device. More would only share its bus.
	maxBatches = 16
	// A batch goes to the driver in parts of this many copies or bytes, so that the
	// GPU works on one while the next is prepared.
	partCopies = 1024
	partBytes  = turnBytes
)

// ErrCopy reports that the GPU could not copy. That is no fault of a peer's.
var ErrCopy = errors.New("a GPU copy failed")

// Device is a GPU, with streams of our own. It is safe for concurrent use.
type Device struct {
	driver.Device
	Ordinal int
	// busy has an item for each batch in progress.
	busy chan struct{}
	mu   sync.Mutex
	// idle is a stack, so that few are ever made: a new stream takes 2 ms.
	idle []*lane
	// putsWait and othersWait say whether WaitForCaller does.
	putsWait, othersWait bool
}

// lane runs one batch at a time.
type lane struct {
	turns
	part  driver.Copies
	bytes int
}

func newDevice(opened driver.Device) *Device {
	wait, given := driver.Switch("MC_GPU_WAIT_DEFAULT_STREAM")
	return &Device{Device: opened, busy: make(chan struct{}, maxBatches), putsWait: wait, othersWait: wait && given}
}

func (d *Device) takeLane() (*lane, error) {
	d.mu.Lock()
	if last := len(d.idle) - 1; last >= 0 {
		defer d.mu.Unlock()
		s := d.idle[last]
		d.idle = d.idle[:last]
		return s, nil
	}
	d.mu.Unlock()
	opened, err := d.NewStream()
	return &lane{turns: turns{device: d.Device, current: opened}}, d.failed(err)
}

func (d *Device) returnLane(s *lane) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idle = append(d.idle, s)
}

// WaitForCaller comes before a call's first use of the device's memory, by a copy or by a NIC. Neither would
// wait for the default stream, on which a program may still be writing that memory, or reading it.
//
// Unless the user says otherwise, only a put waits. An engine runs its model on that stream, so the wait
// lasts as long as a step, and a first token waits for every other kind of call.
func (d *Device) WaitForCaller(put bool) error {
	if d == nil || put && !d.putsWait || !put && !d.othersWait {
		return nil
	}
	return d.failed(d.WaitForDefaultStream())
}

// Direction says which way a copy goes.
type Direction bool

// The two directions.
const (
	ToDevice Direction = false
	ToHost   Direction = true
)

// Copy copies between n pieces of the device's memory and host. The function piece gives
// each with its offset in host. Once wanted has returned an error, no further part of the
// batch is begun, and Copy returns that error. With a nil wanted it copies everything.
//
// Invariant: it returns only when the GPU is done with both memories, whatever went
// wrong, because a copy cannot be cancelled. See TestAnUnwantedCopyEndsBeforeItReturns.
func (d *Device) Copy(to Direction, host []byte, n int, piece func(i int) (offset uint64, memory []byte), wanted func() error) (err error) {
	d.busy <- struct{}{}
	defer func() { <-d.busy }()
	s, err := d.takeLane()
	if err != nil {
		return err
	}
	defer d.returnLane(s)
	start := func() (err error) {
		if wanted != nil {
			err = wanted()
		}
		if err == nil {
			err = d.failed(s.start(s.part))
		}
		s.part, s.bytes = driver.Copies{To: s.part.To[:0], From: s.part.From[:0], Length: s.part.Length[:0]}, 0
		return err
	}
	for i := 0; i < n && err == nil; i++ {
		for offset, memory := piece(i); len(memory) > 0 && err == nil; {
			// No copy may cross from one piece that a Pinner has pinned to the next.
			length := min(len(memory), pinPiece-int(offset%pinPiece))
			s.add(to, Address(host)+uintptr(offset), memory[:length])
			offset, memory = offset+uint64(length), memory[length:]
			if len(s.part.To) == partCopies || s.bytes >= partBytes {
				err = start()
			}
		}
	}
	if s.bytes > 0 {
		err = start()
	}
	return cmp.Or(err, d.failed(s.wait()))
}

func (d *Device) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w on %s: %w; check that the buffer is still allocated, and that no kernel has crashed", ErrCopy, d.Name(), err)
}

// add puts one copy in the part that is being prepared.
func (s *lane) add(direction Direction, host uintptr, memory []byte) {
	to, from := Address(memory), host
	if direction == ToHost {
		to, from = from, to
	}
	s.part.To, s.part.From = append(s.part.To, to), append(s.part.From, from)
	s.part.Length, s.bytes = append(s.part.Length, uintptr(len(memory))), s.bytes+len(memory)
}
