package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// ErrVoid reports an entry that was planned against other state than it met,
// which happens around a change of leader. It changed nothing, on every member.
var ErrVoid = errors.New("the entry was planned by an earlier leader")

// Apply carries out an entry that was logged in the given term. After any error
// but ErrVoid the state is unusable, and the member must stop.
func (s *State) Apply(entry []byte, term uint64, now clock.Time) error {
	r := codec.NewReader(entry)
	if err := checkFormat("a log entry", r.Uint()); err != nil {
		return err
	}
	if plannedIn, after := r.Uint(), r.Uint(); r.Err() == nil && (plannedIn != term || after != s.entries) {
		return ErrVoid
	}
	s.entries++
	s.upcoming = s.upcoming[:0]
	a := applier{State: s, r: &r, now: now}
	for r.More() {
		tag := r.Uint()
		if err := a.apply(tag); err != nil {
			return fmt.Errorf("operation %d of log entry %d: %w", tag, s.entries, err)
		}
	}
	s.ranking.open = false
	return r.Err()
}

// applier carries out the operations of one entry. Each reads all of its fields
// and checks them before it changes anything.
type applier struct {
	*State
	r        *codec.Reader
	now      clock.Time
	incoming object.Decoder
	keysDone int // of State.upcoming
}

func (a *applier) apply(tag uint64) error {
	switch tag {
	case opFound:
		a.cluster = a.r.Uint()
		return nil
	case opOpen:
		return a.open()
	case opEnd:
		return a.end()
	case opMount:
		return a.mount()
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
	}
	return errors.New("this build does not know the operation; run the release that wrote it, or a later one")
}

// findNext is find for the key of a store, a delete or a demote, once all of that
// operation has been read. It looks ahead in the entry, to anticipate the next keys.
func (a *applier) findNext(key []byte) (id index.ID, hash uint64) {
	if hash = a.objects.Hash(key); a.keysDone == len(a.upcoming) {
		a.upcoming, a.keysDone = a.hashesAhead(append(a.upcoming[:0], hash)), 0
	}
	a.objects.Anticipate(a.upcoming, a.keysDone)
	a.keysDone++
	return a.objects.Find(key, hash), hash
}

// hashesAhead appends the hashes of the keys that follow, up to an operation that puts do not make for each key.
func (a *applier) hashesAhead(hashes []uint64) []uint64 {
	for r := *a.r; ; {
		switch r.Uint() {
		case opStore:
			r.Skip(1)
			hashes = append(hashes, a.objects.Hash(r.Bytes()))
			r.Bytes()
		case opDelete, opDemote:
			hashes = append(hashes, a.objects.Hash(r.Bytes()))
			r.Skip(1)
		case opReserve:
			r.Skip(2)
			object.SkipReplica(&r)
		default:
			return hashes
		}
	}
}

var errMismatch = errors.New("it does not match the state")

// check fails if a read failed, or if the operation makes no sense in this state.
func (a *applier) check(sensible bool) error {
	if err := a.r.Err(); err != nil || sensible {
		return err
	}
	return errMismatch
}

func (a *applier) open() error {
	c := readSession(a.r)
	if err := a.check(c.id >= a.nextID); err != nil {
		return err
	}
	a.sessions[c.id], a.nextID = c, c.id+1
	return nil
}

func (a *applier) end() error {
	c := a.sessions[a.r.Uint()]
	if err := a.check(c != nil && c.endedIn == 0); err != nil {
		return err
	}
	a.dropSegments(func(seg *segment) bool { return seg.holder == c })
	a.detach(c.disk)
	if c.reservations.len() == 0 {
		delete(a.sessions, c.id)
		return nil
	}
	for res := range c.reservations.all() {
		a.count(c, res, -res.Size())
	}
	a.roster++
	c.endedIn, c.lanes = a.roster, [pb.MaxLanes]lane{}
	for res := range c.reservations.all() {
		a.count(c, res, res.Size())
	}
	return nil
}

func (a *applier) mount() error {
	c, seg := a.sessions[a.r.Uint()], readSegment(a.r)
	if err := a.check(c != nil && c.endedIn == 0 && seg.Id >= a.nextSegment); err != nil {
		return err
	}
	full, added := a.full(), a.addSegment(seg, c)
	if added.space = allocator.New(seg.Size); full {
		added.newcomer = &newcomer{}
	}
	a.nextSegment = seg.Id + 1
	a.topology++
	return nil
}

func (a *applier) drain() error {
	seg := a.segments[a.r.Uint32()]
	if err := a.check(seg != nil); err != nil {
		return err
	}
	a.topology++
	seg.draining, seg.drainingSince = true, a.topology
	return nil
}

func (a *applier) unmount() error {
	gone := a.segments[a.r.Uint32()]
	if err := a.check(gone != nil); err != nil {
		return err
	}
	a.dropSegments(func(seg *segment) bool { return seg == gone })
	return nil
}

func (a *applier) dropSegments(match func(*segment) bool) {
	for _, seg := range a.ring {
		if match(seg) {
			delete(a.segments, seg.Id)
			a.topology++
			a.sweepAgain = true
		}
	}
	a.ring = slices.DeleteFunc(a.ring, match)
}

func (s *State) addSegment(described *pb.Segment, holder *session) *segment {
	seg := &segment{Segment: described, holder: holder}
	s.segments[seg.Id], s.ring = seg, append(s.ring, seg)
	return seg
}

func (a *applier) reserve() error {
	a.incoming.Reset()
	c, stash, replica := a.sessions[a.r.Uint()], a.r.Bool(), a.incoming.Replica(a.r)
	if err := a.check(c != nil && c.endedIn == 0 && replica.ID >= a.nextID && !a.lost(replica)); err != nil {
		return err
	}
	for _, e := range replica.Extents {
		if err := a.segments[e.Segment].space.Claim(rangeOf(e)); err != nil {
			return err
		}
	}
	a.addReservation(c, replica, stash)
	a.nextID = replica.ID + 1
	return nil
}

func (s *State) addReservation(c *session, replica object.Replica, stash bool) {
	s.count(c, c.reservations.add(replica, stash), replica.Size())
}

// count adds bytes, which may have wrapped to subtract, to the totals that res belongs in.
func (s *State) count(c *session, res *reservation, bytes uint64) {
	if c.endedIn != 0 {
		s.setAside += bytes
		return
	}
	s.reserved += bytes
	if res.stash {
		s.stashed += bytes
	}
}

func (a *applier) dropReservation(c *session, res *reservation) {
	a.count(c, res, -res.Size())
	a.claims.drop(res.ID)
	c.reservations.remove(res)
	if c.endedIn != 0 && c.reservations.len() == 0 {
		delete(a.sessions, c.id)
	}
}

func (a *applier) release() error {
	c, id := a.sessions[a.r.Uint()], a.r.Uint()
	if err := a.check(c != nil && c.reservations.find(id) != nil); err != nil {
		return err
	}
	a.discard(c.reservations.find(id).Extents, false)
	a.dropReservation(c, c.reservations.find(id))
	return nil
}

// store sets a key to an object. Replicas that are new to the key come from the
// session's reservations, and those that it no longer lists start to cool.
func (a *applier) store() error {
	c, key, value := a.sessions[a.r.Uint()], a.r.Bytes(), a.r.Bytes()
	a.incoming.Reset()
	encoded := codec.NewReader(value)
	next := a.incoming.Object(&encoded)
	if err := a.check(len(key) > 0 && encoded.Err() == nil && !encoded.More()); err != nil {
		return err
	}
	id, hash := a.findNext(key)
	var before object.Object
	if id != index.None {
		before = a.object(id)
	}
	if err := a.transfer(c, before.Replicas, next.Replicas); err != nil {
		return err
	}
	a.census.count(&before, -1)
	a.census.count(&next, 1)
	if before.OnDisk != next.OnDisk || before.Version != next.Version {
		a.dropFromDisk(&before)
	}
	if id != index.None && before.Version == next.Version {
		a.preserve(id)
		a.objects.SetValue(id, value)
		a.objects.Extra(id).home = homeOf(&next)
		a.setRanked(id, hash, rankable(&next))
		return nil
	}
	var readAt clock.Time // A lease is the key's, and outlasts a replacement.
	if id != index.None {
		readAt = a.objects.Extra(id).readAt
		a.forget(id)
	}
	id = a.objects.Insert(key, hash, value)
	*a.objects.Extra(id) = slot{readAt: readAt, snapshotEpoch: a.snapshotEpoch, home: homeOf(&next)}
	a.setRanked(id, hash, rankable(&next))
	a.spillAhead(id, &next)
	a.joinGroup(id, next.Group)
	return nil
}

// transfer accounts for a key's replicas changing from before, which it overwrites, to after.
func (a *applier) transfer(c *session, before, after []object.Replica) error {
	for _, replica := range after {
		same := func(other object.Replica) bool {
			return other.ID == replica.ID && slices.Equal(other.Extents, replica.Extents)
		}
		var res *reservation
		if c != nil {
			res = c.reservations.find(replica.ID)
		}
		switch kept := slices.IndexFunc(before, same); {
		case kept >= 0:
			before = slices.Delete(before, kept, kept+1)
		case res != nil && same(res.Replica):
			a.dropReservation(c, res)
		default:
			return errMismatch
		}
	}
	for _, replica := range before {
		a.discard(replica.Extents, true)
	}
	return nil
}

func (a *applier) delete() error {
	key, cool := a.r.Bytes(), a.r.Bool()
	id, _ := a.findNext(key)
	if err := a.check(id != index.None); err != nil {
		return err
	}
	o := a.vacate(id, cool)
	a.census.count(&o, -1)
	a.dropFromDisk(&o)
	a.forget(id)
	return nil
}

// vacate discards the memory of an object, and returns the object.
func (a *applier) vacate(id index.ID, cool bool) object.Object {
	o := a.object(id)
	for _, replica := range o.Replicas {
		a.discard(replica.Extents, cool)
	}
	if !cool {
		a.follow(id)
	}
	return o
}

func (a *applier) forget(id index.ID) {
	a.preserve(id)
	a.unpark(id)
	a.leaveGroup(id)
	a.unrank(id)
	a.objects.Delete(id)
}

// discard frees extents, or starts to cool them.
func (a *applier) discard(extents []object.Extent, cool bool) {
	for _, e := range extents {
		switch seg := a.segments[e.Segment]; {
		case seg == nil:
		case cool:
			a.cooling = append(a.cooling, cooling{e, a.now})
		default:
			seg.space.Free(rangeOf(e))
		}
	}
}

func (a *applier) thaw() error {
	n := a.r.Uint()
	if err := a.check(n <= uint64(len(a.cooling))); err != nil {
		return err
	}
	for _, c := range a.cooling[:n] {
		a.discard([]object.Extent{c.Extent}, false)
	}
	a.cooling = a.cooling[n:]
	return nil
}

func (a *applier) answer() error {
	c, number, sequence, outcome := a.sessions[a.r.Uint()], a.r.Uint(), a.r.Uint(), a.r.Bytes()
	if err := a.check(c != nil && number < pb.MaxLanes); err != nil {
		return err
	}
	c.lanes[number] = lane{sequence, slices.Clone(outcome)}
	a.ranking.open = false // An answer ends each change.
	return nil
}
