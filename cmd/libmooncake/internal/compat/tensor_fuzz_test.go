package compat

import (
	"math/big"
	"testing"
)

// FuzzTensor holds DecodeTensor's invariant, in numbers that cannot overflow.
func FuzzTensor(f *testing.F) {
	for _, tensor := range []Tensor{
		{}, {Type: 2, Dims: 2, Shape: [MaxDims]int64{2, 3}, Shards: 2, Rank: 1}, {Type: 1, Dims: MaxDims, Shape: [MaxDims]int64{1 << 30}},
	} {
		size, _ := tensor.bytes()
		value := make([]byte, HeaderSize+size)
		if err := EncodeTensor(tensor, value); err != nil {
			f.Fatal(err)
		}
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		tensor, err := DecodeTensor(value)
		if err != nil {
			return
		}
		size := new(big.Int).SetUint64(itemSizes[tensor.Type])
		for _, length := range tensor.Shape[:tensor.Dims] {
			if size.Mul(size, big.NewInt(length)); length < 0 {
				t.Fatalf("%+v has a negative length", tensor)
			}
		}
		if size.Cmp(big.NewInt(int64(len(value)-HeaderSize))) != 0 {
			t.Fatalf("%+v has %v bytes, and %d follow its header", tensor, size, len(value)-HeaderSize)
		}
	})
}
