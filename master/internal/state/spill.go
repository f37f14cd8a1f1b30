package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

// To spill a value is to write it to a holder's disk. A full pool evicts every value in the end, so spilling
// each soon after its put costs the disk no more than spilling it when it is evicted. Eviction then seldom
// waits, and a holder that restarts has lost little.
const (
	// maxQueued bounds each of a disk's queues. A value that misses its turn is written when it is to be evicted.
	maxQueued = 1 << 18
	// maxUnspilled is how many victims a put may skip, and order to be spilled, before it waits for the disk.
	maxUnspilled = 512
	// spillBytes bounds what a holder writes between two polls.
	spillBytes = 64 << 20
	// Nothing more is queued for a disk whose holder has not polled for pollGap.
	pollGap = 30 * time.Second
	// Once a put has given up on a slow disk, eviction ignores that disk for bypassTimes times Offload.Wait.
	bypassTimes = 5
)

// diskWork is what the leader keeps for a disk. It starts anew when the disk loses its holder or gets another.
type diskWork struct {
	absence  time.Duration
	polledAt sys.Time
	// Victims are evicted without waiting for the disk before bypassEnd, and while it is stalled. It is
	// stalled if its holder says that it fails, or has not polled since it was last bypassed.
	bypassEnd sys.Time
	stalled   bool

	// takesMoves is as in the holder's last poll, and moving is set if that gave it some.
	takesMoves, moving bool

	// The values to write: those that a put waits to evict, those of a disk that retires, and those that were put of late.
	urgent, moves, ahead []job
	drops                []drop
	gaps                 uint64 // raised for each drop that was not queued; the holder then checks all its records
}

type drop struct{ file, version uint64 }

// listening reports whether the holder polls for work.
func (d *diskWork) listening(now sys.Time) bool {
	return d.polledAt != 0 && now.Sub(d.polledAt) < pollGap
}

// diskFor returns the disk that an object should be spilled to, or nil if there is none or it has been
// spilled.
func (l *Leader) diskFor(o *wire.Object) *disk {
	for _, replica := range o.Replicas {
		if seg := l.Segment(replica.Extents[0].Segment); seg != nil && !o.Spilled() {
			if d := seg.Holder().Disk(); d != nil && o.Size() <= d.Size/2 {
				return d
			}
		}
	}
	return nil
}

func (l *Leader) spillAhead(id index.ID, o *wire.Object, now sys.Time) {
	if len(l.disks) == 0 || l.config.Offload.OnEvict {
		return
	}
	if d := l.diskFor(o); d != nil {
		if work := l.disks[d.Id]; work.listening(now) && len(work.ahead) < maxQueued {
			work.ahead = append(work.ahead, job{id: id, version: o.Version, size: o.Size()})
		}
	}
}

func (l *Leader) dropFromDisk(o *wire.Object, now sys.Time) {
	switch d := l.disks[o.OnDisk.Disk]; {
	case d == nil:
	case d.listening(now) && len(d.drops) < maxQueued:
		d.drops = append(d.drops, drop{o.OnDisk.File, o.Version})
	default:
		d.gaps++
	}
}

// awaitsDisk reports whether a victim must be spilled before it is evicted, and if so queues that as urgent.
// If the put has already waited for Offload.Wait, the disk is bypassed instead.
func (pl *placer) awaitsDisk(id index.ID, o *wire.Object) bool {
	if len(pl.disks) == 0 {
		return false
	}
	to := pl.diskFor(o)
	if to == nil || !pl.diskReachable(to, nil) {
		return false
	}
	d := pl.disks[to.Id]
	if d.stalled || pl.now.Time < d.bypassEnd {
		return false
	}
	if wait := pl.config.Offload.Wait; time.Duration(pl.request.SpillWaitNs) >= wait {
		d.stalled, d.bypassEnd = true, pl.now.Add(bypassTimes*wait)
		pl.counts.DiskBypasses++
		return false
	}
	if !slices.Contains(pl.urged, d) {
		d.urgent, pl.urged = d.urgent[:0], append(pl.urged, d)
	}
	d.urgent = append(d.urgent, job{id: id, version: o.Version, size: o.Size()})
	return true
}

// DiskWork answers a holder's poll with the values to write and the records to drop. The holder polls only
// when it has reported all that it wrote, so a record that the state lacks now will never count, and may be
// dropped.
func (l *Leader) DiskWork(ref *wire.Session, poll *wire.DiskPoll, now sys.Time) (*wire.DiskWork, error) {
	c, err := l.liveSession(ref)
	if err != nil || c.Disk() == nil {
		return &wire.DiskWork{}, err
	}
	d := l.disks[c.Disk().Id]
	d.polledAt, d.stalled, d.takesMoves, d.moving = now, poll.Failing, poll.TakesMoves, false
	work := &wire.DiskWork{Keys: &wire.Keys{}, Drop: &wire.Records{}, Term: l.term, Gaps: d.gaps}
	addDrop := func(file, version uint64) {
		work.Drop.Files, work.Drop.Versions = append(work.Drop.Files, file), append(work.Drop.Versions, version)
	}
	n := min(len(d.drops), wire.MaxKeys)
	for _, gone := range d.drops[:n] {
		addDrop(gone.file, gone.version)
	}
	d.drops = d.drops[n:]
	for i, key := range poll.Check.GetKeys().All() {
		if _, listed := l.listed(l.find(key), c.Disk(), poll.Check, i); !listed {
			addDrop(poll.Check.Files[i], poll.Check.Versions[i])
		}
	}
	if !poll.Failing {
		l.orderSpills(c.Disk(), work)
	}
	return work, nil
}

// listed reports whether an object has record i of a disk as its copy there.
func (l *Leader) listed(id index.ID, d *disk, records *wire.Records, i int) (o wire.Object, listed bool) {
	o, _ = l.standing(id)
	return o, o.Version == records.Versions[i] && o.OnDisk.Disk == d.Id && o.OnDisk.File == records.Files[i]
}

func (l *Leader) orderSpills(d *disk, work *wire.DiskWork) {
	ordered, budget, effort := map[uint64]bool{}, int64(min(spillBytes, d.Size/16)), planEffort
	queues := l.disks[d.Id]
	for _, queue := range []*[]job{&queues.urgent, &queues.moves, &queues.ahead} {
		for ; len(*queue) > 0 && budget > 0 && effort > 0 && work.Keys.Len() < wire.MaxKeys; effort-- {
			next := (*queue)[0]
			*queue = (*queue)[1:]
			if !l.objects.InUse(next.id) || ordered[next.version] {
				continue
			}
			o, _ := l.standing(next.id)
			if move := queue == &queues.moves && l.retiring[o.OnDisk.Disk] != nil; o.Version == next.version && (move || l.diskFor(&o) == d) {
				queues.moving = queues.moving || move
				work.Keys.Append(l.objects.Key(next.id))
				work.Objects, ordered[next.version], budget = o.Append(work.Objects), true, budget-int64(next.size)
			}
		}
	}
}

// record notes that a holder has written values to its disk. As in adopt, each counts only if the object still
// has the replica that it was read from. A source of 0 is another disk, which has checked that it gave that version.
// The record takes the place of another only if that is on a disk that retires.
func (p *Plan) record(c *session, spilled *wire.Records) (statuses []byte) {
	for i, key := range spilled.Keys.All() {
		id, status := p.find(key), wire.Status_STATUS_OK
		switch o, _ := p.standing(id); {
		case c.Disk() == nil || o.Version != spilled.Versions[i] || !o.Has(spilled.Sources[i]) && (spilled.Sources[i] != 0 || !o.Spilled()),
			o.Spilled() && (p.retiring[o.OnDisk.Disk] == nil || o.OnDisk.Disk == c.Disk().Id):
			status = wire.Status_STATUS_NOT_FOUND
		case p.objects.Extra(id).Changing:
			status = wire.Status_STATUS_AGAIN
		default:
			p.noteMovedFromDisk(&o)
			o.OnDisk = wire.OnDisk{Disk: c.Disk().Id, File: spilled.Files[i], Size: o.Size()}
			p.counts.Spilled.add(o.Size())
			p.rewrite(id, &o)
		}
		statuses = append(statuses, byte(status))
	}
	return statuses
}

// unrecord forgets copies that their disk is about to evict.
func (p *Plan) unrecord(c *session, leaving *wire.Records) []byte {
	statuses := make([]byte, leaving.Keys.Len())
	for i, key := range leaving.Keys.All() {
		if c.Disk() == nil {
			break
		}
		id := p.find(key)
		if o, listed := p.listed(id, c.Disk(), leaving, i); listed && p.objects.Extra(id).Changing {
			statuses[i] = byte(wire.Status_STATUS_AGAIN)
		} else if listed {
			o.OnDisk = wire.OnDisk{}
			p.rewriteAs(id, &o, sizing.Evicted)
		}
	}
	return statuses
}

// noteDiskRead counts a read of a value that is only on disk. After Offload.PromoteAfter reads it promotes it.
func (l *Leader) noteDiskRead(id index.ID, o *wire.Object) {
	l.promoting.Lock()
	defer l.promoting.Unlock()
	slot := l.objects.Extra(id)
	slot.DiskReads++
	if slot.DiskReads != l.config.Offload.PromoteAfter || slot.DiskReads == 0 {
		return
	}
	slot.DiskReads = 0
	l.promote(id, o)
}

// promote queues a copy of a value back to memory, by preference into a segment of its disk's holder.
func (l *Leader) promote(id index.ID, o *wire.Object) {
	var target *segment
	for _, seg := range l.Disk(o.OnDisk.Disk).Holder().Segments() {
		if l.open(seg, nil) && seg.Size >= o.Size() {
			target = seg
		}
	}
	if target == nil {
		target = l.targetFor(o.Size(), nil, true)
	}
	l.enqueuePromotion(target, job{id: id, version: o.Version, size: o.Size()})
}
