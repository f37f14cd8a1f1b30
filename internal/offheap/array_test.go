package offheap

import (
	"runtime"
	"testing"
)

func TestItemsOutlastCollectionsAndGrowth(t *testing.T) {
	const n = 1 << 20
	var a Array[[9]uint64] // More than one mapping, and pages that do not divide it.
	for i := range uint32(n) {
		if a.Grow(i); *a.At(i) != [9]uint64{} {
			t.Fatalf("item %d is not zero", i)
		}
		a.At(i)[8] = uint64(i)
	}
	runtime.GC()
	runtime.GC()
	for i := range uint32(n) {
		if a.At(i)[8] != uint64(i) {
			t.Fatalf("item %d is %v", i, *a.At(i))
		}
	}
}
