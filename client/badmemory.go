// This file keeps a caller's bad pointer from harming anything but its own key.

package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

var errBadMemory = fmt.Errorf("%w: a buffer is not mapped, or is read-only; check its address and size", ErrInvalid)

// firstFault returns the first address in host memory that a transfer could not use, if there is one.
func firstFault(local []byte, op transport.Op) (address uintptr, found bool) {
	if memory, err := gpu.Locate(local); err != nil || memory.Device != nil {
		return 0, false
	}
	start, page := gpu.Address(local), uintptr(os.Getpagesize())
	if start < page {
		return start, true // Go would take this fault for a nil pointer of its own.
	}
	err := sys.CatchFault(func() {
		var sample [1]byte
		for address = start; address-start < uintptr(len(local)); address += page - address%page {
			if move1(sample[:], local[address-start:]); op == transport.Read {
				move1(local[address-start:], sample[:])
			}
		}
	})
	return address, err != nil
}

// move1 copies a byte. It is a call of its own so that the compiler cannot drop the access.
//
//go:noinline
func move1(to, from []byte) { to[0] = from[0] }

// runWithoutFaults follows a move that met memory which cannot be used. No path says which, and the whole
// exchange has failed. So this finds the bad ranges, and makes the move again with the others. A fault
// that is in none of the caller's ranges is in the holder's memory, and fails the move as any fault of a holder does.
func (m *move) runWithoutFaults(ctx context.Context, op transport.Op) {
	bad := func(local []byte) bool {
		address, found := firstFault(local, op)
		if found {
			m.faults = append(m.faults, address)
		}
		return found
	}
	m.ranges = slices.DeleteFunc(m.ranges, func(r transport.Range) bool { return bad(r.Local) })
	m.wants = slices.DeleteFunc(m.wants, func(w load.Want) bool { return bad(w.Local) })
	if m.faults != nil {
		// The first attempt's bytes must be unable to land once the second has succeeded.
		if op == transport.Write {
			if m.err = m.holder.peer().Settle(ctx); m.err != nil {
				return
			}
		}
		m.attempt(ctx, op)
	}
	if errors.Is(m.err, syscall.EFAULT) {
		m.err = fmt.Errorf("the memory of the holder %s cannot be used; check that its segment's file has not shrunk", m.holder.Address)
	}
}

// fault returns an error if the transfer left out some of this memory, because it could not be used.
func (t *transfer) fault(memory [][]byte) error {
	for _, address := range t.faults {
		if slices.ContainsFunc(memory, func(b []byte) bool { return address-gpu.Address(b) < uintptr(len(b)) }) {
			return fmt.Errorf("%w (at %#x)", errBadMemory, address)
		}
	}
	return nil
}
