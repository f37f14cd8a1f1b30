// Package offheap has the large tables of the master, which lie outside Go's heap so
// that the collector never traces them, and the means to prefetch from them.
package offheap

const (
	pageBits = 12
	pageSize = 1 << pageBits
)

// Array grows without copying, so that adding the ten-millionth item pauses its owner no longer than adding the first.
//
// It is indexed from 0, and its zero value is empty. Items never move. They
// are in a Memory, so T must have no pointers, and an item is valid only as long as its array.
type Array[T any] struct {
	pages  []*[pageSize]T
	memory Memory
}

// At returns item i, which Grow must have covered.
func (a *Array[T]) At(i uint32) *T { return &a.pages[i>>pageBits][i%pageSize] }

// Grow makes room for items 0 to i. New items are zero.
func (a *Array[T]) Grow(i uint32) {
	for int(i>>pageBits) >= len(a.pages) {
		a.pages = append(a.pages, (*[pageSize]T)(Make[T](&a.memory, pageSize)))
	}
}
