//go:build simulation

package simulation

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
)

// Each member's state is audited, and compared with the others', after every so many entries.
const auditEvery = 32

var poison = slices.Repeat([]byte{0xdb}, 64<<10)

// state is what a master shows after each entry.
type state interface {
	Position() (cluster, applied uint64)
	Outline(use func(e wire.Extent, reservation uint64, inObject bool)) (mounted []*wire.Segment)
	Audit() error
	Dump() string
}

// position names an entry. A lone master starts a new cluster after a power loss.
type position struct{ cluster, applied uint64 }

// loss is a time in which a holder's values may go.
type loss struct {
	holder   string
	from, to sys.Time
	cause    cause
}

type cause int

const (
	// leaving is the end of the holder's process, or a drain.
	leaving cause = iota
	// expired is the drop of a segment whose process did not mean to give it up.
	expired
	// lingering is no loss of its own, but the time for which the masters still list a dead process's segment.
	lingering
)

// use says what an extent is used for.
type use struct {
	// granted is set if the last entry reserved it.
	inObject, granted bool
	// left is when it left its object, or 0.
	left sys.Time
}

// reuse says when a replica of a value left its object, and when its space became free.
type reuse struct{ left, freed sys.Time }

// memory is a segment, in the process that made it.
type memory struct {
	*segment.Segment
	owner *process
}

// observer sees what no part of the cluster can: every master's state, and every holder's memory.
type observer struct {
	cluster *cluster
	seed    maphash.Seed

	mu       sync.Mutex
	memories map[uint64]memory // by region
	digests  map[position]uint64
	// members has the last entry that each master has applied.
	members map[*node]position
	deaths  map[*process]sys.Time
	reused  map[uint64]reuse // by value
	losses  []*loss
	// These describe the state after the newest entry that any master has applied.
	newest          position
	mounted         map[wire.SegmentID]*wire.Segment
	used            map[wire.Extent]use
	reserved        int // how many of those are reservations
	lastReservation uint64
	// These count how much has been checked.
	compared, poisoned int
}

func newObserver(c *cluster) *observer {
	return &observer{cluster: c, seed: maphash.MakeSeed(), memories: map[uint64]memory{}, digests: map[position]uint64{},
		members: map[*node]position{}, reused: map[uint64]reuse{}, deaths: map[*process]sys.Time{}}
}

func (o *observer) locked(step func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	step()
}

func (o *observer) inspect(p *process, part any) {
	var retained []*segment.Segment
	o.locked(func() {
		if made, ok := part.(*segment.Segment); ok {
			o.memories[uint64(made.ID())] = memory{made, p}
			return
		}
		s := part.(state)
		cluster, applied := s.Position()
		at := position{cluster, applied}
		o.members[p.node] = at
		if applied%auditEvery == 0 {
			o.audit(p, s, at)
		}
		if cluster != 0 && (cluster != o.newest.cluster || applied > o.newest.applied) {
			retained = o.advance(s, at)
		}
	})
	for _, s := range retained {
		o.cluster.check(s.Release()) // The last release waits for the segment's goroutines.
	}
}

func (o *observer) audit(p *process, s state, at position) {
	if err := s.Audit(); err != nil {
		o.cluster.problem("the state of %s is unsound after entry %d: %v", p.name, at.applied, err)
	}
	digest := maphash.String(o.seed, s.Dump())
	switch first, known := o.digests[at]; {
	case !known:
		o.digests[at] = digest
	case digest != first:
		o.cluster.problem("after entry %d, the state of %s differs from another master's", at.applied, p.name)
	default:
		o.compared++
	}
}

// advance takes an entry that has applied for the first time, so that no client has heard of it yet.
// It poisons the space that the entry frees, also where the same entry reserves that again: from now
// on a writer may be told to write there. It returns the segments that it has retained for that.
func (o *observer) advance(s state, at position) (retained []*segment.Segment) {
	if at.cluster != o.newest.cluster {
		o.noteDropped(nil)
		o.used, o.lastReservation = nil, 0
	}
	known, now, used := o.lastReservation, o.cluster.now(), make(map[wire.Extent]use, len(o.used))
	mounted := map[wire.SegmentID]*wire.Segment{}
	o.reserved = 0
	for _, seg := range s.Outline(func(e wire.Extent, reservation uint64, inObject bool) {
		used[e] = use{inObject: inObject, granted: reservation > known}
		o.lastReservation, o.reserved = max(o.lastReservation, reservation), o.reserved+int(min(reservation, 1))
	}) {
		mounted[seg.Id] = seg
	}
	o.noteDropped(mounted)
	for e, was := range o.used {
		is, stays := used[e]
		if was.inObject && !is.inObject {
			was.left = now
		}
		if stays && !is.granted {
			if was.left != 0 {
				used[e] = use{left: was.left}
			}
		} else if m := o.memories[mounted[e.Segment].GetRegion()]; m.Segment != nil && m.Retain() {
			retained, o.poisoned = append(retained, m.Segment), o.poisoned+1
			space := m.Bytes()[e.Offset:][:e.Length]
			if was.left != 0 {
				o.reused[workload.IDOf(space)] = reuse{was.left, now}
			}
			for part := range slices.Chunk(space, len(poison)) {
				copy(part, poison)
			}
		}
	}
	o.newest, o.used = at, used
	return retained
}

// noteDropped notes the segments that are no longer among those mounted.
func (o *observer) noteDropped(mounted map[wire.SegmentID]*wire.Segment) {
	for _, id := range slices.Sorted(maps.Keys(o.mounted)) {
		seg := o.mounted[id]
		owner := o.memories[seg.Region].owner
		if mounted[id] != nil {
			continue
		}
		o.cluster.note("the masters drop a segment of %s", owner.name)
		l := &loss{seg.Address, o.cluster.now(), o.cluster.now(), leaving}
		if diedAt, dead := o.deaths[owner]; dead {
			l.from, l.cause = diedAt, lingering
		} else if mounted != nil && owner.life.Err() == nil {
			l.cause = expired
		}
		o.losses = append(o.losses, l)
	}
	o.mounted = mounted
}

func (o *observer) died(p *process) {
	o.locked(func() { o.deaths[p] = o.cluster.now() })
	if slices.Contains(o.cluster.holders, p.node) {
		o.drains(p)()
	}
}

// drains notes that a holder's values are on the move, until done is called.
func (o *observer) drains(p *process) (done func()) {
	l := &loss{holder: p.address(), from: o.cluster.now(), to: o.cluster.now().Add(patience)}
	o.locked(func() { o.losses = append(o.losses, l) })
	return func() { o.locked(func() { l.to = o.cluster.now() }) }
}
