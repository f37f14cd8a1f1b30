// This file keeps room at a holder for new links, by stopping those that are idle.
//
// A port refuses connections past its limit, also those that only ask to settle. Thousands of callers that each
// keep one idle would thus shut out all others. Stopping a link is always safe, since it is what Cut does: a
// caller settles, and makes its transfer again on a new link.

package link

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// The served links are kept to two thirds of the connections that a port admits. The rest is for links that
	// cannot be stopped yet, for questions, and for the readers of disks.
	maxServed   = 1 << 18 / servedShare
	servedShare = 3
	// One link in spareShare more is stopped than need be, so that the search is not made for each new one.
	spareShare = 16
	// grace is how long a new link is kept for its first transfer, which a caller would not make again.
	grace = time.Second
	// betweenFrames is how long a link is kept after a frame, since the transfer may have more. A caller of
	// release 0.1.0 does not make the first transfer on a link again, however far it has got.
	betweenFrames = 100 * time.Millisecond
	// shedPause is how long a table waits before it searches again, if it could not stop enough links.
	shedPause = 50 * time.Millisecond
)

// room is a Table's account of its served links.
type room struct {
	limit, taken int
	waiting      bool // set while a later search is due
}

// usage is a link's part of that account.
type usage struct {
	counted  bool // in room.taken
	oneSided bool
	// keptUntil is the time before which it is not stopped for room. It also orders links by their last use.
	keptUntil time.Time
}

func newRoom() room {
	return room{limit: sys.Limit("links", socket.Descriptors(maxServed, servedShare))}
}

// OneSided declares that bytes move through the link without its handler, so that the holder cannot tell
// whether it is idle. It is then stopped for room only if no idle link is left.
func (l *Link) OneSided() {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.usage.oneSided = true
}

// occupy counts a new served link, and makes room for it. Like vacate and shed, it is called with t.mu held.
func (t *Table) occupy(l *Link) {
	t.room.taken++
	l.usage = usage{counted: true, keptUntil: time.Now().Add(grace)}
	if !t.room.waiting {
		t.shed()
	}
}

// noteFrame is called as a link ends a frame, with t.mu held.
func (u *usage) noteFrame() {
	if u.counted {
		u.keptUntil = time.Now().Add(betweenFrames)
	}
}

func (t *Table) vacate(l *Link) {
	if l.usage.counted {
		l.usage.counted = false
		t.room.taken--
	}
}

// shed stops the least recently used links if there are too many. A link that has a region pinned is in
// mid-transfer, unless it is one-sided. See TestAFullTableStopsItsIdleLinks.
func (t *Table) shed() {
	r := &t.room
	if r.taken <= r.limit || t.closed {
		return
	}
	var idle, oneSided []*Link
	now := time.Now()
	for _, l := range t.links {
		switch u := &l.usage; {
		case !u.counted || now.Before(u.keptUntil):
		case u.oneSided:
			oneSided = append(oneSided, l)
		case len(l.pinned) == 0:
			idle = append(idle, l)
		}
	}
	keep := r.limit - r.limit/spareShare
	if t.stopOldest(idle, keep); r.taken > r.limit {
		t.stopOldest(oneSided, keep)
	}
	// A port that has filled up admits no link that would start another search, so a timer must.
	if r.waiting = r.taken > r.limit; r.waiting {
		time.AfterFunc(shedPause, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			r.waiting = false
			t.shed()
		})
	}
}

// stopOldest stops some of links, until the table has no more than keep.
func (t *Table) stopOldest(links []*Link, keep int) {
	if t.room.taken <= keep {
		return
	}
	slices.SortFunc(links, func(a, b *Link) int { return a.usage.keptUntil.Compare(b.usage.keptUntil) })
	for _, l := range links[:min(len(links), t.room.taken-keep)] {
		l.stop(errCut)
		t.vacate(l)
	}
}
