// This file tells subscribers which keys can be read, and from which medium.
//
// The feed remembers what it has said of each object, and says only how the state differs from that. So it needs no
// rule for each way in which a value can come or go. A new subscriber is told of the objects in steps, by id. It
// hears the changes of those that it has been told of, and meets the others as they then are.
//
// Invariant: a subscriber that applies its events in order has the keys that can be read, once the feed has
// no step left. See TestRandomHistoriesKeepTheInvariants.

package state

import (
	"iter"
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/offheap"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// catchUpStep is how many objects a new subscriber is told of at a time.
const catchUpStep = 1024

// Medium is the quickest place that has a value. The zero value is none.
type Medium uint8

// The media are bits, so that a set of them is a Medium too.
const (
	Memory Medium = 1 << iota
	Disk
)

// Event says that a value is now in a medium, or that it has gone altogether. A value that goes has one event for
// each medium in which it was announced.
type Event struct {
	Removed            bool
	Medium             Medium
	Tenant, Key, Group []byte
}

// Events is a batch for one subscriber. It shares its memory with those of the others, and needs no lock.
type Events struct {
	encoded []byte
	below   index.ID
	// Changes is the number of changes in it. That leaves out a new subscriber's steps, which it sets the pace of itself.
	Changes int
}

// All yields the events in order.
func (es Events) All() iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for r := wire.NewReader(es.encoded); r.More(); {
			id, removed, medium, scoped, group := r.Uint32(), r.Bool(), Medium(r.Uint()), wire.NewReader(r.Bytes()), r.Bytes()
			tenant := scoped.Bytes()
			if id < es.below && !yield(Event{removed, medium, tenant, scoped.Rest(), group}) {
				return
			}
		}
	}
}

// Subscriber is one reader of the feed.
type Subscriber struct {
	deliver func(Events)
	next    index.ID // the first object that it has not been told of
}

// feed exists only while there are subscribers.
type feed struct {
	subscribers []*Subscriber
	said        offheap.Array[announcement] // by object
	draft       Events
	// The loss or return of a holder changes no object, so a review goes through them all. next is the object that
	// it has reached, or None between reviews.
	next        index.ID
	reviewAgain bool
}

// announcement has the medium that was last announced for an object, and the set of all since its put.
type announcement struct{ now, ever Medium }

// Subscribe adds a subscriber, which CatchUp then tells of what is stored. deliver is called with the state locked.
func (l *Leader) Subscribe(deliver func(Events)) *Subscriber {
	if l.feed == nil {
		l.feed = &feed{}
		l.feed.said.Grow(l.objects.End())
	}
	s := &Subscriber{deliver: deliver, next: 1}
	l.feed.subscribers = append(l.feed.subscribers, s)
	return s
}

// Unsubscribe ends the deliveries to s.
func (l *Leader) Unsubscribe(s *Subscriber) {
	l.feed.subscribers = slices.DeleteFunc(l.feed.subscribers, func(other *Subscriber) bool { return other == s })
	if len(l.feed.subscribers) == 0 {
		l.feed = nil
	}
}

// CatchUp tells a subscriber of the next objects, and reports whether any are left.
func (l *Leader) CatchUp(s *Subscriber) (more bool) {
	step, end := Events{below: math.MaxUint32}, min(l.objects.End(), s.next+catchUpStep)
	l.review(s.next, end)
	for id := s.next; id < end; id++ {
		if now := l.feed.said.At(id).now; now != 0 {
			step.encoded = l.appendEvent(step.encoded, id, false, now)
		}
	}
	s.deliver(step)
	if s.next, more = end, end < l.objects.End(); !more {
		s.next = math.MaxUint32
	}
	return more
}

// stepReview does one step of the feed's review, and reports whether the next is due at once.
func (l *Leader) stepReview() (more bool) {
	f := l.feed
	if f == nil || f.next == index.None && !f.reviewAgain {
		return false
	}
	if f.next == index.None {
		f.next, f.reviewAgain = 1, false
	}
	end := min(l.objects.End(), f.next+planEffort)
	l.review(f.next, end)
	if f.next = end; end == l.objects.End() {
		f.next = index.None
	}
	return true
}

func (l *Leader) review(from, to index.ID) {
	for id := from; id < to; id++ {
		if l.objects.InUse(id) {
			l.announce(id, l.mediumOf(id))
		}
	}
	l.feed.publish()
}

func (l *Leader) mediumOf(id index.ID) Medium {
	if l.Segment(l.objects.Extra(id).SoleSegment()) != nil {
		return Memory
	}
	switch o, present := l.standing(id); {
	case len(o.Replicas) > 0:
		return Memory
	case present:
		return Disk
	}
	return 0
}

// announce drafts the events for an object that is now in that medium. One that moves to a disk is not said to have
// left memory, since routers that do not read the medium would take it for gone.
func (l *Leader) announce(id index.ID, now Medium) {
	f := l.feed
	f.said.Grow(id)
	said := f.said.At(id)
	if said.now == now {
		return
	}
	media := now
	if now == 0 {
		media, said.ever = said.ever, 0
	}
	said.now, said.ever = now, said.ever|now
	for _, medium := range [...]Medium{Memory, Disk} {
		if media&medium != 0 {
			f.draft.encoded = l.appendEvent(f.draft.encoded, id, now == 0, medium)
			f.draft.Changes++
		}
	}
}

func (l *Leader) appendEvent(b []byte, id index.ID, removed bool, medium Medium) []byte {
	var group []byte
	if l.objects.Extra(id).Grouped() {
		group = l.object(id).Group
	}
	return wire.AppendBytes(wire.AppendBytes(wire.AppendUints(b, uint64(id), wire.Flag(removed), uint64(medium)), l.objects.Key(id)), group)
}

func (f *feed) publish() {
	if f.draft.Changes == 0 {
		return
	}
	encoded := slices.Clone(f.draft.encoded)
	for _, s := range f.subscribers {
		s.deliver(Events{encoded, s.next, f.draft.Changes})
	}
	f.draft = Events{encoded: f.draft.encoded[:0]}
}
