// This file has the part of a repair pass that empties draining segments, and keeps count of what becomes of their values.
//
// The pass first lists those values, and then hands them out, the hottest first. A copy evicts as a put would. Meanwhile
// the policy's line still has the values that wait, and any other that comes up in it is dropped, since it is worth less than
// the next victim. So the two meet in the middle, and the pool keeps what a smaller one would have held.

package state

import (
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// talliesLast is how long the leader remembers a drain that has ended.
	talliesLast = time.Hour
	// maxDrainedNames is how many drained holders each member remembers, for scripts that wait for a drain.
	maxDrainedNames = 4096
	// maxFruitless is how many passes in a row may fail to move anything. Each tries other hosts.
	maxFruitless = 3
)

// tally is about the values whose only copy was on one segment or disk.
type tally struct {
	// left counts those that the last pass found, and that have been neither moved nor dropped since.
	moved, dropped, left Amount
	seenAt               sys.Time // when the segment or the disk was last there
}

// settle moves a value from left to another count.
func (t *tally) settle(into *Amount, size uint64) {
	into.add(size)
	t.left = Amount{t.left.Values - min(1, t.left.Values), t.left.Bytes - min(size, t.left.Bytes)}
}

// tallyOf returns the tally that a value counts in, or nil if it would outlast the drains.
func (l *Leader) tallyOf(o *wire.Object) *tally {
	if len(o.Replicas) == 0 || o.Spilled() || !l.allLeaving(o) {
		return nil
	}
	extents := o.Replicas[0].Extents
	i := slices.IndexFunc(extents, func(e wire.Extent) bool { return l.Segment(e.Segment).Draining() })
	return obtain(l.tallies, extents[i].Segment)
}

func (l *Leader) allLeaving(o *wire.Object) bool {
	return !slices.ContainsFunc(o.Replicas, func(r wire.Replica) bool { return !l.leaving(r) })
}

func (l *Leader) ageTallies(now sys.Time) {
	maps.DeleteFunc(l.tallies, func(id wire.SegmentID, t *tally) bool {
		if t.seenAt == 0 || l.Segment(id) != nil || l.retiring[id] != nil {
			t.seenAt = now
		}
		return now.Sub(t.seenAt) > talliesLast
	})
}

// DrainReport sums up the drains of some segments and disks, as far as this leader has made them. What is left counts as lost.
func (l *Leader) DrainReport(ids []wire.SegmentID) *wire.DrainReport {
	report := &wire.DrainReport{}
	for _, id := range ids {
		report.Retiring = report.Retiring || l.retiring[id] != nil
		if t := l.tallies[id]; t != nil {
			report.Moved, report.MovedBytes = report.Moved+t.moved.Values, report.MovedBytes+t.moved.Bytes
			report.Lost, report.LostBytes = report.Lost+t.dropped.Values+t.left.Values, report.LostBytes+t.dropped.Bytes+t.left.Bytes
			report.Known = append(report.Known, id)
		}
	}
	return report
}

// listMover adds a value to the pass if a drain would leave it with too few replicas.
func (l *Leader) listMover(id index.ID, now sys.Time) {
	if sole := l.Segment(l.objects.Extra(id).SoleSegment()); sole != nil && !sole.Draining() {
		return
	}
	o, _ := l.standing(id)
	if _, staying := l.staying(&o); staying >= int(o.Wanted) || staying == len(o.Replicas) {
		return
	}
	m := l.moverOf(id, &o, now)
	if o.HardPin || o.SoftPinEnd != 0 {
		m.heat += l.Counters().NextID
	}
	l.repair.movers.add(m)
	if t := l.tallyOf(&o); t != nil {
		t.left.add(m.size)
	}
}

// waitingBytes is the size of the values that the drains have yet to move, or else lose.
func (l *Leader) waitingBytes() (bytes uint64) {
	for id, t := range l.tallies {
		if l.Segment(id) != nil {
			bytes += t.left.Bytes
		}
	}
	return bytes
}

// dealer chooses the segments for the movers of one step of a pass.
type dealer struct {
	*Leader
	// anyHole lets a value go to any free space. Otherwise a host must have enough to be worth it, since
	// to fill the holes of a full pool would scatter the hottest chains.
	anyHole bool
	spare   *host // the last that had free space
	noSpare bool
	bands   map[*host]bandHost // the last of each source
}

type bandHost struct {
	band uint64
	host *host
}

// assignMovers hands out a bounded number of the listed values, and reports whether it could go on at once.
func (l *Leader) assignMovers() (more bool) {
	r := &l.repair
	_, _, free := l.openSpace(nil)
	d := dealer{Leader: l, anyHole: r.retries > 0 || l.ranking.disabled || free >= l.waitingBytes(), bands: map[*host]bandHost{}}
	for effort := planEffort; len(r.movers) > 0 && effort > 0; effort-- {
		m := r.movers[0]
		if l.objects.InUse(m.id) {
			if o, _ := l.standing(m.id); o.Version == m.version && len(o.Replicas) > 0 {
				// If puts take the free space first, the next pass looks for other.
				target, hasRoom := d.targetOf(m, &o)
				if m.freeOnly = hasRoom && r.fruitless == 0; target != nil && !l.enqueue(target, m.job) {
					return false
				}
			}
		}
		r.movers.dropFirst()
	}
	return true
}

// targetOf keeps the values of a band on one host, so that chains stay together. Free space elsewhere comes before an eviction there.
func (d *dealer) targetOf(m mover, o *wire.Object) (_ *segment, hasRoom bool) {
	if taken, staying := d.staying(o); staying > 0 {
		return d.targetFor(m.size, taken, true), false
	}
	source := d.Segment(o.Replicas[0].Extents[0].Segment).AtHost()
	if band, last := d.band(m), d.bands[source]; last.host == nil || last.band != band {
		d.bands[source] = bandHost{band, d.hostOfBand(band+d.repair.retries, source)}
	}
	for _, h := range [...]*host{d.bands[source].host, d.spare} {
		if seg := d.segmentOn(h, m.size, false); seg != nil {
			return seg, true
		}
	}
	if seg := d.findSpare(m.size); seg != nil {
		return seg, true
	}
	if seg := d.segmentOn(d.bands[source].host, m.size, true); seg != nil {
		return seg, false
	}
	return d.targetFor(m.size, nil, true), false
}

// findSpare gives up for the rest of the step once it has failed, since it goes through the whole pool.
func (d *dealer) findSpare(size uint64) *segment {
	for i := 0; i < len(d.Hosts()) && !d.noSpare; i++ {
		d.nextHost++
		h := d.Hosts()[d.nextHost%len(d.Hosts())]
		if !d.anyHole && h.Free() < h.Size()/holeShare {
			continue
		}
		if seg := d.segmentOn(h, size, false); seg != nil {
			d.spare = h
			return seg
		}
	}
	d.noSpare = true
	return nil
}

// hostOfBand spreads the bands over the open hosts by their sizes. It leaves the source out, whose other ranks
// may be about to go too, unless there is no other.
func (l *Leader) hostOfBand(band uint64, source *host) *host {
	hosts := slices.DeleteFunc(slices.Clone(l.Hosts()), func(h *host) bool { return h == source || !l.openHost(h, nil) })
	if len(hosts) == 0 {
		return source
	}
	var total uint64
	for _, h := range hosts {
		total += h.Size()
	}
	// Multiples of the golden ratio fall evenly, however few they are.
	at, _ := bits.Mul64(band*0x9e3779b97f4a7c15, total)
	for ; at >= hosts[0].Size(); hosts = hosts[1:] {
		at -= hosts[0].Size()
	}
	return hosts[0]
}

// segmentOn returns the next segment of a host that has free space for a copy. If none has and mayEvict is set, any will do.
func (l *Leader) segmentOn(h *host, size uint64, mayEvict bool) (found *segment) {
	if h == nil {
		return nil
	}
	l.repair.nextInRing++
	for i := range h.Segments() {
		switch seg := h.Segments()[(l.repair.nextInRing+i)%len(h.Segments())]; {
		case !l.open(seg, nil) || seg.Size < size:
		case seg.Available() >= l.copiesTo(seg).jobBytes+size:
			return seg
		case mayEvict && found == nil:
			found = seg
		}
	}
	return found
}

// droppedValue is counted once its eviction can no longer be taken back.
type droppedValue struct {
	tally *tally
	size  uint64
}

// mayDrop reports whether a candidate waits for a drain that must lose values anyway, for want of free space.
func (pl *placer) mayDrop(o *wire.Object) bool {
	if !pl.AnyDraining() || !pl.allLeaving(o) {
		return false
	}
	if !pl.knowsWaiting {
		pl.waiting, pl.knowsWaiting = pl.waitingBytes(), true
	}
	return pl.waiting > pl.free
}

// drop evicts such a value.
func (pl *placer) drop(id index.ID, o *wire.Object) {
	if t := pl.tallyOf(o); t != nil {
		pl.waiting -= min(pl.waiting, o.Size())
		pl.dropped = append(pl.dropped, droppedValue{t, o.Size()})
	}
	pl.evictOne(id, o)
}

func (pl *placer) countDropped() {
	for _, d := range pl.dropped {
		d.tally.settle(&d.tally.dropped, d.size)
	}
	pl.dropped = pl.dropped[:0]
}

// drained reports whether all that can be moved off a draining segment has been.
func (l *Leader) drained(seg *segment) bool {
	return seg.Draining() && l.repair.settled >= seg.DrainingSince()
}
