package state

import (
	"maps"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// TickInterval is how often the leader calls Tick.
const TickInterval = 100 * time.Millisecond

// Tick ages the sessions, and reports whether Upkeep has work.
//
// Silence counts only while a leader is listening: a long gap between ticks was
// the master's own absence, and must not expire anybody.
func (l *Leader) Tick(now sys.Time) (due bool) {
	step := min(now.Sub(l.lastTick), 2*TickInterval)
	l.lastTick, l.quiet = now, nil
	maps.DeleteFunc(l.copies, func(id wire.SegmentID, _ *copyWork) bool { return l.Segment(id) == nil })
	l.expireTasks(now)
	l.forgetWriters(now)
	l.returnCold()
	l.ageTallies(now)
	l.sample.Age(step)
	for c := range l.Sessions() {
		if c.EndedIn() != 0 {
			due = due || l.reclaimable(c)
			continue
		}
		notes := l.notesOn(c)
		if notes.waiting == 0 {
			notes.silence += step
		}
		notes.repairCredit = min(l.config.RepairRate, notes.repairCredit+int64(float64(l.config.RepairRate)*step.Seconds()))
		wasQuiet := notes.quiet
		if notes.quiet = notes.silence >= silentAfter; notes.quiet {
			l.quiet = append(l.quiet, c)
		}
		if notes.quiet && !wasQuiet {
			l.counts.Silences++
		} else if wasQuiet && !notes.quiet {
			l.counts.Recoveries++
		}
		due = due || notes.silence >= l.config.ClientTTL
	}
	due = l.ageAbsences(step) || due
	for d := range l.Disks() {
		if d.Holder() == nil {
			l.disks[d.Id].absence += step
		}
		due = due || l.overdue(d)
	}
	due = due || l.lessonDue(now)
	return due || l.overWatermark() || l.tenantsOverWatermark() != nil || l.AnyDraining() && slices.ContainsFunc(l.Segments(), l.drained) ||
		l.sweepAgain || l.sweepNext != index.None || len(l.Cooling()) > 0 && now >= l.cooledAt(l.Cooling()[0])
}

func (l *Leader) reclaimable(ended *session) bool {
	for res := range ended.Reservations() {
		if l.fenced(ended, res) {
			return true
		}
	}
	return false
}

func (l *Leader) expired(c *session) bool {
	return c.EndedIn() == 0 && l.notesOn(c).silence >= l.config.ClientTTL
}

// Upkeep plans one bounded step of the work that no client asks for, and returns
// the names of the clients that it expires.
func (p *Plan) Upkeep() (expired []string, err error) {
	if err := p.alone(); err != nil {
		return nil, err
	}
	p.thaw()
	for _, c := range p.SessionsInOrder(func(c *session) bool { return c.EndedIn() != 0 }) {
		p.reclaim(c)
	}
	p.sweep()
	p.relieveTenants()
	p.relieve()
	p.passOnLesson()
	// Segments, disks and sessions go last, since the steps above count on their being there.
	for _, seg := range p.Segments() {
		if p.drained(seg) {
			p.entry.Unmount(seg)
		}
	}
	p.forgetOverdue()
	for _, d := range p.DisksInOrder(p.overdue) {
		p.entry.Expire(d)
	}
	for _, c := range p.SessionsInOrder(p.expired) {
		p.entry.End(c)
		expired = append(expired, c.Identity().Name)
	}
	return expired, nil
}

// Unfinished reports whether the plan has left upkeep that is due already.
func (p *Plan) Unfinished() bool {
	return p.effort <= 0 || p.thawed == planEffort || p.sweepNext != index.None
}

// reclaim frees the reservations that an ended session can no longer write to.
func (p *Plan) reclaim(c *session) {
	for res := range c.Reservations() {
		if p.effort > 0 && p.fenced(c, res) {
			p.effort--
			p.counts.Reclaims++
			p.release(c, res)
		}
	}
}

// fenced reports whether every holder of a reservation has cut off the session that made it, which has ended.
//
// Invariant: a timeout is not a fence. The writer may be frozen in mid-copy, or
// its bytes may sit in a frozen holder's socket; only the holder can know. See testdata/fence.txt.
//
// A writer may still have the file of a kept segment mapped, and only its next holder can tell. Taking it up raises
// the roster's version, so a report of that version was made with the file in view. See testdata/kept_fence.txt.
func (l *Leader) fenced(c *session, res *replicated.Reservation) bool {
	return sys.UnsafeNoFence || !slices.ContainsFunc(res.Extents, func(e wire.Extent) bool {
		seg := l.Segment(e.Segment)
		if seg == nil {
			return l.Away(e.Segment) != nil
		}
		holder := l.notesOn(seg.Holder())
		_, resumedIn := seg.ResumedIn()
		return holder.fencedRoster < max(c.EndedIn(), resumedIn) || slices.Contains(holder.stillWriting, c.ID())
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
		p.effort--
		if p.effort < 0 || len(p.entry) >= fullEntry {
			return
		}
		id := p.sweepNext
		if !p.objects.InUse(id) {
			continue
		}
		if o := p.object(id); slices.ContainsFunc(o.Replicas, p.Forgotten) || o.Spilled() && p.Disk(o.OnDisk.Disk) == nil {
			o = p.recoverable(id)
			p.rewrite(id, &o)
		}
	}
	p.sweepNext = index.None
}
