package compat

import (
	"context"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/client"
)

// Range is laid out as mooncake_range is.
type Range struct {
	Buffer, At, Offset, Size uintptr
}

// registered holds the sizes of the caller's registered buffers, by address.
type registered struct {
	mu    sync.Mutex
	sizes map[uintptr]uintptr
}

// Register announces the caller's memory to the client.
func (c *Call) Register(address, size uintptr) error {
	buf, err := Memory(address, size)
	if err == nil {
		err = c.Client.Register(buf)
	}
	if err == nil {
		c.store.registered.add(address, size)
	}
	return err
}

// Unregister undoes the Register of that address.
func (c *Call) Unregister(address uintptr) error {
	c.store.registered.remove(address)
	return c.Client.Unregister(address)
}

func (r *registered) add(address, size uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sizes == nil {
		r.sizes = map[uintptr]uintptr{}
	}
	r.sizes[address] = size
}

func (r *registered) remove(address uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sizes, address)
}

// room returns how many registered bytes there are from an address on.
func (r *registered) room(address uintptr) uintptr {
	r.mu.Lock()
	defer r.mu.Unlock()
	for start, size := range r.sizes {
		if address-start < size {
			return size - (address - start)
		}
	}
	return 0
}

// target returns the memory that the range fills, given the room in its buffer.
func (r Range) target(room uintptr, value client.Info) ([]byte, error) {
	switch size := uintptr(value.Size); {
	case room == 0:
		return nil, Invalid("the buffer at %#x is not registered; register it first", r.Buffer)
	case value.Err != nil:
		return nil, value.Err
	case r.At > room || r.Size > room-r.At:
		return nil, Invalid("%d bytes at offset %d lie outside a buffer of %d bytes; check the range", r.Size, r.At, room)
	case r.Offset > size || r.Size > size-r.Offset:
		return nil, Invalid("%d bytes at offset %d lie outside a value of %d bytes; check the range", r.Size, r.Offset, size)
	}
	return Memory(r.Buffer+r.At, r.Size)
}

// GetRanges reads one range for each entry of keys. Each range has a result of
// its own, yet all ranges of one key come from one value.
func (c *Call) GetRanges(keys []string, ranges []Range) {
	var distinct []string
	place := map[string]int{}
	for _, key := range keys {
		if _, seen := place[key]; !seen {
			place[key], distinct = len(distinct), append(distinct, key)
		}
	}
	values := c.Client.StatForRead(context.Background(), distinct...)

	reads := make([]client.Read, len(distinct))
	var buffer, room uintptr // ranges come in runs of one buffer
	for i, r := range ranges {
		if r.Buffer != buffer {
			buffer, room = r.Buffer, c.store.registered.room(r.Buffer)
		}
		j := place[keys[i]]
		into, err := r.target(room, values[j])
		if err != nil {
			c.fail(i, keys[i], err)
			continue
		}
		c.results[i] = int64(r.Size)
		reads[j] = client.Read{Key: keys[i], Version: values[j].Version,
			Slices: append(reads[j].Slices, into), Offsets: append(reads[j].Offsets, int64(r.Offset))}
	}
	reads = slices.DeleteFunc(reads, func(read client.Read) bool { return read.Slices == nil })

	failures := map[string]error{}
	for j, result := range c.Client.GetBatch(context.Background(), reads) {
		failures[reads[j].Key] = result.Err
	}
	for i, key := range keys {
		if err := failures[key]; err != nil && c.results[i] >= 0 {
			c.fail(i, key, err)
		}
	}
}
