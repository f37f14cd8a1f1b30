package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

// This file views C arguments as Go values. The views alias the caller's
// memory, so nothing may keep one after the call returns.

// maxCount is far above any real array, and keeps sums of counts from overflowing.
const maxCount = 1 << 32

const putFlags = C.MOONCAKE_HARD_PIN | C.MOONCAKE_SOFT_PIN | C.MOONCAKE_REPLACE | C.MOONCAKE_END_SOFT_PIN |
	C.MOONCAKE_OWN_SEGMENT

var (
	errNull  = compat.Invalid("a required pointer is NULL; see mooncake.h for which may be")
	errCount = compat.Invalid("a count or length is impossibly large; check that it is not negative or unset")
	errFlags = compat.Invalid("the options hold an unknown flag; use those of this library's mooncake.h")
	errSize  = compat.Invalid("the options' size field fits no header that this library knows; " +
		"start from the _INIT value, and use a library as new as the header")
)

func array[T any](first unsafe.Pointer, count uintptr) ([]T, error) {
	switch {
	case count > maxCount:
		return nil, errCount
	case first == nil && count > 0:
		return nil, errNull
	}
	return unsafe.Slice((*T)(first), count), nil
}

func sum(counts []uintptr) (total uintptr) {
	for _, count := range counts {
		if total += min(count, maxCount+1); total > maxCount {
			break
		}
	}
	return total
}

func viewString(first *C.char, length C.size_t) (string, error) {
	bytes, err := array[byte](unsafe.Pointer(first), uintptr(length))
	return unsafe.String(unsafe.SliceData(bytes), len(bytes)), err
}

func viewStrings(list *C.mooncake_strings) ([]string, error) {
	if list == nil {
		return nil, errNull
	}
	lengths, err := array[uintptr](unsafe.Pointer(list.lengths), uintptr(list.count))
	if err != nil {
		return nil, err
	}
	rest, err := viewString(list.bytes, C.size_t(sum(lengths)))
	if err != nil {
		return nil, err
	}
	views := make([]string, len(lengths))
	for i, length := range lengths {
		views[i], rest = rest[:length], rest[length:]
	}
	return views, nil
}

func viewSlices(slices *C.mooncake_slices, keys int) (buffers compat.Buffers, err error) {
	if slices == nil {
		return buffers, errNull
	}
	total := uintptr(keys)
	if slices.counts != nil {
		buffers.Counts = unsafe.Slice((*uintptr)(unsafe.Pointer(slices.counts)), keys)
		total = sum(buffers.Counts)
	}
	if buffers.Addresses, err = array[uintptr](unsafe.Pointer(slices.addresses), total); err != nil {
		return buffers, err
	}
	buffers.Sizes, err = array[uintptr](unsafe.Pointer(slices.sizes), total)
	return buffers, err
}

// Each options struct has had one layout. When one gains a field, go on taking
// its earlier sizes, with that field at its default.

func viewPutOptions(options *C.mooncake_put_options) (opts compat.PutOptions, err error) {
	switch {
	case options == nil:
		return compat.DefaultPutOptions, nil
	case options.size != C.sizeof_mooncake_put_options:
		return opts, errSize
	case options.flags&^putFlags != 0:
		return opts, errFlags
	}
	opts = compat.PutOptions{
		Replicas:      int(options.replicas),
		HardPin:       options.flags&C.MOONCAKE_HARD_PIN != 0,
		SoftPin:       options.flags&C.MOONCAKE_SOFT_PIN != 0,
		Replace:       options.flags&C.MOONCAKE_REPLACE != 0,
		EndSoftPin:    options.flags&C.MOONCAKE_END_SOFT_PIN != 0,
		OwnSegment:    options.flags&C.MOONCAKE_OWN_SEGMENT != 0,
		SoftPinMillis: int64(options.soft_pin_ttl_ms),
	}
	if opts.PreferredSegments, err = viewStrings(&options.preferred_segments); err != nil {
		return opts, err
	}
	if options.groups != nil {
		opts.Groups, err = viewStrings(options.groups)
	}
	return opts, err
}

func viewGet(slices *C.mooncake_slices, options *C.mooncake_get_options, keys int,
) (buffers compat.Buffers, opts compat.GetOptions, err error) {
	switch {
	case options == nil:
		buffers, err = viewSlices(slices, keys)
		return buffers, opts, err
	case options.size != C.sizeof_mooncake_get_options:
		return buffers, opts, errSize
	case options.flags&^C.MOONCAKE_IN_SESSION != 0:
		return buffers, opts, errFlags
	}
	opts.InSession = options.flags&C.MOONCAKE_IN_SESSION != 0
	if options.allocate != nil {
		opts.Allocate = func(index int, size int64) uintptr {
			return uintptr(C.call_allocator(options, C.size_t(index), C.size_t(size)))
		}
		return buffers, opts, nil
	}
	if buffers, err = viewSlices(slices, keys); err == nil && options.offsets != nil {
		opts.Offsets = unsafe.Slice((*int64)(unsafe.Pointer(options.offsets)), len(buffers.Sizes))
	}
	return buffers, opts, err
}
