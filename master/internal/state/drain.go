// This file has the part of a repair pass that empties draining segments, and keeps count of what becomes of their values.
//
// The pass first lists those values, and then hands them out, the hottest first. A copy evicts as a put would. Meanwhile
// the policy's line still has the values that wait, and any that comes up in it is dropped, since it is worth less than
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

// talliesLast is how long the leader remembers a drain that has ended.
const talliesLast = time.Hour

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

// assignMovers hands out a bounded number of the listed values, and reports whether it could go on at once.
func (l *Leader) assignMovers() (more bool) {
	r := &l.repair
	_, size, free := l.openSpace(nil)
	for _, work := range l.copies {
		free -= min(free, work.jobBytes)
	}
	for effort := planEffort; len(r.movers) > 0 && effort > 0; effort-- {
		m := r.movers[0]
		if l.objects.InUse(m.id) {
			if o, _ := l.standing(m.id); o.Version == m.version && len(o.Replicas) > 0 {
				full := free < max(m.size, size/holeShare) && !l.ranking.disabled
				if target := l.targetOfMover(m, &o, full); target != nil && !l.enqueue(target, m.job) {
					return false
				}
				free -= min(free, m.size)
			}
		}
		r.movers.dropFirst()
	}
	return true
}

// targetOfMover keeps the values of a band on one host, so that chains stay together. While the pool has free
// space, it goes on with the last host that had some.
func (l *Leader) targetOfMover(m mover, o *wire.Object, full bool) *segment {
	r := &l.repair
	taken, staying := l.staying(o)
	if staying > 0 {
		return l.targetFor(m.size, taken, true)
	}
	source := l.Segment(o.Replicas[0].Extents[0].Segment).AtHost()
	if band := l.band(m); r.bandHost == nil || band != r.band || source != r.bandSource {
		r.band, r.bandSource, r.bandHost = band, source, l.hostOfBand(band+r.retries, source)
	}
	if seg := l.segmentOn(r.bandHost, m.size, full); seg != nil {
		return seg
	}
	if seg := l.segmentOn(r.spareHost, m.size, false); seg != nil {
		return seg
	}
	seg := l.targetFor(m.size, nil, true)
	if seg != nil {
		r.spareHost = seg.AtHost()
	}
	return seg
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

// drop evicts a value that waits for a drain.
func (pl *placer) drop(id index.ID, o *wire.Object) {
	if t := pl.tallyOf(o); t != nil {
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
