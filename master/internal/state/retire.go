// This file copies the values on a disk to other holders, so that its host can go for good.
//
// Nothing of that is in the log, and the disk stays attached: what could not be moved is readable until its holder
// leaves. So a new leader knows of no retirement, and whoever waits for one asks again.

package state

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// staleReads is how long after a value has left a disk a reader may still ask that disk for it.
const staleReads = 10 * time.Second

// retirement makes passes over the index, as a drain does, while they leave fewer values behind.
type retirement struct {
	next    index.ID // None once the pass has listed the values
	startAt sys.Time // of the pass
	movers  movers
	// The last fruitless passes have left no fewer values than least.
	least, fruitless uint64
	// In this pass, each other disk may be given so many bytes for its free space, and so much may go into memory.
	free   map[wire.SegmentID]uint64
	memory uint64
	// A full disk makes way for its share by dropping its oldest values. This is what remains of those shares.
	shares map[wire.SegmentID]uint64
}

// RetireDisks starts to empty the disks of the holders with that name, unless that is under way.
func (l *Leader) RetireDisks(name string) {
	for _, c := range l.SessionsNamed(name) {
		if d := c.Disk(); d != nil && l.retiring[d.Id] == nil {
			l.retiring[d.Id], l.tallies[d.Id] = &retirement{next: 1, least: math.MaxUint64, shares: l.sharesOf(d)}, &tally{}
		}
	}
}

func (l *Leader) sharesOf(retiring *disk) map[wire.SegmentID]uint64 {
	shares, total := map[wire.SegmentID]uint64{}, uint64(0)
	for _, d := range l.DisksInOrder(attached) {
		total += d.Size
	}
	for _, d := range l.DisksInOrder(attached) {
		shares[d.Id] = uint64(float64(d.Size) * float64(l.BytesOnDisk(retiring.Id)) / float64(total))
	}
	return shares
}

// measureFree counts only the memory below the watermark, since what is above would be evicted to the same disk again.
func (l *Leader) measureFree(r *retirement) {
	r.free = map[wire.SegmentID]uint64{}
	for d := range l.Disks() {
		r.free[d.Id] = d.Size - min(d.Size, l.BytesOnDisk(d.Id))
	}
	_, size, free := l.openSpace(nil)
	r.memory = free - min(free, uint64(float64(size)*(1-cmp.Or(l.config.EvictionHighWatermark, 1))))
}

// stepRetirements does one bounded step of each, and reports whether the next is due at once.
func (l *Leader) stepRetirements(now sys.Time) (more bool) {
	for id, r := range l.retiring {
		switch d, t := l.Disk(id), l.tallies[id]; {
		case d == nil || d.Holder() == nil:
			delete(l.retiring, id)
		case now < r.startAt || l.silent(d.Holder()):
		case r.next != index.None:
			if r.next == 1 {
				t.left = Amount{}
				l.measureFree(r)
			}
			l.listOnDisk(id, r, now)
			more = true
		case len(r.movers) > 0:
			more = l.assignFromDisk(r, now) || more
		case l.movingFromDisks(now):
		case t.left.Values == 0 || t.left.Values >= r.least && r.fruitless+1 == maxFruitless:
			delete(l.retiring, id)
		default:
			// The pause lets holders come back that are silent, or have yet to poll a new leader.
			r.fruitless = (r.fruitless + 1) * wire.Flag(t.left.Values >= r.least)
			r.next, r.least, r.startAt = 1, min(r.least, t.left.Values), now.Add(minPassPause)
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
		m, budgets := r.movers[0], r.free
		to := diskWithin(budgets, disks, m, l.band(m))
		if to == nil {
			budgets, to = r.shares, diskWithin(r.shares, disks, m, l.band(m))
			effort -= len(disks) / 16
		}
		if to != nil {
			work := l.disks[to.Id]
			if len(work.moves) == maxJobs {
				return false
			}
			work.moves, budgets[to.Id] = append(work.moves, m.job), budgets[to.Id]-m.size
		} else if m.size <= r.memory && l.objects.InUse(m.id) && len(l.object(m.id).Replicas) == 0 {
			effort -= len(l.Segments()) / 16
			if m.freeOnly = true; !l.enqueuePromotion(l.targetFor(m.size, nil, false), m.job) {
				return false
			}
			r.memory -= m.size
		}
		r.movers.dropFirst()
	}
	return true
}

func diskWithin(budgets map[wire.SegmentID]uint64, disks []*disk, m mover, band uint64) *disk {
	for i := range uint64(len(disks)) {
		if d := disks[(band+i)%uint64(len(disks))]; m.size <= min(budgets[d.Id], d.Size/2) {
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
		if seg := l.Segment(id); seg != nil && l.reachable(seg, nil) &&
			(l.notesOn(seg.Holder()).promoting || slices.ContainsFunc(work.promotions, func(j job) bool { return j.freeOnly })) {
			return true
		}
	}
	return false
}

// noteMovedFromDisk is told of a value, as it was, that has just got a copy on another disk or in memory.
func (p *Plan) noteMovedFromDisk(o *wire.Object) {
	if t := p.tallies[o.OnDisk.Disk]; p.retiring[o.OnDisk.Disk] != nil {
		if p.retiredAt = p.now.Time; len(o.Replicas) == 0 {
			t.settle(&t.moved, o.Size())
		}
	}
}

// meansThatDisk reports whether a reader's complaint is about the disk that has a value now. A client of release
// 0.1.0 does not say, so it is not heeded while values move between disks.
func (p *Plan) meansThatDisk(complaint *wire.Discard, o *wire.Object) bool {
	if complaint.Disk == 0 {
		return p.retiredAt == 0 || p.now.Sub(p.retiredAt) > staleReads
	}
	return complaint.Disk == o.OnDisk.Disk
}
