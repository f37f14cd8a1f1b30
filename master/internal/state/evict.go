package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

const (
	// soon is how near a value lease's end must be for a put to wait for it. It is also
	// how long an object on a holder that is silent or draining is passed over.
	soon = time.Second
	// maxPassedOver bounds the search for room for a further replica.
	maxPassedOver = 1024
	// coolingShare is the part of the pool (5%) that may be cooling before puts wait for it; see awaitsCooling.
	coolingShare = 20
	// turningOver is how long after an eviction a pool still counts as full.
	turningOver = 10 * time.Second
)

// awaitsCooling reports whether a put should wait for the space of removed and replaced
// values, which is free within one read window, instead of evicting. Evicting in its place
// would lose values from a pool that has room for them. See testdata/evict_or_cool.txt.
//
// Waiting holds up an inference engine, so a put does not wait if only a little space is cooling, or if the
// pool has had to evict of late anyway. Nor do copies and a put's further replicas wait, since nobody would
// ask for their space again soon.
func (pl *placer) awaitsCooling() bool {
	firstOfPut := pl.session != nil && pl.only == nil && len(pl.taken) == 0 && pl.shedding == nil
	return pl.coolingBytes > pl.capacity/coolingShare && pl.now.Sub(pl.evictedAt) > turningOver && firstOfPut && !pl.request.LastTry
}

// nextOfGiver returns an object whose eviction would at once free space that the replica being placed may use.
// The object comes without its lost copies. If there is none, the status says whether to ask again, to wait or
// to give up. Under quotas the object is one of the giver's; see shares.go.
func (pl *placer) nextOfGiver() (index.ID, *wire.Object, wire.Status) {
	if pl.awaitsCooling() {
		return index.None, nil, wire.Status_STATUS_WAIT
	}
	pl.returnParked(&pl.siding.leased)
	pl.returnParked(&pl.siding.pinned)
	for pl.mayEvict && len(pl.passedOver) < maxPassedOver {
		pl.effort--
		if pl.effort < 0 {
			return index.None, nil, wire.Status_STATUS_AGAIN
		}
		if len(pl.unspilled) == maxUnspilled {
			return index.None, nil, wire.Status_STATUS_SPILLING
		}
		id, inLine := pl.nextCandidate()
		switch {
		case inLine && id == index.None:
			continue
		case inLine:
		case len(pl.unspilled) > 0:
			return index.None, nil, wire.Status_STATUS_SPILLING
		case pl.confined():
			return index.None, nil, wire.Status_STATUS_NO_SPACE // Other hosts come before soft pins and waiting.
		default:
			// Soft-pinned objects go last, and never for a stash.
			id = pl.siding.pinned.first().id
			if id == index.None || !pl.config.EvictSoftPinned || pl.stash {
				return index.None, nil, pl.outlook()
			}
		}
		pl.ranking.unpark(id)
		if pl.objects.Extra(id).Changing {
			continue // Finish returns it to the policy's queue.
		}
		if pl.catchUp(id) {
			pl.ranking.policy().Use([]eviction.Key{pl.ranking.keyOf(id)}, eviction.Read)
			continue
		}
		if end := pl.valueLeaseEnd(id); pl.now.Time < end {
			pl.ranking.sidingFor(id).leased.park(id, end)
			continue
		}
		if pl.inWindow(id, pl.now.Time) {
			// The object has no value lease but may still be being read, so this leader has only just taken
			// over. The same is then true of nearly every object, and searching on is of no use.
			pl.ranking.policy().Return(id)
			return index.None, nil, wire.Status_STATUS_WAIT
		}
		o := &pl.victim
		*o, _ = pl.standing(id)
		switch {
		case len(o.Replicas) == 0 && pl.waitingOn(id) != nil:
			pl.ranking.holdBack(pl.waitingOn(id), coldItem{id: id, since: pl.now.Time})
		case len(o.Replicas) == 0:
			return id, o, wire.Status_STATUS_OK
		case inLine && o.SoftPinEnd > pl.now.UnixMilli:
			pl.ranking.sidingFor(id).pinned.park(id, pl.now.Add(time.Duration(o.SoftPinEnd-pl.now.UnixMilli)*time.Millisecond))
		case !pl.gives(id):
			pl.passOver(id, o, inLine)
		case pl.shedding != nil || pl.uses(o, pl.eligible):
			if !pl.awaitsDisk(id, o) {
				return id, o, wire.Status_STATUS_OK
			}
			pl.unspilled = append(pl.unspilled, id)
		case inLine && pl.mayDrop(o):
			pl.drop(id, o)
		default:
			pl.passOver(id, o, inLine)
		}
	}
	return index.None, nil, wire.Status_STATUS_NO_SPACE
}

// nextCandidate takes an object from a cold list, or else from the policy. It reports false if there is none to be
// had. An id of None is to be skipped.
func (pl *placer) nextCandidate() (_ index.ID, ok bool) {
	if h := pl.coldHost(); h != nil {
		return pl.ranking.takeCold(&pl.siding.cold, h), true
	}
	if pl.confined() && pl.poolRoomShare() >= pl.depth.finish {
		return index.None, false
	}
	return pl.ranking.policy().Take()
}

// passOver keeps a candidate whose space is of no use to the replica being placed.
func (pl *placer) passOver(id index.ID, o *wire.Object, inLine bool) {
	var on *segment
	switch open := pl.uses(o, func(seg *segment) bool { on = seg; return pl.open(seg, pl.request.Avoid) }); {
	case !open:
		pl.ranking.sidingFor(id).leased.park(id, pl.now.Add(soon))
	case inLine && pl.confined() && on.AtHost() != pl.host || !pl.gives(id):
		pl.ranking.addCold(on.AtHost(), coldItem{id, o.Size() * uint64(len(o.Replicas)), pl.now.Time})
	default:
		pl.passedOver = append(pl.passedOver, id)
	}
}

// outlook is the status for a put that has run out of victims. It is WAIT if space may soon come free by
// itself, because some is cooling or reserved, its objects are changing, or a value lease is about to end.
func (pl *placer) outlook() wire.Status {
	next := pl.siding.leased.first()
	if pl.thawed < len(pl.Cooling()) || pl.Totals().Reserved > 0 || pl.anyReserve || pl.afterChanges && pl.only == nil ||
		next.id != index.None && next.until.Sub(pl.now.Time) <= soon {
		return wire.Status_STATUS_WAIT
	}
	return wire.Status_STATUS_NO_SPACE
}

// uses reports whether an object, which has no lost replicas, has bytes on a segment that matches.
func (pl *placer) uses(o *wire.Object, match func(*segment) bool) bool {
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			if match(pl.Segment(e.Segment)) {
				return true
			}
		}
	}
	return false
}

// takePlaceOf evicts a victim and gives its extent straight to the replica being placed, if the two have the
// same size. That is the usual case, and the plan then needs no trial allocation.
func (pl *placer) takePlaceOf(id index.ID, victim *wire.Object, size uint64) bool {
	slot := pl.objects.Extra(id)
	sole := pl.Segment(slot.SoleSegment())
	if sole == nil || slot.Grouped() || victim.Replicas[0].Extents[0].Length != size || victim.Size() != size || !pl.eligible(sole) {
		return false
	}
	pl.noteEvicted(id, victim)
	pl.free += size
	pl.extents = append(pl.extents, victim.Replicas[0].Extents[0])
	pl.mark(id)
	pl.entry.Delete(pl.objects.Key(id), false) // A victim's read window has closed, so it need not cool.
	return true
}

// evict evicts a victim and the rest of its value group, except members that are pinned or may still be being
// read. If the plan runs out of effort, the rest of a very large value group goes later.
func (pl *placer) evict(id index.ID, victim *wire.Object) {
	pl.evictOne(id, victim)
	for other := range pl.RestOfValueGroup(id) {
		pl.effort--
		if pl.effort < 0 {
			return
		}
		if slot := pl.objects.Extra(other); !slot.Ranked || slot.Changing || pl.inWindow(other, pl.now.Time) {
			continue
		}
		if o, _ := pl.standing(other); o.SoftPinEnd <= pl.now.UnixMilli && !pl.awaitsDisk(other, &o) {
			pl.evictOne(other, &o)
		}
	}
}

func (pl *placer) evictOne(id index.ID, o *wire.Object) {
	pl.noteEvicted(id, o)
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			if seg := pl.Segment(e.Segment); seg != nil && pl.open(seg, pl.request.Avoid) {
				pl.free += e.Length
				pl.loosened = append(pl.loosened, seg)
			}
		}
	}
	if o.Spilled() {
		pl.entry.Demote(pl.objects.Key(id), pl.vacate(id))
	} else {
		pl.delete(id)
	}
}

func (pl *placer) noteEvicted(id index.ID, o *wire.Object) {
	if len(o.Replicas) == 0 { // Its memory was lost with its holder, so nothing is evicted.
		pl.noteGone(id, sizing.Lost)
		return
	}
	pl.counts.Evicted.note(o)
	pl.countForTenant(id, o, 1)
}

// countForTenant counts an eviction, or with a sign of -1 takes it back.
func (pl *placer) countForTenant(id index.ID, o *wire.Object, sign int) {
	notes, size := &pl.TenantOf(pl.objects.Key(id)).Notes, uint64(sign)*o.Size()
	notes.Evictions, notes.EvictedBytes = notes.Evictions+uint64(sign), notes.EvictedBytes+size
	notes.PlannedHeld -= size * uint64(len(o.Replicas))
}

// checkpoint is a point in a plan, after which it may evict and then think better of it.
type checkpoint struct {
	entry, trial, changing int
	free                   uint64
	evicted                Evicted
}

func (pl *placer) checkpoint() checkpoint {
	return checkpoint{len(pl.entry), pl.Trial().Mark(), len(pl.changing), pl.free, pl.counts.Evicted}
}

// takeBack undoes the evictions and allocations since a checkpoint.
func (pl *placer) takeBack(to checkpoint) {
	for _, id := range pl.changing[to.changing:] {
		if o, _ := pl.standing(id); len(o.Replicas) > 0 {
			pl.countForTenant(id, &o, -1)
		}
	}
	pl.entry, pl.free, pl.counts.Evicted, pl.dropped = pl.entry[:to.entry], to.free, to.evicted, pl.dropped[:0]
	pl.Trial().Rewind(to.trial)
	pl.unmark(to.changing)
}

// returnParked gives the objects whose wait has ended back to the policy's queue.
func (pl *placer) returnParked(from *parking) {
	for next := from.first(); next.id != index.None && next.until <= pl.now.Time && pl.effort > 0; next = from.first() {
		pl.effort--
		pl.ranking.unpark(next.id)
		pl.ranking.policy().Return(next.id)
	}
}

// putBack returns candidates that were passed over to their places in the policy's queue.
func (pl *placer) putBack(taken *[]index.ID) {
	for _, id := range slices.Backward(*taken) {
		pl.ranking.policy().Return(id)
	}
	*taken = (*taken)[:0]
}

// catchUp copies the time of the last lookup in an object's value group to the object, and reports whether
// that was later than its own. It is done only when the object is about to be evicted, so that a lookup need
// not visit every member.
func (pl *placer) catchUp(id index.ID) bool {
	groupReadAt, slot := pl.ValueGroupReadAt(id), pl.objects.Extra(id)
	if groupReadAt == nil || *groupReadAt <= slot.ReadAt {
		return false
	}
	slot.ReadAt = *groupReadAt
	return true
}
