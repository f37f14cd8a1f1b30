package eviction

import (
	"github.com/mooncake/mooncake/internal/offheap"
)

// queue names one of a fixed number of lists, from 0.
type queue = uint32

// outOfLine in a node's next field marks an object that is in no queue.
const outOfLine = ^uint32(0)

type node[T any] struct {
	about      T // first, since Go pads a struct that ends in an empty field
	prev, next uint32
}

// queues holds lists of objects, and a T for each object. Queue q is a ring
// through node q, and the objects' nodes follow those.
type queues[T any] struct {
	nodes offheap.Array[node[T]]
	count uint32
}

func newQueues[T any](count uint32) queues[T] {
	qs := queues[T]{count: count}
	qs.nodes.Grow(count)
	for q := range count {
		qs.join(q, q)
	}
	return qs
}

func (qs *queues[T]) at(id ID) *T { return &qs.nodes.At(qs.count + id).about }

// add makes a new object, which is in no queue yet.
func (qs *queues[T]) add(id ID, about T) {
	qs.nodes.Grow(qs.count + id)
	*qs.nodes.At(qs.count + id) = node[T]{about: about, next: outOfLine}
}

func (qs *queues[T]) moveToBack(q queue, id ID) {
	qs.unlink(id)
	qs.join(qs.nodes.At(q).prev, qs.count+id)
	qs.join(qs.count+id, q)
}

// restore puts an object at the front of q, unless it is in line.
func (qs *queues[T]) restore(q queue, id ID) {
	if !qs.inLine(id) {
		qs.join(qs.count+id, qs.nodes.At(q).next)
		qs.join(q, qs.count+id)
	}
}

func (qs *queues[T]) inLine(id ID) bool { return qs.nodes.At(qs.count+id).next != outOfLine }

func (qs *queues[T]) prefetch(id ID) { offheap.Prefetch(qs.nodes.At(qs.count + id)) }

// prefetchNeighbours starts to load what unlink will write to. The id may be 0.
func (qs *queues[T]) prefetchNeighbours(id ID) {
	if n := qs.nodes.At(qs.count + id); id != 0 && n.next != outOfLine {
		offheap.Prefetch(qs.nodes.At(n.prev))
		offheap.Prefetch(qs.nodes.At(n.next))
	}
}

// unlink takes an object out of its queue, if it is in one.
func (qs *queues[T]) unlink(id ID) {
	if n := qs.nodes.At(qs.count + id); n.next != outOfLine {
		qs.join(n.prev, n.next)
		n.next = outOfLine
	}
}

// first is the object at the front of q, or 0.
func (qs *queues[T]) first(q queue) ID {
	if next := qs.nodes.At(q).next; next != q {
		return next - qs.count
	}
	return 0
}

// last is the object at the back of q, or 0.
func (qs *queues[T]) last(q queue) ID {
	if prev := qs.nodes.At(q).prev; prev != q {
		return prev - qs.count
	}
	return 0
}

// take takes the first object out of q, if there is one.
func (qs *queues[T]) take(q queue) (ID, bool) {
	id := qs.first(q)
	if id != 0 {
		qs.unlink(id)
	}
	return id, id != 0
}

// splice moves the whole of one queue to the back of another.
func (qs *queues[T]) splice(to, from queue) {
	if ends := *qs.nodes.At(from); ends.next != from {
		qs.join(qs.nodes.At(to).prev, ends.next)
		qs.join(ends.prev, to)
		qs.join(from, from)
	}
}

func (qs *queues[T]) join(prev, next uint32) {
	qs.nodes.At(prev).next, qs.nodes.At(next).prev = next, prev
}
