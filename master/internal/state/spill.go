package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// A full pool evicts every value in the end, so writing each to disk soon after
// its put costs the disk no more than writing it then. Eviction then seldom
// waits, and a holder that restarts has lost little.
const (
	// maxQueued bounds each of a disk's queues. A value that misses its turn is written when it is to be evicted.
	maxQueued = 1 << 18
	// maxUnspilled is how many victims a put passes over, and has written, before it waits.
	maxUnspilled = 512
	// spillBytes bounds what a holder writes between two polls.
	spillBytes = 32 << 20
	// pollGap is the silence after which nothing more is queued for a disk.
	pollGap = 30 * time.Second
	// bypassTimes is how many times as long as a put has waited a slow disk is then bypassed.
	bypassTimes = 5
)

// diskWork is a disk's soft state.
type diskWork struct {
	absence  time.Duration
	polledAt clock.Time
	// Victims do not wait for the disk before bypassEnd, nor while it is stalled:
	// failing, or not heard of since it was last bypassed.
	bypassEnd clock.Time
	stalled   bool

	urgent, ahead []job
	drops         []drop
	gaps          uint64 // counts the drops that were not queued
}

type drop struct{ file, version uint64 }

// listening is false on a follower too, which is never polled.
func (d *disk) listening(now clock.Time) bool {
	return d.polledAt != 0 && now.Sub(d.polledAt) < pollGap
}

// diskFor returns the disk that a standing object should be written to, if any.
func (s *State) diskFor(o *object.Object) *disk {
	for _, replica := range o.Replicas {
		if seg := s.segments[replica.Extents[0].Segment]; seg != nil && !o.Spilled() {
			if d := seg.holder.disk; d != nil && o.Size() <= d.Size/2 {
				return d
			}
		}
	}
	return nil
}

func (a *applier) spillAhead(id index.ID, o *object.Object) {
	if len(a.disks) == 0 || a.config.Offload.OnEvict {
		return
	}
	if d := a.diskFor(o); d != nil && d.listening(a.now) && len(d.ahead) < maxQueued {
		d.ahead = append(d.ahead, job{id, o.Version, o.Size()})
	}
}

func (a *applier) dropFromDisk(o *object.Object) {
	if !o.Spilled() {
		return
	}
	switch d := a.disks[o.OnDisk.Disk]; {
	case d == nil:
	case d.listening(a.now) && len(d.drops) < maxQueued:
		d.drops = append(d.drops, drop{o.OnDisk.File, o.Version})
	default:
		d.gaps++
	}
}

// awaitsDisk reports whether a victim must be written first, and if so asks for that.
// A put that has waited long enough has the disk bypassed instead.
func (pl *placer) awaitsDisk(id index.ID, o *object.Object) bool {
	if len(pl.disks) == 0 {
		return false
	}
	d := pl.diskFor(o)
	if d == nil || d.stalled || pl.now.Time < d.bypassEnd || !d.reachable(nil) {
		return false
	}
	if wait := pl.config.Offload.Wait; time.Duration(pl.request.SpillWaitNs) >= wait {
		d.stalled, d.bypassEnd = true, pl.now.Add(bypassTimes*wait)
		pl.diskBypasses++
		return false
	}
	if !slices.Contains(pl.urged, d) {
		d.urgent, pl.urged = d.urgent[:0], append(pl.urged, d)
	}
	d.urgent = append(d.urgent, job{id, o.Version, o.Size()})
	return true
}

// DiskWork answers a holder's poll. The holder polls again only when it has
// reported all that it wrote, so a record that the state lacks will never count.
func (s *State) DiskWork(ref *pb.Session, poll *pb.DiskPoll, term uint64, now clock.Time) (*pb.DiskWork, error) {
	c, err := s.liveSession(ref)
	if err != nil || c.disk == nil {
		return &pb.DiskWork{}, err
	}
	d := c.disk
	d.polledAt, d.stalled = now, poll.Failing
	work := &pb.DiskWork{Keys: &pb.Keys{}, Drop: &pb.Records{}, Term: term, Gaps: d.gaps}
	addDrop := func(file, version uint64) {
		work.Drop.Files, work.Drop.Versions = append(work.Drop.Files, file), append(work.Drop.Versions, version)
	}
	n := min(len(d.drops), pb.MaxKeys)
	for _, gone := range d.drops[:n] {
		addDrop(gone.file, gone.version)
	}
	d.drops = d.drops[n:]
	for i, key := range poll.Check.GetKeys().All() {
		if _, listed := s.listed(s.find(key), d, poll.Check, i); !listed {
			addDrop(poll.Check.Files[i], poll.Check.Versions[i])
		}
	}
	if !poll.Failing {
		s.orderSpills(d, work)
	}
	return work, nil
}

// listed reports whether an object has record i of a disk as its copy there.
func (s *State) listed(id index.ID, d *disk, records *pb.Records, i int) (o object.Object, listed bool) {
	o, _ = s.standing(id)
	return o, o.Version == records.Versions[i] && o.OnDisk.Disk == d.Id && o.OnDisk.File == records.Files[i]
}

func (s *State) orderSpills(d *disk, work *pb.DiskWork) {
	ordered, budget, effort := map[uint64]bool{}, int64(min(spillBytes, d.Size/16)), planEffort
	for _, queue := range []*[]job{&d.urgent, &d.ahead} {
		for ; len(*queue) > 0 && budget > 0 && effort > 0 && work.Keys.Len() < pb.MaxKeys; effort-- {
			next := (*queue)[0]
			if *queue = (*queue)[1:]; !s.objects.InUse(next.id) || ordered[next.version] {
				continue
			}
			if o, _ := s.standing(next.id); o.Version == next.version && s.diskFor(&o) == d {
				work.Keys.Append(s.objects.Key(next.id))
				work.Objects, ordered[next.version], budget = o.Append(work.Objects), true, budget-int64(next.size)
			}
		}
	}
}

// record makes written values the objects' copies on disk, under the invariant of adopt.
func (p *Plan) record(c *session, spilled *pb.Records) (statuses []byte) {
	for i, key := range spilled.Keys.All() {
		id, status := p.find(key), pb.Status_STATUS_OK
		switch o, _ := p.standing(id); {
		case c.disk == nil || o.Version != spilled.Versions[i] || !o.Has(spilled.Sources[i]) || o.Spilled():
			status = pb.Status_STATUS_NOT_FOUND
		case p.objects.Extra(id).changing:
			status = pb.Status_STATUS_AGAIN
		default:
			o.OnDisk = object.OnDisk{Disk: c.disk.Id, File: spilled.Files[i], Size: o.Size()}
			p.counts.Spilled.add(o.Size())
			p.rewrite(id, &o)
		}
		statuses = append(statuses, byte(status))
	}
	return statuses
}

// unrecord forgets copies that their disk is about to evict.
func (p *Plan) unrecord(c *session, leaving *pb.Records) []byte {
	statuses := make([]byte, leaving.Keys.Len())
	for i, key := range leaving.Keys.All() {
		if c.disk == nil {
			break
		}
		id := p.find(key)
		if o, listed := p.listed(id, c.disk, leaving, i); listed && p.objects.Extra(id).changing {
			statuses[i] = byte(pb.Status_STATUS_AGAIN)
		} else if listed {
			o.OnDisk = object.OnDisk{}
			p.rewrite(id, &o)
		}
	}
	return statuses
}

// noteDiskRead has a value that is only on disk brought back once it has been read often enough.
func (s *State) noteDiskRead(id index.ID, o *object.Object) {
	slot := s.objects.Extra(id)
	if slot.diskReads++; slot.diskReads != s.config.Offload.PromoteAfter || slot.diskReads == 0 {
		return
	}
	slot.diskReads = 0
	var target *segment
	for _, seg := range s.ring {
		if seg.holder == s.disks[o.OnDisk.Disk].holder && seg.open(nil) && seg.Size >= o.Size() {
			target = seg
		}
	}
	if target == nil {
		target = s.targetFor(o.Size(), nil, true)
	}
	if target != nil && len(target.promotions) < maxJobs {
		target.promotions = append(target.promotions, job{id, o.Version, o.Size()})
	}
}
