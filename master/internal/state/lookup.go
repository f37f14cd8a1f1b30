package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// Lookup answers the keys that found has no status for yet. It stops short, and
// reports false, at a key that the plan in flight alters; the caller goes on
// once that plan is finished. now must have been read after the request arrived.
func (s *State) Lookup(tenant string, lookup *pb.Lookup, found *pb.Found, now clock.Time) (done bool) {
	found.WindowNs = int64(s.window())
	found.Statuses = slices.Grow(found.Statuses, lookup.Keys.Len()-len(found.Statuses))
	s.Rank()
	s.looked = s.looked[:0]
	keys := s.findEach(tenant, lookup.Keys)
	for i := range lookup.Keys.Len() {
		id, key, hash := keys.next()
		switch {
		case i < len(found.Statuses):
		case lookup.Leading && i > 0 && pb.Status(found.Statuses[i-1]) != pb.Status_STATUS_OK:
			found.Statuses = append(found.Statuses, byte(pb.Status_STATUS_NOT_FOUND))
		case id != index.None && s.objects.Extra(id).changing:
			return false
		default:
			found.Statuses = append(found.Statuses, byte(s.orClaimed(s.lookUp(id, lookup, found, now), key, now)))
		}
		if id == index.None || s.objects.Extra(id).ranked && pb.Status(found.Statuses[i]) == pb.Status_STATUS_OK {
			s.looked = append(s.looked, eviction.Key{ID: id, Hash: hash})
		}
	}
	s.noteLooked(lookup.Purpose)
	return true
}

// orClaimed tells a key that is being uploaded from one that is absent.
func (s *State) orClaimed(status pb.Status, key []byte, now clock.Time) pb.Status {
	if status == pb.Status_STATUS_NOT_FOUND && s.claims.holds(key, now) {
		return pb.Status_STATUS_NOT_READY
	}
	return status
}

func (s *State) lookUp(id index.ID, lookup *pb.Lookup, found *pb.Found, now clock.Time) pb.Status {
	if id == index.None {
		return pb.Status_STATUS_NOT_FOUND
	}
	slot, purpose := s.objects.Extra(id), lookup.Purpose
	describe := purpose != pb.Lookup_PURPOSE_EXISTS && purpose != pb.Lookup_PURPOSE_PEEK
	if home := s.segments[slot.home]; home != nil && home.reachable(lookup.Avoid) {
		// Nothing is to be left out, so the object need not be decoded.
		if describe {
			found.Objects = append(found.Objects, s.objects.Value(id)...)
		}
	} else if o, status := s.withinReach(id, lookup); status != pb.Status_STATUS_OK {
		return status
	} else if describe {
		found.Objects = o.Append(found.Objects)
		if len(o.Replicas) == 0 && purpose == pb.Lookup_PURPOSE_READ {
			s.noteDiskRead(id, &o)
		}
	}
	if purpose != pb.Lookup_PURPOSE_VERIFY && purpose != pb.Lookup_PURPOSE_PEEK {
		if slot.readAt = now; slot.grouped {
			s.groupOf(id).readAt = now
		}
	}
	return pb.Status_STATUS_OK
}

// withinReach returns an object without the copies that the sender of a lookup cannot use.
func (s *State) withinReach(id index.ID, lookup *pb.Lookup) (object.Object, pb.Status) {
	o, present := s.standing(id)
	if !present {
		return o, pb.Status_STATUS_NOT_FOUND
	}
	if lookup.Purpose == pb.Lookup_PURPOSE_VERIFY {
		return o, pb.Status_STATUS_OK
	}
	o.Replicas = slices.DeleteFunc(o.Replicas, func(r object.Replica) bool {
		return slices.ContainsFunc(r.Extents, func(e object.Extent) bool { return !s.segments[e.Segment].reachable(lookup.Avoid) })
	})
	if o.Spilled() && !s.disks[o.OnDisk.Disk].reachable(lookup.Avoid) {
		o.OnDisk = object.OnDisk{}
	}
	if len(o.Replicas) == 0 && !o.Spilled() {
		return o, pb.Status_STATUS_UNREACHABLE
	}
	return o, pb.Status_STATUS_OK
}

// window is how long after a lookup its extents are not reused.
func (s *State) window() time.Duration { return min(MaxWindow, s.config.LeaseTTL) }

// leaseEnd is when an object may next be evicted, or removed without force.
func (s *State) leaseEnd(id index.ID) clock.Time {
	readAt := s.objects.Extra(id).readAt
	if g := s.groupOf(id); g != nil {
		readAt = max(readAt, g.readAt)
	}
	if readAt == 0 {
		return 0
	}
	return readAt.Add(s.config.LeaseTTL)
}

// inWindow reports whether a reader may still trust an object's extents unasked.
// A leader cannot know what an earlier one answered, so it assumes the worst.
func (s *State) inWindow(id index.ID, now clock.Time) bool {
	readAt := s.objects.Extra(id).readAt
	return readAt != 0 && now < readAt.Add(s.window()) ||
		now < s.reignStart.Add(MaxWindow) && object.VersionOf(s.objects.Value(id)) < s.reignFirstID
}

// cooledAt is when the window closes on an extent that has left its object.
func (s *State) cooledAt(c cooling) clock.Time {
	return max(c.since.Add(s.window()), s.reignStart.Add(MaxWindow))
}
