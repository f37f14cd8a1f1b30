package gpu

import (
	"cmp"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// turnBytes is the least that one stream gets before the other's turn. PCIe moves it in a little over a
// millisecond. Shorter turns would need smaller parts, which slow a load.
const turnBytes = 64 << 20

// turns starts copies so that the calling program's own can come in between.
//
// A GPU's copy engine works for one stream until that has nothing left, and only then for the next. A model's step
// begins and ends with small copies, which would wait for the whole of a large batch. So a batch goes to two streams
// in turn, and each runs dry before it gets more. Meanwhile the other keeps the link busy.
type turns struct {
	device driver.Device
	// previous is nil until a batch has needed it.
	current, previous driver.Stream
	// previousBusy is set while that has copies which have not been waited for.
	previousBusy bool
	// queued is what the copy engine has been given in the current turn. What our kernel copies holds nobody up.
	queued uintptr
}

// start is driver.Stream's Start, so wait must follow.
func (t *turns) start(copies driver.Copies) error {
	if t.queued >= turnBytes {
		if err := t.change(); err != nil {
			return err
		}
	}
	queued, err := t.current.Start(copies)
	t.queued += queued
	return err
}

func (t *turns) change() error {
	if t.previous == nil {
		second, err := t.device.NewStream()
		if err != nil {
			return err
		}
		t.previous = second
	}
	if err := t.waitForPrevious(); err != nil {
		return err
	}
	t.current, t.previous, t.queued, t.previousBusy = t.previous, t.current, 0, true
	return nil
}

func (t *turns) waitForPrevious() error {
	if !t.previousBusy {
		return nil
	}
	t.previousBusy = false
	return t.previous.Wait()
}

// wait waits for both streams, also if the first has failed. See TestABatchWaitsForBothStreamsWhicheverCallFails.
func (t *turns) wait() error {
	t.queued = 0
	return cmp.Or(t.waitForPrevious(), t.current.Wait())
}
