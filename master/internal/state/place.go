package state

import (
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// fewExtents is how many pieces a replica may have as a rule.
	fewExtents = 16
	// A replica that crosses segments is lost with any of them, and one in many
	// pieces is slower to move. So those are placed only once this share of the
	// pool (0.5%) lies free and unusable otherwise, or nothing more can be evicted.
	slackShare = 200
	// manyExtents is how many pieces a value's replicas may then have together, plus
	// one per segment crossed. It keeps the answer to a full lookup within a frame.
	manyExtents = 512
)

// placer finds the extents for one request's values.
type placer struct {
	*Plan
	session  *session
	request  *pb.Reserve
	wanted   int
	stash    bool
	mayEvict bool
	only     *segment // if set, no other is eligible

	preferred      []*segment
	newcomers      []*segment
	mounted        uint64 // the size of the segments that are open or may be again
	capacity, free uint64 // of the open ones
	widest         uint64 // the size of the largest open one
	// No segment had room for this size when last all were tried. Only
	// evictions make room since, and those add their segments to loosened.
	noRoomFor uint64
	loosened  []*segment
	// Victims that must be written to disk first, and the disks that were asked to.
	unspilled []index.ID
	urged     []*disk

	// For the value being placed.
	replicas   []object.Replica
	extents    []object.Extent
	taken      []*segment // by its replicas so far
	otherHost  bool       // whether the next replica must avoid their hosts too
	sharing    bool       // whether newcomers are held to their share
	passedOver []index.ID
	victim     object.Object
}

func (p *Plan) newPlacer(c *session, request *pb.Reserve) *placer {
	pl := &placer{Plan: p, session: c, request: request, wanted: max(1, int(request.Replicas)),
		stash: request.Keys == nil, mayEvict: true, noRoomFor: math.MaxUint64}
	for _, seg := range p.ring {
		if !seg.draining && !slices.Contains(request.Avoid, seg.Id) {
			pl.mounted += seg.Size
		}
		if !seg.open(request.Avoid) {
			continue
		}
		if seg.newcomer != nil {
			pl.newcomers = append(pl.newcomers, seg)
		}
		pl.capacity += seg.Size
		pl.free += seg.space.Available()
		pl.widest = max(pl.widest, seg.Size)
	}
	for _, name := range request.Preferred {
		for _, seg := range p.ring {
			if seg.Address == name {
				pl.preferred = append(pl.preferred, seg)
			}
		}
	}
	return pl
}

// eligible reports whether the replica being placed may use seg.
func (pl *placer) eligible(seg *segment) bool {
	if !seg.open(pl.request.Avoid) || pl.only != nil && seg != pl.only || pl.overShare(seg) {
		return false
	}
	return !slices.ContainsFunc(pl.taken, func(other *segment) bool {
		return other == seg || pl.otherHost && other.Host == seg.Host
	})
}

// chooseEligible keeps the next replica off the hosts of the others if it can,
// and reports whether the eligible segments could hold it at all.
func (pl *placer) chooseEligible(size uint64) bool {
	if len(pl.taken) == 0 {
		return size <= pl.capacity
	}
	for _, pl.otherHost = range []bool{true, false} {
		var total uint64
		for _, seg := range pl.ring {
			if pl.eligible(seg) {
				if total += seg.Size; total >= size {
					return true
				}
			}
		}
	}
	return false
}

// fitFree places a replica within one segment without evicting. It goes round
// the segments, so that a batch is spread over the holders.
func (pl *placer) fitFree(size uint64) bool {
	for _, seg := range pl.preferred {
		if pl.fit(seg, size) {
			return true
		}
	}
	if size >= pl.noRoomFor {
		return pl.fitLoosened(size)
	}
	for range pl.ring {
		pl.nextInRing = (pl.nextInRing + 1) % len(pl.ring)
		if pl.fit(pl.ring[pl.nextInRing], size) {
			return true
		}
	}
	if len(pl.taken) == 0 && !pl.sharing {
		pl.noRoomFor = size
	}
	return false
}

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
	if seg.space.Available() < size || seg.space.Largest()*fewExtents < size || !pl.eligible(seg) {
		return false
	}
	return pl.gather(size, fewExtents, []*segment{seg})
}

func (pl *placer) shouldSpan(size uint64) bool {
	_, heldBack := pl.heldBack()
	return pl.free-heldBack >= size+pl.capacity/slackShare || size > pl.widest
}

// span places a replica in many pieces, across segments if need be.
func (pl *placer) span(size uint64) bool {
	if pl.free < size {
		return false
	}
	from := slices.DeleteFunc(slices.Clone(pl.ring), func(seg *segment) bool { return !pl.eligible(seg) })
	return pl.gather(size, manyExtents/pl.wanted, from)
}

// gather takes the largest blocks of the segments until they add up to size, or
// takes nothing.
func (pl *placer) gather(size uint64, allowed int, from []*segment) bool {
	first, mark := len(pl.extents), pl.journal.Mark()
	for size > 0 && len(from) > 0 && len(pl.extents)-first < allowed {
		seg := from[0]
		for _, other := range from[1:] {
			if other.space.Largest() > seg.space.Largest() {
				seg = other
			}
		}
		length := min(size, seg.space.Largest())
		if length == 0 {
			break
		}
		if earlier := pl.extents[first:]; len(earlier) > 0 &&
			!slices.ContainsFunc(earlier, func(e object.Extent) bool { return e.Segment == seg.Id }) {
			allowed++
		}
		r, _ := pl.journal.Allocate(seg.space, length)
		pl.extents = append(pl.extents, object.Extent{Segment: seg.Id, Offset: r.Offset, Length: r.Length})
		size -= length
	}
	if size > 0 {
		pl.effort -= (len(pl.extents) - first) / fewExtents
		pl.extents = pl.extents[:first]
		pl.journal.Rewind(mark)
	}
	return size == 0
}
