package eviction

import "github.com/mooncake/mooncake/internal/paged"

// outOfLine in a link's next field marks an object that was taken.
const outOfLine = ^ID(0)

type link struct{ prev, next ID }

// lru is a ring through link 0, from least to most recently used.
type lru struct{ links paged.Array[link] }

// NewLRU returns a policy that evicts the least recently used object first.
func NewLRU() Policy {
	l := &lru{}
	l.links.Grow(0)
	return l
}

func (l *lru) Add(id ID) {
	l.links.Grow(id)
	l.insertAfter(l.links.At(0).prev, id)
}

func (l *lru) Touch(id ID) {
	l.Remove(id)
	l.insertAfter(l.links.At(0).prev, id)
}

func (l *lru) Remove(id ID) {
	if n := l.links.At(id); n.next != outOfLine {
		l.links.At(n.prev).next = n.next
		l.links.At(n.next).prev = n.prev
		n.next = outOfLine
	}
}

func (l *lru) Take() (ID, bool) {
	id := l.links.At(0).next
	if id != 0 {
		l.Remove(id)
	}
	return id, id != 0
}

func (l *lru) Return(id ID) {
	if l.links.At(id).next == outOfLine {
		l.insertAfter(0, id)
	}
}

func (l *lru) insertAfter(prev, id ID) {
	next := l.links.At(prev).next
	*l.links.At(id) = link{prev, next}
	l.links.At(prev).next = id
	l.links.At(next).prev = id
}
