package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

//export mooncakeGoUploadStart
func mooncakeGoUploadStart(handle C.mooncake_store, keys *C.mooncake_strings, first *C.size_t,
	options *C.mooncake_put_options, results *C.int64_t,
) C.int {
	return runBatch(handle, "put session start", keys, results, func(call *compat.Call, keys []string) error {
		sizes, err := array[uintptr](unsafe.Pointer(first), uintptr(len(keys)))
		if err != nil {
			return err
		}
		opts, groups, err := viewPutOptions(call, options, len(keys))
		if err != nil {
			return err
		}
		call.StartUploads(keys, groups, sizes, opts)
		return nil
	})
}

//export mooncakeGoUploadWrite
func mooncakeGoUploadWrite(handle C.mooncake_store, keys *C.mooncake_strings, slices *C.mooncake_slices,
	first *C.int64_t, results *C.int64_t,
) C.int {
	return runBatch(handle, "put", keys, results, func(call *compat.Call, keys []string) error {
		buffers, err := viewSlices(slices, len(keys))
		if err != nil {
			return err
		}
		offsets, err := array[int64](unsafe.Pointer(first), uintptr(len(buffers.Sizes)))
		if err == nil {
			call.WriteUploads(keys, buffers, offsets)
		}
		return err
	})
}

//export mooncakeGoUploadCommit
func mooncakeGoUploadCommit(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "put session end", keys, results, (*compat.Call).CommitUploads)
}

//export mooncakeGoUploadAbort
func mooncakeGoUploadAbort(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "put session revoke", keys, results, (*compat.Call).AbortUploads)
}
