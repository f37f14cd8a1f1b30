package client

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/wire"
)

// topology is the mounted segments. It is replaced, never changed.
type topology struct {
	listed   *wire.Topology // as the master gave it; nil before the first heartbeat
	byID     map[wire.SegmentID]*holder
	ordered  []*holder // the segments; byID has the disks too
	capacity uint64
	troubles *atomic.Int64 // the session's count of the holders' down and slow flags that are set
}

func (s *session) setTopology(update *wire.Topology) {
	old, here := s.topology.Load(), thisHost()
	next := &topology{listed: update, byID: make(map[wire.SegmentID]*holder, len(update.Segments)), troubles: old.troubles}
	var added []*holder
	for _, seg := range update.Segments {
		h := old.byID[seg.Id]
		if h == nil || h.Region != seg.Region { // A kept segment has a new region with each holder.
			h = s.newHolder(seg, here)
			added = append(added, h)
		}
		next.byID[seg.Id], next.ordered = h, append(next.ordered, h)
		next.capacity += seg.Size
	}
	for _, described := range update.Disks {
		h := old.byID[described.Id]
		if h == nil || h.Session != described.Session {
			h = s.newHolder(described, here)
			h.disk = true
		}
		next.byID[h.Id] = h
	}
	s.topology.Store(next)
	s.wakePreparer(added)
	for _, h := range old.byID {
		if next.byID[h.Id] != h {
			go h.close() // It waits for copies and unmaps, which must not delay a heartbeat.
		}
	}
}

// covering returns a topology at least as new as the answer that gave n objects.
// A segment or a disk that it still lacks has gone since.
func (s *session) covering(ctx context.Context, n int, at func(i int) *wire.Object) (*topology, error) {
	t := s.topology.Load()
	for i := range n {
		if !t.covers(at(i)) {
			err := s.beat(ctx)
			return s.topology.Load(), err
		}
	}
	return t, nil
}

func (t *topology) covers(o *wire.Object) bool {
	for _, replica := range o.Replicas {
		if slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool { return t.byID[e.Segment] == nil }) {
			return false
		}
	}
	return !o.Spilled() || t.byID[o.OnDisk.Disk] != nil
}

// coveringSpace is covering for n lists of reservations.
func (s *session) coveringSpace(ctx context.Context, n int, replicas func(i int) []wire.Replica) (*topology, error) {
	var o wire.Object
	return s.covering(ctx, n, func(i int) *wire.Object {
		o.Replicas = replicas(i)
		return &o
	})
}

// diskOf returns the disk that has a copy of o, unless that is gone or down.
func (t *topology) diskOf(o *wire.Object) *holder {
	if h := t.byID[o.OnDisk.Disk]; h != nil && h.disk && !h.down.Load() {
		return h
	}
	return nil
}

// usable reports whether all of a replica's holders are mounted and not down.
func (t *topology) usable(replica wire.Replica) bool {
	return !slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool {
		h := t.byID[e.Segment]
		return h == nil || h.down.Load()
	})
}

// fast reports whether a replica is usable, and none of its holders is slow.
func (t *topology) fast(replica wire.Replica) bool {
	return !slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool {
		h := t.byID[e.Segment]
		return h == nil || h.troubled()
	})
}

// reaches is usable for a copy that may be on disk.
func (t *topology) reaches(from source) bool {
	if from.onDisk() {
		return t.diskOf(from.Object) != nil
	}
	return t.usable(from.replica)
}

// choose picks the copy of a value to read, and prefers memory. The id 0 in skip stands for the disk.
func (t *topology) choose(o *wire.Object, spread int, skip []uint64) (_ source, ok bool) {
	replica, ok := t.nearest(o.Replicas, spread, skip)
	return source{o, replica}, ok || t.diskOf(o) != nil && !slices.Contains(skip, 0)
}

// nearest picks the closest usable replica that is not in skip, and a slow one only as a last resort. Among
// equally close ones the choice turns on spread, so that readers do not all pick the same.
func (t *topology) nearest(replicas []wire.Replica, spread int, skip []uint64) (best wire.Replica, ok bool) {
	bestNearness := -1
	for i := range replicas {
		replica := replicas[(spread+i)%len(replicas)]
		if t.usable(replica) && !slices.Contains(skip, replica.ID) {
			nearness := 0
			if t.troubles.Load() == 0 || t.fast(replica) {
				nearness = 1 + t.byID[replica.Extents[0].Segment].nearness
			}
			if nearness > bestNearness {
				best, bestNearness = replica, nearness
			}
		}
	}
	return best, bestNearness >= 0
}

// slow lists the segments that are slow.
func (t *topology) slow() (ids []wire.SegmentID) {
	if t.troubles.Load() > 0 {
		for _, h := range t.ordered {
			if h.slow.Load() {
				ids = append(ids, h.Id)
			}
		}
	}
	return ids
}

// avoid lists the segments that are down, and those that have failed a call before.
func (t *topology) avoid(failed []wire.SegmentID) []wire.SegmentID {
	ids := slices.Clone(failed)
	if t.troubles.Load() > 0 {
		for _, h := range t.byID {
			if h.down.Load() {
				ids = append(ids, h.Id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
