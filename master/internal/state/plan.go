package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

// Lookups wait while a plan is made and while it is applied, so both are bounded.
const (
	// fullEntry is the size at which a plan takes no further request.
	fullEntry = 1 << 20
	// planEffort is how many objects or extents one plan may examine beyond those that its requests name.
	planEffort = 16384
)

// Plan collects the outcomes of requests into one log entry.
//
// Between NewPlan and Entry the caller must do nothing else with the state, since the
// segments' free space then shows the plan's trial allocations. The answers that a plan
// gives hold only if its entry applies. Finish ends it either way.
type Plan struct {
	*Leader
	now   Now
	entry replicated.Entry
	// tail has the operations that change segments or disks, or end sessions. They go last in the entry, so
	// that all other requests count as made before them, and need not foresee their effect.
	tail       replicated.Entry
	headerSize int
	closed     bool // takes no further request
	effort     int  // how many more objects it may examine

	// These track what the entry will change, so that each request sees the effect of those planned before it.
	nextID       uint64
	stashed      uint64
	thawed       int
	coolingBytes uint64
	changing     []index.ID
	newKeys      hashSet
	busy         map[subject]struct{}
	anyReserve   bool
	// needsRepair is passed on only in Finish, since a pass that runs before then would find nothing to do.
	needsRepair bool
	// These count new sessions, new segments, those taken up, and disks.
	opened, mounted, resumed, attached int
}

// subject is something that only one request in a plan may touch, because that is judged by applied state.
type subject struct {
	kind subjectKind
	lane uint32
	id   uint64
}

type subjectKind uint8

const (
	laneOfSession subjectKind = iota
	holdingsOfSession
	nonceOfSession
	region
)

// NewPlan starts the next entry.
func (l *Leader) NewPlan(now Now) *Plan {
	counters, totals := l.Counters(), l.Totals()
	l.timeline.note(moment{now.Time, counters.NextID})
	if l.config.Quotas.On() {
		for _, t := range l.Tenants() {
			t.Notes.PlannedHeld, t.Notes.PlannedPins = 0, 0
		}
	}
	entry := replicated.NewEntry(l.draft, counters.Format, l.term, counters.Applied)
	return &Plan{Leader: l, now: now, entry: entry, headerSize: len(entry), effort: planEffort,
		nextID: counters.NextID, stashed: totals.Stashed, coolingBytes: totals.Cooling, changing: l.marked[:0]}
}

// AdvanceFormat plans the cluster's step to a higher format of the log, which every
// member must have said that it applies. There is no step back.
func (p *Plan) AdvanceFormat(format uint64) error {
	err := p.alone()
	if now := p.Counters(); err == nil && format > now.Format {
		p.entry = replicated.NewEntry(p.entry, format, p.term, now.Applied)
	}
	return err
}

// Entry ends the planning and returns the entry to log. Without operations it
// still proves, once applied, that its proposer was the leader.
func (p *Plan) Entry() []byte {
	p.Trial().Rewind(0)
	p.draft = p.entry
	return slices.Concat(p.entry, p.tail)
}

// Finish is called once the entry has applied or failed. Lookups that the plan
// held can then go on.
func (p *Plan) Finish() {
	p.unmark(0)
	p.marked = p.changing
	clear(p.ranking.conversations)
	p.repair.again = p.repair.again || p.needsRepair
}

// unmark takes back the marks on p.changing[from:], and returns those objects to the order of eviction.
func (p *Plan) unmark(from int) {
	for i := len(p.changing) - 1; i >= from; i-- {
		id := p.changing[i]
		if slot := p.objects.Extra(id); slot.Changing {
			slot.Changing = false
			if slot.Ranked {
				p.ranking.policy().Return(id)
			}
		}
	}
	p.changing = p.changing[:from]
}

// join is called first for a request that can share an entry with others. It fails if this entry takes no
// more.
func (p *Plan) join() error {
	if p.closed || len(p.entry)+len(p.tail) >= fullEntry {
		return ErrNextPlan
	}
	return nil
}

// take gives the subjects to a request, or else puts it off to the next plan.
func (p *Plan) take(subjects ...subject) error {
	for _, s := range subjects {
		if _, busy := p.busy[s]; busy {
			return ErrNextPlan
		}
	}
	if p.busy == nil {
		p.busy = map[subject]struct{}{}
	}
	for _, s := range subjects {
		p.busy[s] = struct{}{}
	}
	return nil
}

// alone is called first for the leader's own work, which gets an entry to itself.
func (p *Plan) alone() error {
	if p.closed || len(p.entry)+len(p.tail) > p.headerSize {
		return ErrNextPlan
	}
	p.closed = true
	return nil
}

// mark makes lookups of an object wait until the plan is finished.
//
// Invariant: no lookup hands out extents that an entry in flight may free. The plan has already decided
// whether they need to cool, so it would not respect that lookup's read window. See
// TestALookupWaitsForTheEntryThatAltersItsKey and TestRandomHistoriesKeepTheInvariants.
func (p *Plan) mark(id index.ID) {
	p.objects.Extra(id).Changing = true
	p.changing = append(p.changing, id)
}

// free makes extents available to the rest of the plan, as the entry will.
func (p *Plan) free(extents ...wire.Extent) {
	for _, e := range extents {
		if seg := p.Segment(e.Segment); seg != nil {
			p.Trial().Free(seg, e)
		}
	}
}

func (p *Plan) release(c *session, res *replicated.Reservation) {
	p.useUp(res)
	p.entry.Release(c, res)
	p.free(res.Extents...)
	p.retryStep(res.ID)
}

func (p *Plan) useUp(res *replicated.Reservation) {
	res.UsedIn = p
	if res.Stash() {
		p.stashed -= min(p.stashed, res.Size())
	}
}

// store logs o as the value of a scoped key. The session is 0 if o has no new replica.
func (p *Plan) store(session uint64, key []byte, o *wire.Object) {
	p.encoded = o.Append(p.encoded[:0])
	p.entry.Store(session, key, p.encoded)
}

// rewrite logs a change of an object that adds no replica. If no copy is left, it deletes the key as lost.
func (p *Plan) rewrite(id index.ID, o *wire.Object) { p.rewriteAs(id, o, sizing.Lost) }

func (p *Plan) rewriteAs(id index.ID, o *wire.Object, cause sizing.Cause) {
	if len(o.Replicas) == 0 && !o.Spilled() {
		p.noteGone(id, cause)
		p.delete(id)
		return
	}
	p.mark(id)
	p.store(0, p.objects.Key(id), o)
}

// noteGone tells the sample of sizes why an object goes, if that is not eviction.
func (p *Plan) noteGone(id index.ID, cause sizing.Cause) {
	p.sample.Gone(p.objects.Hash(p.objects.Key(id)), cause)
}

// delete logs the removal of an object. It reuses the decoder, so what object or standing returned is no
// longer valid.
func (p *Plan) delete(id index.ID) { p.entry.Delete(p.objects.Key(id), p.vacate(id)) }

// vacate plans that an object loses all its replicas, and reports whether their space must cool first.
func (p *Plan) vacate(id index.ID) (cool bool) {
	p.mark(id)
	if p.inWindow(id, p.now.Time) {
		return true
	}
	for _, replica := range p.object(id).Replicas {
		p.free(replica.Extents...)
	}
	return false
}

// thaw frees the cooling extents whose read windows have closed.
func (p *Plan) thaw() {
	first, cooling := p.thawed, p.Cooling()
	for ; p.thawed < min(len(cooling), planEffort) && p.now.Time >= p.cooledAt(cooling[p.thawed]); p.thawed++ {
		p.free(cooling[p.thawed].Extent)
		p.coolingBytes -= cooling[p.thawed].Length
	}
	if p.thawed > first {
		p.entry.Thaw(p.thawed - first)
	}
}

// outOfKeys reports whether a new key would be one too many.
func (p *Plan) outOfKeys() bool {
	return p.config.MaxKeys > 0 && p.objects.Len()+p.newKeys.count >= p.config.MaxKeys
}
