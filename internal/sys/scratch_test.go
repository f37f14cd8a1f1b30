package sys

import (
	"slices"
	"testing"
)

func TestScratchIsEmptyAndLargeEnough(t *testing.T) {
	var scratch Scratch[int]
	for _, n := range []int{8, 3, 100, 0, 50} {
		items := scratch.Take(n)
		if len(items) != 0 || cap(items) < n || slices.Contains(items[:cap(items)], 1) {
			t.Fatalf("for %d it gave %v with the length %d", n, items[:cap(items)], len(items))
		}
		scratch.Return(append(items, slices.Repeat([]int{1}, n)...))
	}
}
