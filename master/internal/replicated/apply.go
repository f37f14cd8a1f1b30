package replicated

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// ErrVoid reports an entry that was planned in another term, or against another state than the one it now
// meets. That happens around a change of leader. Every member skips such an entry.
var ErrVoid = errors.New("the entry was planned by an earlier leader")

// State is a View with the means to change it.
type State struct {
	View
	newestFormat  uint64
	snapshot      *Snapshot // the one being written, if any
	snapshotEpoch uint32
	applier       applier // kept for its buffers
}

// Observer is told of changes as they apply, so that a member can keep state of its own
// about the same things. Objects are valid for the call only.
type Observer interface {
	// Stored reports a new object or, if isNew is false, one whose copies have changed.
	Stored(id index.ID, hash uint64, o *wire.Object, isNew bool)
	// Freeing reports that an object's memory is about to be freed at once, as an eviction does.
	Freeing(id index.ID)
	// Forgetting reports that an object is about to leave the index.
	Forgetting(id index.ID)
	// LeftDisk reports that an object's copy on disk no longer counts.
	LeftDisk(o *wire.Object)
	// UsedUp reports that a reservation has been committed or released.
	UsedUp(reservation uint64)
	// ChangeEnded reports the end of a client's change, or of an entry.
	ChangeEnded()
	// Opened reports a new session.
	Opened(c *Session)
	// Ending reports that a session is about to end, before the version of the roster changes.
	Ending(c *Session)
	// Mounted reports a new segment, or one that has been taken up.
	Mounted(seg *Segment)
	// Left reports that a kept segment has lost its holder.
	Left(id wire.SegmentID)
	// Drained reports that a segment which was being drained is about to be unmounted.
	Drained(seg *Segment)
	// Dropped reports that a segment or a disk has gone, with all copies on it.
	Dropped(id wire.SegmentID)
	// HolderChanged reports that a disk has lost its holder, or has a new one.
	HolderChanged(d *Disk)
}

// New returns the state before the first entry, for a build that can apply formats up to newestFormat.
func New(newestFormat uint64) *State {
	s := &State{newestFormat: newestFormat, View: View{
		counters:     Counters{Format: 1, NextID: 1, NextSegment: 1, Topology: 1},
		sessions:     map[uint64]*Session{},
		segments:     map[wire.SegmentID]*Segment{},
		disks:        map[wire.SegmentID]*Disk{},
		objects:      index.New[Slot](),
		valueGroups:  valueGroups{byName: index.New[valueGroup]()},
		census:       newCensus(),
		tenants:      tenants{byName: map[string]*Tenant{}},
		pool:         newPool(),
		liveNamed:    byName[*Session]{},
		away:         map[wire.SegmentID]*Segment{},
		keptByRegion: map[uint64]*Segment{},
		diskByRegion: map[uint64]*Disk{},
	}}
	s.trial.pool = &s.pool
	return s
}

// Apply carries out an entry that was logged in the given term. After any error
// but ErrVoid the state is unusable, and the member must stop.
func (s *State) Apply(entry []byte, term uint64, now sys.Time, observer Observer) error {
	s.trial.Rewind(0)
	a := &s.applier
	a.State, a.observer, a.r, a.now = s, observer, wire.NewReader(entry), now
	a.upcoming, a.keysDone = a.upcoming[:0], 0
	format := a.r.Uint()
	if err := checkFormat("a log entry", format, s.newestFormat); err != nil {
		return err
	}
	if plannedIn, after := a.r.Uint(), a.r.Uint(); a.r.Err() == nil && (plannedIn != term || after != s.counters.Applied) {
		return ErrVoid
	}
	s.counters.Applied++
	s.counters.Format = max(s.counters.Format, format)
	for a.r.More() {
		tag := a.r.Uint()
		if err := a.apply(tag); err != nil {
			return fmt.Errorf("operation %d of log entry %d: %w", tag, s.counters.Applied, err)
		}
	}
	s.pool.closeGaps()
	observer.ChangeEnded()
	return a.r.Err()
}

// applier carries out the operations of one entry. One that fails may have changed
// the state in part, so that is unusable afterwards. Those on objects are in apply_objects.go.
type applier struct {
	*State
	observer Observer
	r        wire.Reader
	now      sys.Time

	// The rest is scratch space, to spare allocations.
	indexed, incoming wire.ObjectDecoder
	before, after     wire.Object
	encoded           []byte
	upcoming          []uint64 // the hashes of the entry's next keys; see findNext
	keysDone          int      // how many of those have been found
	ahead             index.Lookahead
}

func (a *applier) apply(tag uint64) error {
	switch tag {
	case opFound:
		a.counters.Cluster = a.r.Uint()
		return nil
	case opOpen:
		return a.open()
	case opEnd:
		return a.end()
	case opMount:
		_, err := a.mount()
		return err
	case opReserve:
		return a.reserve()
	case opRelease:
		return a.release()
	case opStore:
		return a.store()
	case opDelete:
		return a.delete()
	case opThaw:
		return a.thaw()
	case opAnswer:
		return a.answer()
	case opDrain:
		return a.drain()
	case opUnmount:
		return a.unmount()
	case opAttach:
		return a.attach()
	case opExpire:
		return a.expire()
	case opDemote:
		return a.demote()
	case opKeep:
		return a.keep()
	case opResume:
		return a.resume()
	case opForget:
		return a.forgetAway()
	case opQuota:
		a.readQuota(&a.r)
		return a.r.Err()
	case opLesson:
		a.lesson = slices.Clone(a.r.Bytes())
		return a.check(a.counters.Format >= LessonFormat)
	}
	return errors.New("this build does not know the operation; run the release that wrote it, or a later one")
}

var errMismatch = errors.New("it does not match the state")

// check fails if a read failed, or if the operation makes no sense in this state.
func (a *applier) check(sensible bool) error {
	if err := a.r.Err(); err != nil || sensible {
		return err
	}
	return errMismatch
}

func (c *Session) live() bool { return c != nil && c.endedIn == 0 }

func (a *applier) open() error {
	c := readSession(&a.r)
	if err := a.check(c.ID() >= a.counters.NextID); err != nil {
		return err
	}
	a.addSession(c)
	a.counters.NextID = c.ID() + 1
	a.liveNamed.add(c.identity.Name, c)
	a.observer.Opened(c)
	return nil
}

func (a *applier) end() error {
	c := a.sessions[a.r.Uint()]
	if err := a.check(c.live()); err != nil {
		return err
	}
	for _, seg := range c.segments {
		if seg.kept && len(a.away) < wire.MaxSegments {
			a.leave(seg)
		} else {
			a.drop(seg)
		}
	}
	c.segments = nil
	a.detach(c.disk)
	a.liveNamed.remove(c.identity.Name, c)
	a.observer.Ending(c)
	if c.reservations.len() == 0 {
		a.deleteSession(c)
		return nil
	}
	for res := range c.reservations.all() {
		a.totals.count(c, res, -res.Size())
	}
	a.counters.Roster++
	c.endedIn, c.lanes = a.counters.Roster, [wire.MaxLanes]lane{}
	for res := range c.reservations.all() {
		a.totals.count(c, res, res.Size())
	}
	return nil
}

func (a *applier) answer() error {
	c, number, sequence, outcome := a.sessions[a.r.Uint()], a.r.Uint(), a.r.Uint(), a.r.Bytes()
	if err := a.check(c != nil && number < wire.MaxLanes); err != nil {
		return err
	}
	c.lanes[number] = lane{sequence, slices.Clone(outcome)}
	a.observer.ChangeEnded()
	return nil
}

func (a *applier) mount() (*Segment, error) {
	c, described := a.sessions[a.r.Uint()], readSegment(&a.r)
	if err := a.check(c.live() && described.Id >= a.counters.NextSegment); err != nil {
		return nil, err
	}
	seg := a.addSegment(described, c)
	seg.space = allocator.New(seg.Size)
	a.pool.add(seg)
	a.counters.NextSegment = seg.Id + 1
	a.counters.Topology++
	a.observer.Mounted(seg)
	return seg, nil
}

func (s *State) addSegment(described *wire.Segment, holder *Session) *Segment {
	seg := &Segment{Segment: described, holder: holder}
	s.segments[seg.Id], holder.segments = seg, withSegment(holder.segments, seg)
	return seg
}

func (a *applier) drain() error {
	seg := a.segments[a.r.Uint32()]
	if err := a.check(seg != nil); err != nil {
		return err
	}
	a.counters.Topology++
	a.pool.count(seg, -1)
	seg.drainingSince = a.counters.Topology
	a.pool.count(seg, 1)
	return nil
}

func (a *applier) unmount() error {
	gone := a.segments[a.r.Uint32()]
	if err := a.check(gone != nil); err != nil {
		return err
	}
	if gone.Draining() {
		a.observer.Drained(gone)
	}
	gone.holder.segments = without(gone.holder.segments, gone)
	a.drop(gone)
	return nil
}

func (a *applier) drop(seg *Segment) {
	delete(a.segments, seg.Id)
	if seg.kept {
		delete(a.keptByRegion, seg.Region)
	}
	a.pool.remove(seg)
	seg.countCharges(-1)
	a.counters.Topology++
	a.observer.Dropped(seg.Id)
}

func (a *applier) attach() error {
	c, described := a.sessions[a.r.Uint()], readSegment(&a.r)
	known := a.disks[described.Id]
	if err := a.check(c.live() && c.disk == nil && (known != nil || described.Id >= a.counters.NextSegment)); err != nil {
		return err
	}
	a.detach(known) // The session of a holder that was killed may not have expired yet.
	described.Session = c.ID()
	c.disk = &Disk{Segment: described, holder: c}
	a.disks[described.Id], a.diskByRegion[described.Region] = c.disk, c.disk
	a.counters.NextSegment = max(a.counters.NextSegment, described.Id+1)
	a.counters.Topology++
	a.observer.HolderChanged(c.disk)
	return nil
}

func (a *applier) detach(d *Disk) {
	if d == nil || d.holder == nil {
		return
	}
	d.holder.disk = nil
	*d = Disk{Segment: proto.CloneOf(d.Segment)}
	d.Session = 0
	a.counters.Topology++
	a.observer.HolderChanged(d)
}

func (a *applier) expire() error {
	d := a.disks[a.r.Uint32()]
	if err := a.check(d != nil && d.holder == nil); err != nil {
		return err
	}
	delete(a.disks, d.Id)
	delete(a.diskByRegion, d.Region)
	a.observer.Dropped(d.Id)
	return nil
}
