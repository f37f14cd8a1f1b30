package compat

import (
	"context"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/setting"
)

// GetOptions mirrors mooncake_get_options.
type GetOptions struct {
	InSession bool
	Offsets   []int64 // nil, or one per slice
	// Allocate, if set, replaces the buffers. It returns an address, or 0.
	Allocate func(index int, size int64) uintptr
}

// Get reads each key's value, or ranges of it, and stores how many bytes that was.
func (c *Call) Get(keys []string, buffers Buffers, opts GetOptions, mode Mode) {
	reads := make([]client.Read, 0, len(keys))
	origins := make([]int, 0, len(keys)) // each read's index in keys
	memory := buffers.cursor()
	defer memory.recycle()
	var held []int64 // local buffer taken up, by key
	if mode&Holding != 0 {
		held = make([]int64, len(keys))
	}
	for i, key := range keys {
		read := client.Read{Key: key}
		var err error
		if opts.Allocate != nil {
			read.Alloc = c.store.allocator(opts.Allocate, i, mode, held)
		} else if read.Slices, _, err = memory.next(); opts.Offsets != nil {
			read.Offsets = opts.Offsets[memory.start:memory.end]
		}
		if err == nil && opts.InSession {
			read.Version, err = c.store.reads.find(key)
		}
		if err != nil {
			c.fail(i, key, err)
			continue
		}
		reads, origins = append(reads, read), append(origins, i)
	}
	for j, result := range c.Client.GetBatch(context.Background(), reads) {
		c.results[origins[j]] = result.N
		if result.Err != nil {
			c.fail(origins[j], reads[j].Key, result.Err)
		}
	}
	for i, size := range held {
		if c.results[i] < 0 {
			c.store.Release(size)
		}
	}
}

// allocator returns the Alloc for the key at index i. The client may call it
// twice, and the second value then takes the first one's place in held.
func (s *Store) allocator(allocate func(int, int64) uintptr, i int, mode Mode, held []int64) func(int64) ([]byte, error) {
	return func(size int64) ([]byte, error) {
		if held != nil {
			s.Release(held[i])
			held[i] = 0
		}
		if err := s.local.admit(size, mode); err != nil {
			return nil, err
		}
		if held != nil {
			held[i] = size
		}
		address := allocate(i, size)
		if address == 0 {
			return nil, Invalid("no memory was given for a value of %s; free some, or read fewer values at once",
				setting.FormatSize(size))
		}
		return Memory(address, uintptr(size))
	}
}
