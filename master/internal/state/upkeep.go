package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/unsafely"
	"github.com/mooncake/mooncake/master/internal/index"
)

// TickInterval is how often the leader calls Tick.
const TickInterval = 100 * time.Millisecond

// Tick ages the sessions, and reports whether Upkeep has work.
//
// Silence counts only while a leader is listening: a long gap between ticks was
// the master's own absence, and must not expire anybody.
func (s *State) Tick(now clock.Time) (due bool) {
	step := min(now.Sub(s.lastTick), 2*TickInterval)
	s.lastTick = now
	s.expireTasks(now)
	for _, c := range s.sessions {
		c.silence += step
		c.repairCredit = min(s.config.RepairRate, c.repairCredit+int64(float64(s.config.RepairRate)*step.Seconds()))
		due = due || s.expired(c)
		if c.endedIn != 0 && !due {
			for res := range c.reservations.all() {
				due = due || s.fenced(c, res)
			}
		}
	}
	for _, d := range s.disks {
		if d.holder == nil {
			d.absence += step
		}
		due = due || s.overdue(d)
	}
	return due || s.overWatermark() || slices.ContainsFunc(s.ring, s.drained) || s.sweepAgain || s.sweepNext != index.None || len(s.cooling) > 0 && now >= s.cooledAt(s.cooling[0])
}

func (s *State) expired(c *session) bool { return c.endedIn == 0 && c.silence >= s.config.ClientTTL }

// Upkeep plans one bounded step of the work that no client asks for, and returns
// the names of the clients that it expires.
func (p *Plan) Upkeep() (expired []string, err error) {
	if err := p.alone(); err != nil {
		return nil, err
	}
	p.thaw()
	sessions := inOrder(p.sessions)
	for _, c := range sessions {
		p.reclaim(c)
	}
	p.sweep()
	p.relieve()
	// Last, since the steps above count on the segments being there.
	for _, seg := range p.ring {
		if p.drained(seg) {
			p.log(opUnmount, uint64(seg.Id))
		}
	}
	for _, d := range inOrder(p.disks) {
		if p.overdue(d) {
			p.log(opExpire, uint64(d.Id))
		}
	}
	for _, c := range sessions {
		if p.expired(c) {
			p.log(opEnd, c.id)
			expired = append(expired, c.name)
		}
	}
	return expired, nil
}

// Unfinished reports whether the plan has left upkeep that is due already.
func (p *Plan) Unfinished() bool {
	return p.effort <= 0 || p.thawed == planEffort || p.sweepNext != index.None
}

// reclaim frees the reservations that an ended session can no longer write to.
func (p *Plan) reclaim(c *session) {
	if c.endedIn == 0 {
		return
	}
	for _, res := range c.reservations.inOrder() {
		if p.effort > 0 && p.fenced(c, res) {
			p.effort--
			p.release(c, res)
		}
	}
}

// fenced reports whether every holder of res has cut off its ended session.
//
// Invariant: a timeout is not a fence. The writer may be frozen in mid-copy, or
// its bytes may sit in a frozen holder's socket; only the holder can know.
func (s *State) fenced(c *session, res *reservation) bool {
	return unsafely.NoFence || !slices.ContainsFunc(res.Extents, func(e object.Extent) bool {
		seg := s.segments[e.Segment]
		return seg != nil && (seg.holder.fencedRoster < c.endedIn || slices.Contains(seg.holder.stillWriting, c.id))
	})
}

// sweep drops lost copies from one stretch of the index.
func (p *Plan) sweep() {
	if p.sweepNext == index.None {
		if !p.sweepAgain {
			return
		}
		p.sweepNext, p.sweepAgain = 1, false
	}
	for ; p.sweepNext < p.objects.End(); p.sweepNext++ {
		if p.effort--; p.effort < 0 || len(p.entry) >= fullEntry {
			return
		}
		id := p.sweepNext
		if !p.objects.InUse(id) {
			continue
		}
		if o := p.object(id); slices.ContainsFunc(o.Replicas, p.lost) || o.Spilled() && p.disks[o.OnDisk.Disk] == nil {
			o, _ = p.standing(id)
			p.rewrite(id, &o)
		}
	}
	p.sweepNext = index.None
}
