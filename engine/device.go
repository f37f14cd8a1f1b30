package engine

import (
	"slices"
	"unsafe"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

// batch is ranges in one kind of memory: the host's if device is nil.
type batch struct {
	device *gpu.Device
	ranges []transport.Range
}

// byKind splits ranges by their memory. The driver is asked only about memory
// that is not registered, and once for each allocation. Ranges that are
// neighbours on both sides become one, since each costs the driver a copy. The caller recycles the batches.
func (r *registry) byKind(ranges []transport.Range) (batches []batch, err error) {
	k := kinds{registered: r.load()}
	var previous gpu.Memory
	for _, next := range ranges {
		if len(next.Local) == 0 {
			continue
		}
		memory := previous
		if !memory.Holds(next.Local) {
			if memory, err = k.of(next.Local); err != nil {
				return nil, err
			}
		}
		i := slices.IndexFunc(batches, func(b batch) bool { return b.device == memory.Device })
		if i < 0 {
			i, batches = len(batches), append(batches, batch{memory.Device, spareRanges.Take(len(ranges))})
		}
		// A copy must stay within one allocation.
		if b := &batches[i]; memory.Device == nil || memory != previous || !absorb(&b.ranges[len(b.ranges)-1], next) {
			b.ranges = append(b.ranges, next)
		}
		previous = memory
	}
	return batches, nil
}

var spareRanges sys.Scratch[transport.Range]

func recycle(batches []batch) {
	for _, b := range batches {
		spareRanges.Return(b.ranges)
	}
}

func waitForCaller(batches []batch, put bool) (err error) {
	for i := 0; i < len(batches) && err == nil; i++ {
		err = batches[i].device.WaitForCaller(put)
	}
	return err
}

// absorb extends first by second, if that continues it.
func absorb(first *transport.Range, second transport.Range) bool {
	n := len(first.Local)
	if first.Region != second.Region || first.Offset+uint64(n) != second.Offset ||
		gpu.Address(first.Local)+uintptr(n) != gpu.Address(second.Local) {
		return false
	}
	first.Local = unsafe.Slice(unsafe.SliceData(first.Local), n+len(second.Local))
	return true
}

// kinds finds the kind of memory for one call.
type kinds struct {
	registered buffers
	located    buffers // the allocations of device memory that this call has met
}

func (k *kinds) of(b []byte) (gpu.Memory, error) {
	for _, known := range []buffers{k.registered, k.located} {
		if i := known.after(gpu.Address(b)); i < len(known) && known[i].Holds(b) {
			return known[i].Memory, nil
		}
	}
	memory, err := locate(b)
	if memory.Device != nil {
		k.located = slices.Insert(k.located, k.located.after(memory.Start), buffer{Memory: memory})
	}
	return memory, err
}
