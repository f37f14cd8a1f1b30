package crc

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

// Sums are stored data, so they must stay those of the standard.
func TestSumsAreThoseOfTheStandard(t *testing.T) {
	if got := Update(0, []byte("123456789")); got != 0xe3069283 {
		t.Errorf("the standard's check value comes out as %#x", got)
	}
	value := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	for _, size := range []int{0, 1, step - 1, step, step + 1, 2*step - 1, 2 * step, 2*step + 1, len(value)} {
		want := crc32.Checksum(value[:size], castagnoli)
		for _, cut := range []int{0, size / 3, size} {
			if got := Update(Update(0, value[:cut]), value[cut:size]); got != want {
				t.Errorf("%d bytes, cut at %d: got %#x, want %#x", size, cut, got, want)
			}
		}
	}
}
