package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// soon is how near a lease's end must be for a put to wait for it. It is also
	// how long an object on a holder that is silent or draining is passed over.
	soon = time.Second
	// maxPassedOver bounds the search for room for a further replica.
	maxPassedOver = 1024
)

// nextVictim returns an object whose eviction frees eligible space at once, as it
// stands. If there is none, the status says whether to ask again, to wait or to give up.
func (pl *placer) nextVictim() (index.ID, *object.Object, pb.Status) {
	pl.returnParked(&pl.leased)
	pl.returnParked(&pl.pinned)
	for pl.mayEvict && len(pl.passedOver) < maxPassedOver {
		if pl.effort--; pl.effort < 0 {
			return index.None, nil, pb.Status_STATUS_AGAIN
		}
		if len(pl.unspilled) == maxUnspilled {
			return index.None, nil, pb.Status_STATUS_SPILLING
		}
		id, inLine := pl.ranked().Take()
		if !inLine && len(pl.unspilled) > 0 {
			return index.None, nil, pb.Status_STATUS_SPILLING
		}
		if !inLine {
			// Soft-pinned objects go last, and never for a stash.
			if id = pl.pinned.first().id; id == index.None || !pl.config.EvictSoftPinned || pl.stash {
				return index.None, nil, pl.outlook()
			}
		}
		pl.unpark(id)
		if pl.objects.Extra(id).changing {
			continue // Finish puts it back in line
		}
		if pl.catchUp(id) {
			pl.ranked().Use([]eviction.Key{pl.rankedKey(id)}, eviction.Read)
			continue
		}
		if end := pl.leaseEnd(id); pl.now.Time < end {
			pl.leased.park(id, end)
			continue
		}
		if pl.inWindow(id, pl.now.Time) {
			// The reign has just begun, and this holds for nearly every object.
			pl.ranked().Return(id)
			return index.None, nil, pb.Status_STATUS_WAIT
		}
		o := &pl.victim
		*o, _ = pl.standing(id)
		switch {
		case len(o.Replicas) == 0:
			return id, o, pb.Status_STATUS_OK
		case inLine && o.SoftPinEnd > pl.now.UnixMilli:
			pl.pinned.park(id, pl.now.Add(time.Duration(o.SoftPinEnd-pl.now.UnixMilli)*time.Millisecond))
		case pl.uses(o, pl.eligible):
			if !pl.awaitsDisk(id, o) {
				return id, o, pb.Status_STATUS_OK
			}
			pl.unspilled = append(pl.unspilled, id)
		case pl.uses(o, func(seg *segment) bool { return seg.open(pl.request.Avoid) }):
			pl.passedOver = append(pl.passedOver, id)
		default:
			pl.leased.park(id, pl.now.Add(soon))
		}
	}
	return index.None, nil, pb.Status_STATUS_NO_SPACE
}

// outlook says whether space will come free without anything else happening.
func (pl *placer) outlook() pb.Status {
	next := pl.leased.first()
	if pl.thawed < len(pl.cooling) || pl.reserved > 0 || pl.anyReserve ||
		next.id != index.None && next.until.Sub(pl.now.Time) <= soon {
		return pb.Status_STATUS_WAIT
	}
	return pb.Status_STATUS_NO_SPACE
}

// uses reports whether a standing object has bytes on a segment that matches.
func (pl *placer) uses(o *object.Object, match func(*segment) bool) bool {
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			if match(pl.segments[e.Segment]) {
				return true
			}
		}
	}
	return false
}

// takePlaceOf gives the replica being placed the very extent of a victim of its size,
// which is the usual case, and then the allocator need not see the plan at all.
func (pl *placer) takePlaceOf(id index.ID, victim *object.Object, size uint64) bool {
	slot := pl.objects.Extra(id)
	home := pl.segments[slot.home]
	if home == nil || slot.grouped || victim.Replicas[0].Extents[0].Length != size || victim.Size() != size || !pl.eligible(home) {
		return false
	}
	pl.counts.Evicted.note(victim)
	pl.free += size
	pl.extents = append(pl.extents, victim.Replicas[0].Extents[0])
	pl.mark(id)
	pl.logTaking(opDelete, id, false) // A victim is out of its window.
	return true
}

// evict takes the victim's group with it, but for members that are pinned or may
// still be being read. A very large group goes in several parts.
func (pl *placer) evict(id index.ID, victim *object.Object) {
	pl.evictOne(id, victim)
	for other := range pl.fellows(id) {
		if pl.effort--; pl.effort < 0 {
			return
		}
		if slot := pl.objects.Extra(other); !slot.ranked || slot.changing || pl.inWindow(other, pl.now.Time) {
			continue
		}
		if o, _ := pl.standing(other); o.SoftPinEnd <= pl.now.UnixMilli && !pl.awaitsDisk(other, &o) {
			pl.evictOne(other, &o)
		}
	}
}

func (pl *placer) evictOne(id index.ID, o *object.Object) {
	pl.counts.Evicted.note(o)
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			if seg := pl.segments[e.Segment]; seg != nil && seg.open(pl.request.Avoid) {
				pl.free += e.Length
				pl.loosened = append(pl.loosened, seg)
			}
		}
	}
	if o.Spilled() {
		pl.takeMemory(id, opDemote)
	} else {
		pl.delete(id)
	}
}

// returnParked puts the objects whose time has come back in line.
func (pl *placer) returnParked(from *parking) {
	for next := from.first(); next.id != index.None && next.until <= pl.now.Time && pl.effort > 0; next = from.first() {
		pl.effort--
		pl.unpark(next.id)
		pl.ranked().Return(next.id)
	}
}

// putBack returns candidates that were passed over to where they were in line.
func (pl *placer) putBack(taken *[]index.ID) {
	for _, id := range slices.Backward(*taken) {
		pl.ranked().Return(id)
	}
	*taken = (*taken)[:0]
}
