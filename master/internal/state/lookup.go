package state

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

// looker is a leader with scratch space of its own, for one lookup.
//
// Lookups may run side by side, though never beside any other call. All that they write is the time of each
// read (noteRead), the uses that wait for the eviction policy (ranking.noteLookup), promotions from disk
// (noteDiskRead), hints for placement (noteLink) and figures (count). Only the first bears on safety.
type looker struct {
	*Leader
	reader
	looked  []eviction.Key
	sampled []sizing.Key
	listing bool // whether values that are only on disk still go into Found.OnDisk
}

// Lookup answers the keys that found has no status for yet. It stops short, and
// reports false, at a key that the plan in flight alters; the caller goes on
// once that plan is finished. now must have been read after the request arrived.
func (l *Leader) Lookup(tenant string, lookup *wire.Lookup, found *wire.Found, now sys.Time) (done bool) {
	own := l.takeLooker()
	defer l.returnLooker(own)
	return own.lookUpAll(tenant, lookup, found, now)
}

func (l *Leader) takeLooker() *looker {
	select {
	case own := <-l.lookers:
		return own
	default:
		return &looker{Leader: l, reader: newReader(l.View)}
	}
}

func (l *Leader) returnLooker(own *looker) {
	select {
	case l.lookers <- own:
	default:
	}
}

func (l *looker) lookUpAll(tenant string, lookup *wire.Lookup, found *wire.Found, now sys.Time) (done bool) {
	found.WindowNs = int64(l.window())
	found.Statuses = slices.Grow(found.Statuses, lookup.Keys.Len()-len(found.Statuses))
	l.looked, l.sampled, l.listing = l.looked[:0], l.sampled[:0], lookup.ListOnDisk
	keys, links := l.findEach(tenant, lookup.Keys), chain{}
	linking := len(l.hints) > 0 && lookup.Purpose == wire.Lookup_PURPOSE_EXISTS
	for i := range lookup.Keys.Len() {
		id, key, hash := keys.next()
		switch {
		case i < len(found.Statuses):
		case lookup.Leading && i > 0 && wire.Status(found.Statuses[i-1]) != wire.Status_STATUS_OK:
			found.Statuses = append(found.Statuses, byte(wire.Status_STATUS_NOT_FOUND))
		case id != index.None && l.objects.Extra(id).Changing:
			return false
		default:
			found.Statuses = append(found.Statuses, byte(l.orClaimed(l.lookUp(id, lookup, found, now), key, now)))
		}
		l.listing = l.listing && wire.Status(found.Statuses[i]) == wire.Status_STATUS_OK
		if linking {
			l.noteLink(&links, id, hash)
		}
		if id == index.None || l.objects.Extra(id).Ranked && wire.Status(found.Statuses[i]) == wire.Status_STATUS_OK {
			l.looked = append(l.looked, eviction.Key{ID: id, Hash: hash})
		}
		if l.sample.Follows(hash) {
			l.sampled = append(l.sampled, l.sampledKey(id, hash, wire.Status(found.Statuses[i])))
		}
	}
	l.ranking.noteLookup(l.looked, lookup.Purpose)
	l.count(tenant, lookup.Purpose, found)
	return true
}

// sampledKey looks at the object again if the status is not OK, since the keys after a miss may not have been looked up.
func (l *looker) sampledKey(id index.ID, hash uint64, status wire.Status) sizing.Key {
	if id == index.None || status == wire.Status_STATUS_OK {
		return sizing.Key{Hash: hash, Present: id != index.None}
	}
	o, present := l.standing(id)
	present = present && l.keepReachable(&o, nil)
	return sizing.Key{Hash: hash, Present: present, Lost: !present}
}

// count adds a lookup to the figures of its tenant, and to the sample of sizes.
func (l *looker) count(tenant string, purpose wire.Lookup_Purpose, found *wire.Found) {
	if purpose == wire.Lookup_PURPOSE_READ {
		l.sample.Use(l.sampled)
	}
	if t := l.TenantNamed(tenant); purpose == wire.Lookup_PURPOSE_EXISTS && t != nil {
		checked, leading := len(found.Statuses), wire.Leading(found.Statuses)
		atomic.AddUint64(&t.Notes.Checked, uint64(checked))
		atomic.AddUint64(&t.Notes.Leading, uint64(leading))
		l.sample.Check(l.sampled, checked, leading)
	}
}

// orClaimed turns NOT_FOUND into NOT_READY for a key that is being uploaded.
func (l *Leader) orClaimed(status wire.Status, key []byte, now sys.Time) wire.Status {
	if status == wire.Status_STATUS_NOT_FOUND && l.claimed(key, now) {
		return wire.Status_STATUS_NOT_READY
	}
	return status
}

func (l *looker) lookUp(id index.ID, lookup *wire.Lookup, found *wire.Found, now sys.Time) wire.Status {
	if id == index.None {
		return wire.Status_STATUS_NOT_FOUND
	}
	slot, purpose := l.objects.Extra(id), lookup.Purpose
	describe := purpose != wire.Lookup_PURPOSE_EXISTS && purpose != wire.Lookup_PURPOSE_PEEK
	if sole := l.Segment(slot.SoleSegment()); sole != nil && l.reachable(sole, lookup.Avoid) {
		// The object's only copy is within reach, so its stored bytes are the answer, and need not be decoded.
		if describe {
			found.Objects = append(found.Objects, l.objects.Value(id)...)
		}
	} else if o, status := l.answerFor(id, lookup); status != wire.Status_STATUS_OK {
		return status
	} else if describe {
		found.Objects = o.Append(found.Objects)
		if len(o.Replicas) == 0 && purpose == wire.Lookup_PURPOSE_READ {
			l.noteDiskRead(id, &o)
		}
	} else if len(o.Replicas) == 0 && l.listing {
		found.OnDisk = append(found.OnDisk, &wire.DiskValue{Disk: o.OnDisk.Disk, File: o.OnDisk.File, Version: o.Version, Size: o.OnDisk.Size})
	}
	if purpose != wire.Lookup_PURPOSE_VERIFY && purpose != wire.Lookup_PURPOSE_PEEK {
		l.noteRead(id, now)
	}
	return wire.Status_STATUS_OK
}

// noteRead starts an object's value lease and its read window.
//
// Invariant: ReadAt never goes back. An earlier time would close the window of a
// reader that is still copying. See testdata/read_window_late_lookup.txt.
func (l *Leader) noteRead(id index.ID, now sys.Time) {
	advance(&l.objects.Extra(id).ReadAt, now)
	if ofGroup := l.ValueGroupReadAt(id); ofGroup != nil {
		advance(ofGroup, now)
	}
}

// advance moves a time forward to now, while other lookups may be doing the same.
func advance(t *sys.Time, now sys.Time) {
	for at := (*int64)(t); ; {
		if was := atomic.LoadInt64(at); was >= int64(now) || atomic.CompareAndSwapInt64(at, was, int64(now)) {
			return
		}
	}
}

// answerFor returns an object as the sender of a lookup is to see it.
func (l *looker) answerFor(id index.ID, lookup *wire.Lookup) (wire.Object, wire.Status) {
	o, present := l.standing(id)
	switch {
	case !present:
		return o, wire.Status_STATUS_NOT_FOUND
	case lookup.Purpose != wire.Lookup_PURPOSE_VERIFY && !l.keepReachable(&o, lookup.Avoid):
		return o, wire.Status_STATUS_UNREACHABLE
	}
	return o, wire.Status_STATUS_OK
}

// keepReachable removes from an object the copies whose holders are silent or to be avoided, and reports
// whether any is left. The object must come from standing.
func (l *Leader) keepReachable(o *wire.Object, avoid []wire.SegmentID) bool {
	o.Replicas = slices.DeleteFunc(o.Replicas, func(r wire.Replica) bool {
		return slices.ContainsFunc(r.Extents, func(e wire.Extent) bool { return !l.reachable(l.Segment(e.Segment), avoid) })
	})
	if o.Spilled() && !l.diskReachable(l.Disk(o.OnDisk.Disk), avoid) {
		o.OnDisk = wire.OnDisk{}
	}
	return len(o.Replicas) > 0 || o.Spilled()
}

// window is the read window: how long after a lookup the extents that it gave are not reused.
func (l *Leader) window() time.Duration { return min(MaxWindow, l.config.LeaseTTL) }

// valueLeaseEnd is when an object may next be evicted, or removed without force.
func (l *Leader) valueLeaseEnd(id index.ID) sys.Time {
	readAt := l.objects.Extra(id).ReadAt
	if ofGroup := l.ValueGroupReadAt(id); ofGroup != nil {
		readAt = max(readAt, *ofGroup)
	}
	if readAt == 0 {
		return 0
	}
	return readAt.Add(l.config.LeaseTTL)
}

// inWindow reports whether a reader may still be copying an object, and would not ask afterwards whether it
// still stands. A new leader cannot know which lookups an earlier one answered, so it treats every older
// object as looked up when it took over.
func (l *Leader) inWindow(id index.ID, now sys.Time) bool {
	readAt := l.objects.Extra(id).ReadAt
	return readAt != 0 && now < readAt.Add(l.window()) ||
		now < l.tookOverAt.Add(MaxWindow) && wire.VersionOf(l.objects.Value(id)) < l.firstID
}

// cooledAt is when an extent that has left its object may be reused, because every read window on it has
// closed.
func (l *Leader) cooledAt(c replicated.Cooling) sys.Time {
	return max(c.Since.Add(l.window()), l.tookOverAt.Add(MaxWindow))
}
