package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
)

// Register registers all of the buffers, or none.
func (e *Engine) Register(addresses, sizes []uintptr) error {
	for i, address := range addresses {
		buf, err := compat.Memory(address, sizes[i])
		if err == nil {
			err = e.transfers.Register(buf)
		}
		if err != nil {
			return errors.Join(err, e.Unregister(addresses[:i]))
		}
	}
	return nil
}

// Unregister goes on past a failure, since the caller may be about to free them all.
func (e *Engine) Unregister(addresses []uintptr) (err error) {
	for _, address := range addresses {
		err = cmp.Or(err, e.transfers.Unregister(address))
	}
	return err
}

// Allocate returns the address of new memory, which is registered.
func (e *Engine) Allocate(size int) (uintptr, error) {
	buf, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return 0, fmt.Errorf("allocate %d bytes: %w; give a size above 0 that fits the host's memory", size, err)
	}
	if err := e.transfers.Register(buf); err != nil {
		return 0, errors.Join(err, unix.Munmap(buf))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		// Close may have freed the managed buffers already. Peers must be cut off before this one is unmapped.
		return 0, errors.Join(errNotOpen, e.transfers.Close(), unix.Munmap(buf))
	}
	e.managed[gpu.Address(buf)] = buf
	return gpu.Address(buf), nil
}

// Free undoes Allocate.
func (e *Engine) Free(address uintptr) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	buf := e.managed[address]
	if buf == nil {
		return fmt.Errorf("no managed buffer starts at %#x; give an address from allocate_managed_buffer, once", address)
	}
	// The caller may have unregistered it already.
	if err := e.transfers.Unregister(address); err != nil && !errors.Is(err, engine.ErrNotRegistered) {
		return err
	}
	delete(e.managed, address)
	return unix.Munmap(buf)
}

// Copy copies host memory.
func Copy(to, from, size uintptr) (err error) {
	target, targetErr := compat.Memory(to, size)
	source, sourceErr := compat.Memory(from, size)
	if err := cmp.Or(targetErr, sourceErr); err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer sys.RecoverFault(&err)
	copy(target, source)
	return nil
}
