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

var (
	errNull  = compat.Invalid("a required pointer is NULL; see mooncake.h for which may be")
	errCount = compat.Invalid("a count or length is impossibly large; check that it is not negative or unset")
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
