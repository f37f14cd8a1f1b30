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
	s.looked = s.looked[:0]
	hashes := s.hashAll(tenant, lookup.Keys)
	for i, key := range lookup.Keys.All() {
		key, hash := s.scoped(tenant, key), hashes[i]
		id := s.objects.Find(key, hash)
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
	s.rankLooked(lookup.Purpose)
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
	o, present := s.standing(id)
	if !present {
		return pb.Status_STATUS_NOT_FOUND
	}
	if lookup.Purpose != pb.Lookup_PURPOSE_VERIFY {
		o.Replicas = slices.DeleteFunc(o.Replicas, func(r object.Replica) bool {
			return slices.ContainsFunc(r.Extents, func(e object.Extent) bool {
				return !s.segments[e.Segment].reachable(lookup.Avoid)
			})
		})
		if o.Spilled() && !s.disks[o.OnDisk.Disk].reachable(lookup.Avoid) {
			o.OnDisk = object.OnDisk{}
		}
		if len(o.Replicas) == 0 && !o.Spilled() {
			return pb.Status_STATUS_UNREACHABLE
		}
		if lookup.Purpose == pb.Lookup_PURPOSE_PEEK {
			return pb.Status_STATUS_OK
		}
		if len(o.Replicas) == 0 && lookup.Purpose == pb.Lookup_PURPOSE_READ {
			s.noteDiskRead(id, &o)
		}
		slot := s.objects.Extra(id)
		slot.readAt = now
		if slot.grouped {
			s.groupOf(id).readAt = now
		}
	}
	if lookup.Purpose != pb.Lookup_PURPOSE_EXISTS {
		found.Objects = o.Append(found.Objects)
	}
	return pb.Status_STATUS_OK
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

// windowEnd is when the last reader stops trusting an object's extents unasked.
// A leader cannot know what an earlier one answered, so it assumes the worst.
func (s *State) windowEnd(id index.ID) (end clock.Time) {
	slot := s.objects.Extra(id)
	if slot.readAt != 0 {
		end = slot.readAt.Add(s.window())
	}
	if object.VersionOf(s.objects.Value(id)) < s.reignFirstID {
		end = max(end, s.reignStart.Add(MaxWindow))
	}
	return end
}

// cooledAt is windowEnd for an extent that has left its object.
func (s *State) cooledAt(c cooling) clock.Time {
	return max(c.since.Add(s.window()), s.reignStart.Add(MaxWindow))
}
