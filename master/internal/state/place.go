package state

import (
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// fewExtents is how many pieces a replica may have as a rule.
	fewExtents = 16
	// A replica that crosses segments is lost with any of them, and one in many pieces is slower to move. So
	// such a replica is placed only once 1/slackShare of the pool (0.5%) is free but too scattered to use
	// otherwise, or when nothing more can be evicted.
	slackShare = 200
	// manyExtents is how many pieces the replicas of such a value may have together, plus one for each segment
	// crossed. It keeps the answer to the largest lookup within one frame.
	manyExtents = 512
	// noSize is larger than any value.
	noSize = math.MaxUint64
)

// placer finds the extents for one request's values.
type placer struct {
	*Plan
	session  *session
	request  *wire.Reserve
	wanted   int
	stash    bool
	mayEvict bool
	only     *segment // if set, no other is eligible
	// afterChanges is set if the plan had already changed objects. Their space can be had only in the next plan.
	// A copy to one segment does not wait for that, since nothing bounds its tries.
	afterChanges bool

	confinement
	share
	// A replica that is not confined takes cold values from lastCold. noCold is set once no host has any for it.
	lastCold *host
	noCold   bool

	preferred                      []*segment
	openNewcomers, closedNewcomers []*newcomer
	newcomerSize                   uint64 // of the open ones
	mounted                        uint64 // the size of the segments that are open or may be again
	capacity, free                 uint64 // of the open ones
	// noRoomFor is a size that no segment had room for when all were last tried. Only evictions have made room
	// since, and they add their segments to loosened, so only those need to be tried again.
	noRoomFor uint64
	loosened  []*segment
	// unspilled has the victims that must be written to disk first, and urged the disks that were asked to
	// write them.
	unspilled []index.ID
	urged     []*diskWork

	// waiting is Leader.waitingBytes, once knowsWaiting is set.
	waiting      uint64
	knowsWaiting bool

	// For the value being placed.
	replicas   []wire.Replica
	extents    []wire.Extent
	taken      []*segment // the segments that its replicas so far are on
	distance   int        // how far apart from those the next replica must be
	sharing    bool       // whether newcomers are held to their share
	passedOver []index.ID
	dropped    []droppedValue
	victim     wire.Object
}

func (p *Plan) newPlacer(c *session, request *wire.Reserve) *placer {
	pl := &placer{Plan: p, session: c, request: request, wanted: max(1, int(request.Replicas)),
		stash: request.Keys == nil, mayEvict: true, afterChanges: len(p.changing) > 0, noRoomFor: noSize}
	pl.mounted, pl.capacity, pl.free = p.openSpace(request.Avoid)
	pl.siding = &p.ranking.siding
	pl.sortNewcomers()
	p.effort -= p.returnHeldBack(p.effort / 2)
	for _, name := range request.Preferred {
		pl.preferred = append(pl.preferred, p.SegmentsNamed(name)...)
	}
	return pl
}

// eligible reports whether the replica being placed may use seg.
func (pl *placer) eligible(seg *segment) bool {
	if !pl.open(seg, pl.request.Avoid) || pl.only != nil && seg != pl.only || pl.sharing && pl.overShare(seg) ||
		pl.confined() && seg.AtHost() != pl.host && !slices.Contains(pl.preferred, seg) {
		return false
	}
	return !slices.ContainsFunc(pl.taken, func(other *segment) bool { return other == seg || apart(other, seg) < pl.distance })
}

func (pl *placer) anyEligible(h *host) bool { return slices.ContainsFunc(h.Segments(), pl.eligible) }

// scope returns the segments that the replica being placed is confined to, or all.
func (pl *placer) scope() []*segment {
	if pl.confined() {
		return pl.host.Segments()
	}
	return pl.Segments()
}

func (pl *placer) freeInScope() uint64 {
	if pl.confined() {
		return pl.host.Free()
	}
	return pl.free
}

// chooseEligible decides how far the next replica must be from the value's others: as far as leaves segments that
// are large enough. It reports whether the eligible segments could hold the replica at all, even if they were empty.
func (pl *placer) chooseEligible(size uint64) bool {
	if len(pl.taken) == 0 {
		return size <= pl.capacity && (pl.host == nil || size <= pl.host.Size())
	}
	for pl.distance = farApart; pl.distance >= 0; pl.distance-- {
		var total uint64
		for _, seg := range pl.Segments() {
			if pl.eligible(seg) {
				total += seg.Size
				if total >= size {
					return true
				}
			}
		}
	}
	return false
}

// fitFree places a replica within one segment without evicting. It goes round
// the segments in scope, so that a batch is spread over their holders.
func (pl *placer) fitFree(size uint64) bool {
	for _, seg := range pl.preferred {
		if pl.fit(seg, size) {
			return true
		}
	}
	if size >= pl.noRoomFor {
		return pl.fitLoosened(size)
	}
	if pl.confined() {
		return pl.fitOnHost(size)
	}
	start := min(pl.nextInRing+1, len(pl.Segments()))
	if pl.fitAmong(start, len(pl.Segments()), size) || pl.fitAmong(0, start, size) {
		return true
	}
	if len(pl.taken) == 0 && !pl.sharing {
		pl.noRoomFor = size
	}
	return false
}

func (pl *placer) fitOnHost(size uint64) bool {
	segments := pl.host.Segments()
	for i := 0; i < len(segments) && pl.host.Free() >= size; i++ {
		if pl.nextOnHost++; pl.fit(segments[pl.nextOnHost%len(segments)], size) {
			return true
		}
	}
	return false
}

// fitAmong tries the segments from one place in the ring up to another.
func (pl *placer) fitAmong(from, to int, size uint64) bool {
	room := pl.Room()[:to]
	for i := from; i < len(room); i++ {
		if room[i] < size {
			continue
		}
		seg := pl.Segments()[i]
		if pl.fit(seg, size) {
			pl.nextInRing = i
			return true
		}
		room[i] = roomIn(seg)
	}
	return false
}

// roomIn is at least the size of any replica that fit would place in seg.
func roomIn(seg *segment) uint64 { return min(seg.Available(), seg.Largest()*fewExtents) }

func (pl *placer) fitLoosened(size uint64) bool {
	for n := len(pl.loosened); n > 0; n-- {
		if pl.fit(pl.loosened[n-1], size) {
			return true
		}
		pl.loosened = pl.loosened[:n-1]
	}
	return false
}

// fit places a replica within seg, in one extent if it can.
func (pl *placer) fit(seg *segment, size uint64) bool {
	if roomIn(seg) < size || !pl.eligible(seg) {
		return false
	}
	return pl.gather(size, fewExtents, []*segment{seg})
}

func (pl *placer) shouldSpan(size uint64) bool {
	free, capacity := pl.free-pl.newcomerSpace(), pl.capacity
	if pl.confined() {
		free, capacity = pl.host.Free(), pl.host.Size()
	}
	return free >= size+capacity/slackShare ||
		!slices.ContainsFunc(pl.scope(), func(seg *segment) bool { return seg.Size >= size && pl.open(seg, pl.request.Avoid) })
}

// span places a replica in many pieces, across segments if need be.
func (pl *placer) span(size uint64) bool {
	if pl.freeInScope() < size {
		return false
	}
	from := slices.DeleteFunc(slices.Clone(pl.scope()), func(seg *segment) bool { return !pl.eligible(seg) })
	return pl.gather(size, manyExtents/pl.wanted, from)
}

// gather allocates the largest free extents of the segments until they add up to size. If that would take more
// than the allowed number of pieces, it allocates nothing.
func (pl *placer) gather(size uint64, allowed int, from []*segment) bool {
	first, mark := len(pl.extents), pl.Trial().Mark()
	for size > 0 && len(from) > 0 && len(pl.extents)-first < allowed {
		seg := from[0]
		for _, other := range from[1:] {
			if other.Largest() > seg.Largest() {
				seg = other
			}
		}
		length := min(size, seg.Largest())
		if length == 0 {
			break
		}
		if earlier := pl.extents[first:]; len(earlier) > 0 &&
			!slices.ContainsFunc(earlier, func(e wire.Extent) bool { return e.Segment == seg.Id }) {
			allowed++
		}
		pl.extents = append(pl.extents, pl.Trial().Allocate(seg, length))
		size -= length
	}
	if size > 0 {
		pl.effort -= (len(pl.extents) - first) / fewExtents
		pl.extents = pl.extents[:first]
		pl.Trial().Rewind(mark)
	}
	return size == 0
}
