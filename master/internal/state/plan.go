package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/master/internal/index"
)

// Lookups wait while a plan is made and while it is applied, so both are bounded.
const (
	// fullEntry is the size at which a plan takes no further request.
	fullEntry = 1 << 20
	// planEffort is how many objects or extents a plan examines of its own accord.
	planEffort = 16384
)

// Plan collects the outcomes of requests into one log entry.
//
// Between NewPlan and Entry the caller must do nothing else with the state, since
// the allocators then show the plan's choices. The answers that a plan gives hold
// only if its entry applies. Finish ends it either way.
type Plan struct {
	*State
	term       uint64
	now        Now
	entry      []byte
	headerSize int
	closed     bool // takes no further request
	effort     int

	// What the entry will change, for its later requests to see.
	nextID     uint64
	stashed    uint64
	thawed     int
	changing   []index.ID
	newKeys    hashSet
	busyLanes  map[*lane]struct{}
	anyReserve bool
}

// NewPlan starts the next entry of the given term.
func (s *State) NewPlan(term uint64, now Now) *Plan {
	entry := codec.AppendUints(s.draft[:0], Format, term, s.entries)
	return &Plan{State: s, term: term, now: now, entry: entry, headerSize: len(entry),
		effort: planEffort, nextID: s.nextID, stashed: s.stashed, changing: s.marked[:0]}
}

// Entry ends the planning and returns the entry to log. Without operations it
// still proves, once applied, that its proposer was the leader.
func (p *Plan) Entry() []byte {
	p.journal.Rewind(0)
	p.draft = p.entry
	return slices.Clone(p.entry)
}

// Finish is called once the entry has applied or failed. Lookups that the plan
// held can then go on.
func (p *Plan) Finish() {
	p.spare(0)
	p.marked = p.changing
}

// spare takes back the marks on p.changing[from:].
func (p *Plan) spare(from int) {
	for i := len(p.changing) - 1; i >= from; i-- {
		id := p.changing[i]
		if slot := p.objects.Extra(id); slot.changing {
			slot.changing = false
			if slot.ranked {
				p.ranked().Return(id)
			}
		}
	}
	p.changing = p.changing[:from]
}

// join admits a request that can share the entry.
func (p *Plan) join() error {
	if p.closed || len(p.entry) >= fullEntry {
		return ErrNextPlan
	}
	return nil
}

// alone admits a request that changes sessions or segments. It gets an entry to
// itself, so that no other request has to foresee its effect.
func (p *Plan) alone() error {
	if p.closed || len(p.entry) > p.headerSize {
		return ErrNextPlan
	}
	p.closed = true
	return nil
}

func (p *Plan) log(fields ...uint64) { p.entry = codec.AppendUints(p.entry, fields...) }

// mark holds lookups of an object until the plan is finished.
//
// Invariant: no lookup hands out extents that an entry in flight may free. The
// plan has already decided whether they need to cool.
func (p *Plan) mark(id index.ID) {
	p.objects.Extra(id).changing = true
	p.changing = append(p.changing, id)
}

// free makes extents available to the rest of the plan, as the entry will.
func (p *Plan) free(extents ...object.Extent) {
	for _, e := range extents {
		if seg := p.segments[e.Segment]; seg != nil {
			p.journal.Free(seg.space, rangeOf(e))
		}
	}
}

func (p *Plan) release(c *session, res *reservation) {
	p.useUp(res)
	p.log(opRelease, c.id, res.ID)
	p.free(res.Extents...)
	p.retryStep(res.ID)
}

func (p *Plan) useUp(res *reservation) {
	res.usedIn = p
	if res.stash {
		p.stashed -= min(p.stashed, res.Size())
	}
}

// store logs o as the value of a scoped key. The session is 0 if o has no new replica.
func (p *Plan) store(session uint64, key []byte, o *object.Object) {
	p.log(opStore, session)
	p.value = o.Append(p.value[:0])
	p.entry = codec.AppendBytes(codec.AppendBytes(p.entry, key), p.value)
}

// rewrite logs a change of an object that takes no reservation. With its last copy the key goes.
func (p *Plan) rewrite(id index.ID, o *object.Object) {
	if len(o.Replicas) == 0 && !o.Spilled() {
		p.delete(id)
		return
	}
	p.mark(id)
	p.store(0, p.objects.Key(id), o)
}

// delete logs the removal of an object. It invalidates decoded objects.
func (p *Plan) delete(id index.ID) { p.takeMemory(id, opDelete) }

// takeMemory logs an operation that takes all of an object's replicas.
func (p *Plan) takeMemory(id index.ID, op uint64) {
	p.mark(id)
	cool := p.inWindow(id, p.now.Time)
	if p.logTaking(op, id, cool); !cool {
		for _, replica := range p.object(id).Replicas {
			p.free(replica.Extents...)
		}
	}
}

func (p *Plan) logTaking(op uint64, id index.ID, cool bool) {
	p.entry = codec.AppendUints(codec.AppendBytes(codec.AppendUints(p.entry, op), p.objects.Key(id)), codec.Flag(cool))
}

// thaw frees the extents that have cooled.
func (p *Plan) thaw() {
	first := p.thawed
	for ; p.thawed < min(len(p.cooling), planEffort) && p.now.Time >= p.cooledAt(p.cooling[p.thawed]); p.thawed++ {
		p.free(p.cooling[p.thawed].Extent)
	}
	if p.thawed > first {
		p.log(opThaw, uint64(p.thawed-first))
	}
}
