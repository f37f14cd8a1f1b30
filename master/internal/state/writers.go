// This file decides where a writer's calls go when nothing else does: its usual host.
//
// The clients that advertise one address count as one writer, as the ranks of an engine do. Its home is its own host
// if that has segments, and otherwise one that it is given. While that has no room, it visits another.

package state

import (
	"cmp"
	"maps"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

const (
	// A visit is reconsidered each time that it has filled 1/visitShare of the host. While the pool fills, a writer
	// leaves a host that is not its own once that is fuller than the pool by the same share.
	visitShare = 8
	// trustedCalls is for how many calls after one that continued a known chain a writer's others count as new chains.
	trustedCalls = 256
	// steeredFor is how long a writer gets no stash after a call that belonged on another host than its usual one.
	// A stash is placed before its keys are known.
	steeredFor = 10 * time.Second
	// forgetAfter is how long the leader remembers a writer that puts nothing.
	forgetAfter = time.Hour
)

type writer struct {
	given     *host  // its home, if it has no host of its own
	visited   *host  // nil while it writes at home
	visitLeft uint64 // bytes until the visit is reconsidered

	// Each rank puts its part of a block in a call of its own, and all are to go to one host. So a writer moves only
	// between rounds. A round ends when one of its clients calls a second time.
	round, calls, lastCalls uint64

	trusted            int // see trustedCalls
	steeredAt, wroteAt sys.Time
}

func (l *Leader) writerOf(c *session) *writer {
	return obtain(l.writers, replicated.HostOf(c.Identity().Name))
}

func (l *Leader) forgetWriters(now sys.Time) {
	maps.DeleteFunc(l.writers, func(_ string, w *writer) bool { return now.Sub(w.wroteAt) > forgetAfter })
}

// depth is for the calls that continue no known chain. If an engine never asks before it puts, any of them may continue one.
func (w *writer) depth() depth {
	if w.trusted > 0 {
		return forNewChain
	}
	return forUnknownChain
}

// noteCommit looks at the chain of a call that has used a stash, since its keys were not known before.
func (p *Plan) noteCommit(c *session, keys *finder) {
	chain := p.hostOfChain(keys)
	if chain == nil || len(p.named) == 0 || !p.named[0].Stash() {
		return
	}
	w := p.writerOf(c)
	w.trusted = trustedCalls
	if seg := p.Segment(p.named[0].Extents[0].Segment); seg != nil && seg.AtHost() != chain {
		w.steeredAt = p.now.Time
	}
}

func (pl *placer) usualHost() *host {
	w, notes := pl.writer, pl.notesOn(pl.session)
	home := pl.home()
	if usual := cmp.Or(w.visited, home); notes.round == w.round || !pl.openHost(usual, pl.request.Avoid) {
		w.round, w.calls, w.lastCalls = w.round+1, 0, w.calls
		pl.reconsider(home, pl.need*max(1, w.lastCalls))
	}
	notes.round, w.calls = w.round, w.calls+1
	return cmp.Or(w.visited, home)
}

func (pl *placer) home() *host {
	w := pl.writer
	if own := pl.Host(replicated.HostOf(pl.session.Identity().Name)); own != nil {
		w.given = nil
		return own
	}
	if w.given == nil || len(w.given.Segments()) == 0 {
		w.given = pl.Hosts()[pl.homesGiven%len(pl.Hosts())]
		pl.homesGiven++
	}
	return w.given
}

// reconsider decides where a round goes that needs so many bytes. A writer returns home only once that has room to
// spare, or it would come and go with each round.
func (pl *placer) reconsider(home *host, need uint64) {
	w := pl.writer
	spare := pl.poolRoomShare() / 2
	if home == w.given && !pl.full() {
		spare = pl.poolRoomShare()
	}
	switch {
	case pl.takes(home, need, w.depth()) && (home != w.given || !pl.overdrawn(home)) && (w.visited == nil || pl.roomShare(home) >= spare):
		w.visited = nil
	case w.visited == nil || !pl.takes(w.visited, need, w.depth()) || w.visitLeft == 0 && pl.overdrawn(w.visited):
		pl.visitRoomiest(need)
	case w.visitLeft == 0:
		w.visitLeft = w.visited.Size() / visitShare
	}
}

// overdrawn reports whether a host has had more than its part of the writes, though it has room for more.
func (pl *placer) overdrawn(h *host) bool {
	return pl.crowdsNewcomer(h) || !pl.full() && pl.roomShare(h) < pl.poolRoomShare()-1.0/visitShare
}

// visitRoomiest starts a visit, if any host but the call's present one will do. One that has the room needed comes first.
func (pl *placer) visitRoomiest(need uint64) {
	willDo := func(h *host) bool { return h != pl.host && pl.openHost(h, pl.request.Avoid) && !pl.crowdsNewcomer(h) }
	to := pl.roomiest(func(h *host) bool { return pl.room(h) >= need && willDo(h) })
	if to == nil {
		to = pl.roomiest(willDo)
	}
	if pl.writer.visited = to; to != nil {
		pl.writer.visitLeft = to.Size() / visitShare
	}
}
