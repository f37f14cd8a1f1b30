package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

//export mooncakeGoTensorEncode
func mooncakeGoTensorEncode(handle C.mooncake_store, tensor *C.mooncake_tensor, header C.uintptr_t) C.int {
	return run(handle, "put", func(*compat.Call) error {
		into, err := compat.Memory(uintptr(header), compat.HeaderSize)
		if err != nil {
			return err
		}
		if tensor == nil {
			return errNull
		}
		return compat.EncodeTensor(compat.Tensor{
			Type: int32(tensor.dtype), Dims: int32(tensor.dims), Shape: *shapeOf(tensor),
			Shards: int32(tensor.shards), Rank: int32(tensor.rank), SplitDim: int32(tensor.split_dim),
		}, into)
	})
}

//export mooncakeGoTensorDecode
func mooncakeGoTensorDecode(handle C.mooncake_store, address C.uintptr_t, size C.size_t, tensor *C.mooncake_tensor) C.int {
	return run(handle, "tensor check", func(*compat.Call) error {
		value, err := compat.Memory(uintptr(address), uintptr(size))
		if err != nil {
			return err
		}
		if tensor == nil {
			return errNull
		}
		t, err := compat.DecodeTensor(value)
		if err != nil {
			return err
		}
		*tensor = C.mooncake_tensor{dtype: C.int32_t(t.Type), dims: C.int32_t(t.Dims),
			shards: C.int32_t(t.Shards), rank: C.int32_t(t.Rank), split_dim: C.int32_t(t.SplitDim), gpu: C.int32_t(t.GPU)}
		*shapeOf(tensor) = t.Shape
		return nil
	})
}

func shapeOf(tensor *C.mooncake_tensor) *[compat.MaxDims]int64 {
	return (*[C.MOONCAKE_MAX_DIMS]int64)(unsafe.Pointer(&tensor.shape))
}
