// This file copies the values on a disk to other holders, so that its host can go for good.
//
// Nothing of that is in the log, and the disk stays attached: what could not be moved is readable until its holder
// leaves. So a new leader knows of no retirement, and whoever waits for one asks again.

package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// retirement makes passes over the index, as a drain does, until one moves nothing.
type retirement struct {
	next   index.ID // None once the pass has listed the values
	movers movers
	moved  bool // in this pass
	// budgets has how many more bytes each other disk may be given.
	budgets map[wire.SegmentID]uint64
}

// RetireDisks starts to empty the disks of the holders with that name, unless that is under way.
func (l *Leader) RetireDisks(name string) {
	for _, c := range l.SessionsNamed(name) {
		if d := c.Disk(); d != nil && l.retiring[d.Id] == nil {
			l.retiring[d.Id], l.tallies[d.Id] = &retirement{next: 1, budgets: l.diskBudgets(d)}, &tally{}
		}
	}
}

// diskBudgets lets each disk take what it has free. A full one makes way for its share by dropping its oldest values.
func (l *Leader) diskBudgets(retiring *disk) map[wire.SegmentID]uint64 {
	budgets, total := map[wire.SegmentID]uint64{}, uint64(0)
	for _, d := range l.DisksInOrder(attached) {
		total += d.Size
	}
	for _, d := range l.DisksInOrder(attached) {
		share := uint64(float64(d.Size) * float64(l.BytesOnDisk(retiring.Id)) / float64(total))
		budgets[d.Id] = max(d.Size-min(d.Size, l.BytesOnDisk(d.Id)), share)
	}
	return budgets
}

// stepRetirements does one bounded step of each, and reports whether the next is due at once.
func (l *Leader) stepRetirements(now sys.Time) (more bool) {
	for id, r := range l.retiring {
		switch d := l.Disk(id); {
		case d == nil || d.Holder() == nil:
			delete(l.retiring, id)
		case r.next != index.None:
			l.listOnDisk(id, r, now)
			more = true
		case len(r.movers) > 0:
			more = l.assignFromDisk(r, now) || more
		case l.movingFromDisks(now):
		case r.moved:
			r.next, r.moved, l.tallies[id].left = 1, false, Amount{}
		default:
			delete(l.retiring, id)
		}
	}
	return more
}

func (l *Leader) listOnDisk(disk wire.SegmentID, r *retirement, now sys.Time) {
	for stop := min(l.objects.End(), r.next+planEffort); r.next < stop; r.next++ {
		if !l.objects.InUse(r.next) || l.objects.Extra(r.next).SoleSegment() != 0 {
			continue
		}
		if o, _ := l.standing(r.next); o.OnDisk.Disk == disk {
			if r.movers.add(l.moverOf(r.next, &o, now)); len(o.Replicas) == 0 {
				l.tallies[disk].left.add(o.Size())
			}
		}
	}
	if r.next >= l.objects.End() {
		r.next = index.None
	}
}

// takesMoves reports whether a disk is to be given the values of others. One whose holder has no open segment may be the next to go.
func (l *Leader) takesMoves(d *disk, now sys.Time) bool {
	work := l.disks[d.Id]
	return work.takesMoves && !work.stalled && work.listening(now) && l.retiring[d.Id] == nil && l.diskReachable(d, nil) &&
		slices.ContainsFunc(d.Holder().Segments(), func(seg *segment) bool { return !seg.Draining() })
}

// assignFromDisk gives each value to another disk. If none will take it, a value that is in no memory goes to some that is free.
// It reports false if it must wait for a queue.
func (l *Leader) assignFromDisk(r *retirement, now sys.Time) bool {
	disks := l.DisksInOrder(func(d *disk) bool { return l.takesMoves(d, now) })
	for effort := planEffort; len(r.movers) > 0 && effort > 0; effort-- {
		m := r.movers[0]
		if to := r.diskFor(m, l.band(m), disks); to != nil {
			work := l.disks[to.Id]
			if len(work.moves) == maxJobs {
				return false
			}
			work.moves, r.budgets[to.Id] = append(work.moves, m.job), r.budgets[to.Id]-m.size
		} else if l.objects.InUse(m.id) && len(l.object(m.id).Replicas) == 0 {
			effort -= len(l.Segments()) / 16
			if m.freeOnly = true; !l.enqueuePromotion(l.targetFor(m.size, nil, false), m.job) {
				return false
			}
		}
		r.movers.dropFirst()
	}
	return true
}

func (r *retirement) diskFor(m mover, band uint64, disks []*disk) *disk {
	for i := range uint64(len(disks)) {
		if d := disks[(band+i)%uint64(len(disks))]; m.size <= min(r.budgets[d.Id], d.Size/2) {
			return d
		}
	}
	return nil
}

// movingFromDisks reports whether any holder may yet report a value that it was given.
func (l *Leader) movingFromDisks(now sys.Time) bool {
	for id, work := range l.disks {
		if (len(work.moves) > 0 || work.moving) && l.takesMoves(l.Disk(id), now) {
			return true
		}
	}
	for id, work := range l.copies {
		if seg := l.Segment(id); seg != nil && l.reachable(seg, nil) && (len(work.promotions) > 0 || l.notesOn(seg.Holder()).promoting) {
			return true
		}
	}
	return false
}

// noteMovedFromDisk is told of a value, as it was, that has just got a copy on another disk or in memory.
func (l *Leader) noteMovedFromDisk(o *wire.Object) {
	if r, t := l.retiring[o.OnDisk.Disk], l.tallies[o.OnDisk.Disk]; r != nil {
		if r.moved = true; len(o.Replicas) == 0 {
			t.settle(&t.moved, o.Size())
		}
	}
}
