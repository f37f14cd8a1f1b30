package replicated

import (
	"slices"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// This file has the operations that move space between being free, reserved, in an object and cooling.

func (a *applier) reserve() error {
	a.incoming.Reset()
	c, stash, replica := a.sessions[a.r.Uint()], a.r.Bool(), a.incoming.Replica(&a.r)
	if err := a.check(c.live() && replica.ID >= a.counters.NextID && !a.Lost(replica)); err != nil {
		return err
	}
	for _, e := range replica.Extents {
		seg := a.segments[e.Segment]
		if err := seg.space.Claim(rangeOf(e)); err != nil {
			return err
		}
		a.pool.took(seg, e.Length)
		seg.charge(c.tenant, e.Length)
	}
	c.tenant.stashed += wire.Flag(stash) * replica.Size()
	a.totals.count(c, c.reservations.add(replica, stash), replica.Size())
	a.counters.NextID = replica.ID + 1
	return nil
}

// count adds bytes to the totals that res belongs in. To subtract, pass the negated size, which wraps around.
func (t *Totals) count(c *Session, res *Reservation, bytes uint64) {
	if c.endedIn != 0 {
		t.SetAside += bytes
		return
	}
	t.Reserved += bytes
	if res.stash {
		t.Stashed += bytes
	}
}

func (a *applier) dropReservation(c *Session, res *Reservation) {
	a.totals.count(c, res, -res.Size())
	c.tenant.stashed -= wire.Flag(res.stash) * res.Size()
	a.observer.UsedUp(res.ID)
	c.reservations.remove(res)
	if c.endedIn != 0 && c.reservations.len() == 0 {
		a.deleteSession(c)
	}
}

func (a *applier) release() error {
	c, id := a.sessions[a.r.Uint()], a.r.Uint()
	if err := a.check(c != nil && c.reservations.find(id) != nil); err != nil {
		return err
	}
	a.discard(c.tenant, c.reservations.find(id).Extents, false)
	a.dropReservation(c, c.reservations.find(id))
	return nil
}

// store sets a key to an object. Replicas that are new to the key come from the
// session's reservations, and those that it no longer lists start to cool.
func (a *applier) store() error {
	c, key, value := a.sessions[a.r.Uint()], a.r.Bytes(), a.r.Bytes()
	a.incoming.Reset()
	encoded, before, after := wire.NewReader(value), &a.before, &a.after
	*after = a.incoming.Object(&encoded)
	if err := a.check(len(key) > 0 && encoded.Err() == nil && !encoded.More()); err != nil {
		return err
	}
	id, hash := a.findNext(key)
	*before = wire.Object{}
	if id != index.None {
		*before = a.Object(id, &a.indexed)
	}
	t := a.obtainTenantOf(key)
	a.count(t, before, -1)
	a.count(t, after, 1)
	if err := a.transfer(c, t, before.Replicas, after.Replicas); err != nil {
		return err
	}
	if before.Spilled() && (before.OnDisk != after.OnDisk || before.Version != after.Version) {
		a.observer.LeftDisk(before)
	}
	if id != index.None && before.Version == after.Version {
		a.rewrite(id, hash, after, value)
		return nil
	}
	var readAt sys.Time // A value lease is the key's, and outlasts a replacement.
	if id != index.None {
		readAt = a.objects.Extra(id).ReadAt
		a.forget(id)
	}
	id = a.objects.Insert(key, hash, value)
	*a.objects.Extra(id) = Slot{ReadAt: readAt, snapshotEpoch: a.snapshotEpoch, soleSegment: soleSegmentOf(after)}
	a.joinValueGroup(id, after.Group)
	a.observer.Stored(id, hash, after, true)
	return nil
}

// count adds an object to the totals, or with a sign of -1 takes it away.
func (s *State) count(t *Tenant, o *wire.Object, sign int) {
	s.census.count(o, sign)
	t.count(o, sign)
}

// rewrite changes the copies of an object, which stays the same value.
func (a *applier) rewrite(id index.ID, hash uint64, o *wire.Object, encoded []byte) {
	a.preserve(id)
	a.objects.SetValue(id, encoded)
	a.objects.Extra(id).soleSegment = soleSegmentOf(o)
	a.observer.Stored(id, hash, o, false)
}

// transfer moves space as a key's replicas change from before to after. A new replica uses up its reservation,
// and one that is no longer listed starts to cool. It overwrites before.
func (a *applier) transfer(c *Session, t *Tenant, before, after []wire.Replica) error {
	for _, replica := range after {
		same := func(other wire.Replica) bool {
			return other.ID == replica.ID && slices.Equal(other.Extents, replica.Extents)
		}
		var res *Reservation
		if c != nil {
			res = c.reservations.find(replica.ID)
		}
		switch kept := slices.IndexFunc(before, same); {
		case kept >= 0:
			before = slices.Delete(before, kept, kept+1)
		case res != nil && same(res.Replica):
			if c.tenant != t { // A holder has made a copy of another tenant's value.
				a.charge(c.tenant, res.Extents, -1)
				a.charge(t, res.Extents, 1)
			}
			a.dropReservation(c, res)
		default:
			return errMismatch
		}
	}
	for _, replica := range before {
		a.discard(t, replica.Extents, true)
	}
	return nil
}

func (a *applier) delete() error {
	key, cool := a.r.Bytes(), a.r.Bool()
	id, _ := a.findNext(key)
	if err := a.check(id != index.None); err != nil {
		return err
	}
	t := a.TenantOf(key)
	if o := a.vacate(t, id, cool); o.Spilled() {
		a.observer.LeftDisk(o)
	}
	a.forget(id)
	a.tenants.dropIfUnused(t)
	return nil
}

// demote leaves an object with only its copy on disk.
func (a *applier) demote() error {
	key, cool := a.r.Bytes(), a.r.Bool()
	id, hash := a.findNext(key)
	if err := a.check(id != index.None && a.Object(id, &a.indexed).OnDisk.Disk != 0); err != nil {
		return err
	}
	t := a.TenantOf(key)
	o := a.vacate(t, id, cool)
	o.Replicas = nil
	a.count(t, o, 1)
	a.encoded = o.Append(a.encoded[:0])
	a.rewrite(id, hash, o, a.encoded)
	return nil
}

// vacate discards the memory of an object, takes the object out of the totals, and returns it.
func (a *applier) vacate(t *Tenant, id index.ID, cool bool) *wire.Object {
	a.before = a.Object(id, &a.indexed)
	a.count(t, &a.before, -1)
	for _, replica := range a.before.Replicas {
		a.discard(t, replica.Extents, cool)
	}
	if !cool {
		a.observer.Freeing(id)
	}
	return &a.before
}

func (a *applier) forget(id index.ID) {
	a.preserve(id)
	a.observer.Forgetting(id)
	a.leaveValueGroup(id)
	a.objects.Delete(id)
}

// discard frees a tenant's extents, or starts to cool them. The tenant is nil for those that have cooled.
func (a *applier) discard(t *Tenant, extents []wire.Extent, cool bool) {
	for _, e := range extents {
		seg := a.mountedOrAway(e.Segment)
		if seg == nil {
			continue
		}
		if t != nil {
			seg.charge(t, -e.Length)
		}
		if cool {
			a.startCooling(e, a.now)
		} else if seg.space.Free(rangeOf(e)); seg.holder != nil {
			a.pool.gave(seg, e.Length)
		}
	}
}

func (s *State) startCooling(e wire.Extent, now sys.Time) {
	s.cooling = append(s.cooling, Cooling{e, now})
	s.totals.Cooling += e.Length
}

func (a *applier) thaw() error {
	n := a.r.Uint()
	if err := a.check(n <= uint64(len(a.cooling))); err != nil {
		return err
	}
	for _, c := range a.cooling[:n] {
		a.discard(nil, []wire.Extent{c.Extent}, false)
		a.totals.Cooling -= c.Length
	}
	a.cooling = a.cooling[n:]
	return nil
}

// findNext finds the key of a store, a delete or a demote, once all of that operation has
// been read. It hashes the keys that follow in the entry, so that the index can prefetch them.
func (a *applier) findNext(key []byte) (id index.ID, hash uint64) {
	if hash = a.objects.Hash(key); a.keysDone == len(a.upcoming) {
		a.upcoming, a.keysDone = a.hashesAhead(append(a.upcoming[:0], hash)), 0
	}
	a.objects.Anticipate(&a.ahead, a.upcoming, a.keysDone)
	a.keysDone++
	return a.objects.Find(key, hash), hash
}

// hashesAhead appends the hashes of the keys that follow. It stops at the first operation
// of a kind that a put does not make once for each key.
func (a *applier) hashesAhead(hashes []uint64) []uint64 {
	for r := a.r; ; {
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
			wire.SkipReplica(&r)
		default:
			return hashes
		}
	}
}
