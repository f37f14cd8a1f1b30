package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/transport"
)

const probePause = 250 * time.Millisecond

// topology is the mounted segments. It is replaced, never changed.
type topology struct {
	version  uint64
	byID     map[object.SegmentID]*holder
	ordered  []*holder // the segments; byID has the disks too
	capacity uint64
	downs    *atomic.Int64 // the session's count of holders that are down
}

// holder is a segment or a disk, and the way to it.
type holder struct {
	*pb.Segment
	peer *engine.Peer
	disk *disk.Remote // nil for a segment
	// nearness is 2 for the client's own segment, 1 on its host, else 0.
	nearness int
	// down is set from a failed transfer until the holder answers a probe. Calls
	// go round it meanwhile, so that only the first waits for a timeout.
	down atomic.Bool

	mounted context.Context
	unmount context.CancelFunc
}

func (h *holder) close() {
	h.unmount()
	h.peer.Close()
	if h.disk != nil {
		h.disk.Close()
	}
}

func (s *session) setTopology(update *pb.Topology) {
	old, here := s.topology.Load(), thisHost()
	next := &topology{version: update.Version, byID: make(map[object.SegmentID]*holder, len(update.Segments)), downs: old.downs}
	for _, seg := range update.Segments {
		h := old.byID[seg.Id]
		if h == nil {
			h = s.newHolder(seg, here)
			h.peer.Prepare(transport.RegionID(seg.Region))
		}
		next.byID[seg.Id], next.ordered = h, append(next.ordered, h)
		next.capacity += seg.Size
	}
	for _, described := range update.Disks {
		h := old.byID[described.Id]
		if h == nil || h.Session != described.Session {
			h = s.newHolder(described, here)
			h.disk = &disk.Remote{Address: h.Address, Disk: h.Region, Copy: h.peer.Read, Security: s.client.config.Engine.Security,
				Stall: cmp.Or(s.client.config.Engine.StallTimeout, time.Second)}
		}
		next.byID[h.Id] = h
	}
	s.topology.Store(next)
	for _, h := range old.byID {
		if next.byID[h.Id] != h {
			go h.close() // It waits for copies and unmaps, which must not delay a heartbeat.
		}
	}
}

func (s *session) newHolder(seg *pb.Segment, here string) *holder {
	h := &holder{Segment: seg, peer: s.client.engine.Peer(seg.Address, transport.Writer{Cluster: s.ref.Cluster, Session: s.ref.Id})}
	h.mounted, h.unmount = context.WithCancel(s.life)
	switch {
	case seg.Address == s.client.Name():
		h.nearness = 2
	case seg.Host == here:
		h.nearness = 1
	}
	return h
}

// covering returns a topology at least as new as the answer that gave n objects.
// A segment or a disk that it still lacks has gone since.
func (s *session) covering(ctx context.Context, n int, at func(i int) *object.Object) (*topology, error) {
	t := s.topology.Load()
	for i := range n {
		if !t.covers(at(i)) {
			err := s.beat(ctx)
			return s.topology.Load(), err
		}
	}
	return t, nil
}

func (t *topology) covers(o *object.Object) bool {
	for _, replica := range o.Replicas {
		if slices.ContainsFunc(replica.Extents, func(e object.Extent) bool { return t.byID[e.Segment] == nil }) {
			return false
		}
	}
	return !o.Spilled() || t.byID[o.OnDisk.Disk] != nil
}

// coveringSpace is covering for n lists of reservations.
func (s *session) coveringSpace(ctx context.Context, n int, replicas func(i int) []object.Replica) (*topology, error) {
	var o object.Object
	return s.covering(ctx, n, func(i int) *object.Object {
		o.Replicas = replicas(i)
		return &o
	})
}

// diskOf returns the disk that has a copy of o, unless that is gone or down.
func (t *topology) diskOf(o *object.Object) *holder {
	if h := t.byID[o.OnDisk.Disk]; h != nil && h.disk != nil && !h.down.Load() {
		return h
	}
	return nil
}

// usable reports whether all of a replica's holders are mounted and not down.
func (t *topology) usable(replica object.Replica) bool {
	return !slices.ContainsFunc(replica.Extents, func(e object.Extent) bool {
		h := t.byID[e.Segment]
		return h == nil || h.down.Load()
	})
}

// avoid lists the segments that are down, and those that have failed a call before.
func (t *topology) avoid(failed []object.SegmentID) []object.SegmentID {
	ids := slices.Clone(failed)
	if t.downs.Load() > 0 {
		for _, h := range t.byID {
			if h.down.Load() {
				ids = append(ids, h.Id)
			}
		}
	}
	return ids
}

// giveUpOn marks a holder as down until it answers again.
func (s *session) giveUpOn(h *holder, cause error) {
	if h.mounted.Err() != nil || !h.down.CompareAndSwap(false, true) {
		return
	}
	downs := s.topology.Load().downs
	downs.Add(1)
	s.client.config.Logger.Warn("a holder does not answer; calls go round it until it does", "holder", h.Address, "error", cause)
	go func() {
		if h.disk == nil && errors.Is(cause, transport.ErrNoRegion) {
			<-h.mounted.Done() // Whoever answers there now, this memory is gone for good.
		}
		h.settle()
		h.down.Store(false)
		downs.Add(-1)
	}()
}

// settle returns once no write that has failed can still land on the segment,
// or once the segment or the session is gone.
func (h *holder) settle() {
	for h.mounted.Err() == nil && h.peer.Settle(h.mounted) != nil {
		_ = sleep(h.mounted, probePause)
	}
}
