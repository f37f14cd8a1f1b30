package compat

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/mooncake/mooncake/internal/gpu"
)

// These are the numbers of mooncake.h.
const (
	// HeaderSize is how many bytes come before a stored tensor's items.
	HeaderSize = 304
	// MaxDims is the most dimensions that a header has room for.
	MaxDims = 8
)

const (
	tensorMagic   = 0x4d4f4f4e
	tensorVersion = 1
	shardLayout   = 1
	tensorAxis    = 1 // the kind of axis that tensor parallelism splits along
)

// itemSizes is indexed by mooncake_dtype.
var itemSizes = []uint64{4, 8, 1, 1, 2, 2, 4, 4, 8, 8, 1, 2, 2, 1, 1}

// Tensor mirrors mooncake_tensor.
type Tensor struct {
	Type, Dims             int32
	Shape                  [MaxDims]int64
	Shards, Rank, SplitDim int32
	GPU                    int32 // -1 for host memory
}

// header is laid out as Mooncake's is, little-endian, so that programs which
// write or read one themselves work with both.
type header struct {
	Magic         uint32
	Version, Size uint16
	Type, Dims    int32
	Layout        uint32
	_             uint32
	Offset, Bytes uint64
	Whole, Shape  [MaxDims]int64 // -1 past the last dimension
	Axes          uint32
	_             uint32
	Axis          [4]axis
}

type axis struct {
	Kind, _, Rank, Shards, SplitDim, _ int32
	Length                             int64
}

// bytes returns the size of the tensor's items.
func (t *Tensor) bytes() (uint64, error) {
	switch {
	case t.Type < 0 || int(t.Type) >= len(itemSizes):
		return 0, Invalid("a tensor has the unknown dtype %d; use one that mooncake.h lists", t.Type)
	case t.Dims < 0 || t.Dims > MaxDims:
		return 0, Invalid("a tensor has %d dimensions; reshape it to at most %d", t.Dims, MaxDims)
	}
	// An empty tensor's other lengths must not overflow either.
	shape, size := t.Shape[:t.Dims], itemSizes[t.Type]
	for _, length := range shape {
		var over uint64
		if over, size = bits.Mul64(size, uint64(max(length, 1))); length < 0 || over != 0 || size > maxAddress {
			return 0, Invalid("no tensor can have the shape %v; check it", shape)
		}
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return size, nil
}

// EncodeTensor writes the header that goes before a tensor's items.
func EncodeTensor(t Tensor, into []byte) error {
	size, err := t.bytes()
	if err != nil {
		return err
	}
	h := header{Magic: tensorMagic, Version: tensorVersion, Size: HeaderSize, Type: t.Type, Dims: t.Dims,
		Offset: HeaderSize, Bytes: size, Shape: t.Shape}
	for i := t.Dims; i < MaxDims; i++ {
		h.Shape[i] = -1
	}
	h.Whole = h.Shape
	if t.Shards > 1 {
		if t.Rank < 0 || t.Rank >= t.Shards || t.SplitDim < 0 || t.SplitDim >= t.Dims {
			return Invalid("a tensor of %d dimensions cannot be shard %d of %d along dimension %d; check those numbers",
				t.Dims, t.Rank, t.Shards, t.SplitDim)
		}
		h.Whole[t.SplitDim] *= int64(t.Shards)
		h.Layout, h.Axes = shardLayout, 1
		h.Axis[0] = axis{Kind: tensorAxis, Rank: t.Rank, Shards: t.Shards, SplitDim: t.SplitDim, Length: t.Shape[t.SplitDim]}
	}
	_, err = binary.Encode(into, binary.LittleEndian, &h)
	return err
}

// DecodeTensor reads the header of a value in host or GPU memory.
//
// Invariant: the shape that it returns covers exactly the rest of the value.
// Callers make views from it, and the value may have come from anyone. See FuzzTensor.
func DecodeTensor(value []byte) (t Tensor, err error) {
	errNoTensor := Invalid("a value of %d bytes has no tensor's header; store it with put_tensor, or read it as bytes", len(value))
	if len(value) < HeaderSize {
		return t, errNoTensor
	}
	raw := make([]byte, 0, HeaderSize)
	memory, err := gpu.Locate(value)
	if err == nil {
		err = gpu.Visit([][]byte{value[:HeaderSize]}, func(part []byte) { raw = append(raw, part...) })
	}
	if err != nil {
		return t, Invalid("a tensor's header cannot be read: %v", err)
	}
	var h header
	if _, err := binary.Decode(raw, binary.LittleEndian, &h); err != nil ||
		h.Magic != tensorMagic || h.Version != tensorVersion || h.Size != HeaderSize || h.Offset != HeaderSize {
		return t, errNoTensor
	}
	t = Tensor{Type: h.Type, Dims: h.Dims, Shape: h.Shape, GPU: -1}
	if memory.Device != nil {
		t.GPU = int32(memory.Device.Ordinal)
	}
	if first := h.Axis[0]; h.Layout == shardLayout && h.Axes == 1 && first.Kind == tensorAxis {
		t.Shards, t.Rank, t.SplitDim = first.Shards, first.Rank, first.SplitDim
	}
	size, err := t.bytes()
	if err == nil && (size != h.Bytes || size != uint64(len(value)-HeaderSize)) {
		err = Invalid("a tensor's shape needs %d bytes, its header says %d and %d follow it; give the size of "+
			"header and items together", size, h.Bytes, len(value)-HeaderSize)
	}
	return t, err
}
