package client

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// holding is a client's role as a holder, for the length of one session. It keeps the
// mounted memory, cuts off the writers whose sessions have ended, and makes the copies
// that the master orders (copier.go). Puts and gets never touch it.
type holding struct {
	session *session
	client  *Client
	copying atomic.Bool // set while the copier runs

	// These are guarded by session.alone.
	segments map[MountID]*segment.Segment
	roster   *wire.Roster // nil until the first comes
	// unchecked is set while a segment has not been looked for in the topology, which may already show it drained.
	unchecked bool
}

// mount offers memory to the master as a segment, and calls mounted if that succeeds. It owns the memory from
// then on, and frees it if it fails.
//
// Invariant: a segment is in h.segments only for heartbeats that began after the master had mounted it. An
// earlier one could find it missing from the topology, take it for drained, and free it. Heartbeats do go
// on while the mount waits for the log. See TestHeartbeatsGoOnWhileAMountWaits.
func (h *holding) mount(ctx context.Context, id MountID, memory *segment.Segment, mounted func()) error {
	described := &wire.Segment{Region: uint64(memory.ID()), Size: uint64(memory.Size()), Address: h.client.Name(), Host: thisHost()}
	err := h.client.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.Mount(ctx, &wire.MountRequest{Session: h.session.ref, Segment: described, Kept: memory.Kept(), Resumes: uint64(memory.Resumes())})
		return err
	})
	if err == nil {
		err = h.session.alone(ctx, func() error {
			h.segments[id], h.unchecked = memory, true
			mounted()
			return nil
		})
	}
	if err != nil {
		// Invariant: no fence is reported for a segment that was taken up unless its file is in view. The master may have given
		// this session the segment, so the session ends. That also keeps the values. See TestACancelledMountLeavesAKeptSegmentAlone.
		if memory.Resumes() != 0 {
			h.session.close()
		}
		h.client.free(memory)
	}
	return err
}

// thisHost names the machine by its boot id, so that clients which fail together have the same name. Clients
// without /proc all count as one host, which only makes the master spread replicas away from them more.
func thisHost() string {
	id, _ := sys.BootID()
	return id
}

// describe adds to a heartbeat which writers this holder has cut off.
func (h *holding) describe(request *wire.HeartbeatRequest) {
	if h.roster != nil {
		request.Roster, request.StillWriting = h.roster.Version, h.fence()
	}
}

func (h *holding) fence() (stillWriting []uint64) {
	r := h.roster
	return h.client.engine.Fence(transport.Roster{Cluster: h.session.ref.Cluster, Version: r.Version, Next: r.Next, Live: r.Live})
}

// follow acts on the answer to a heartbeat. The session must have installed the answer's topology first.
func (h *holding) follow(reply *wire.HeartbeatReply) {
	if reply.Topology != nil || h.unchecked {
		h.unchecked = false
		h.dropUnmounted()
	}
	if reply.Copies {
		h.startCopier()
	}
	if reply.Roster != nil {
		h.roster = reply.Roster
		h.fence()
	}
}

// dropUnmounted frees the segments that the master no longer has.
func (h *holding) dropUnmounted() {
	for id, memory := range h.segments {
		if h.listed(memory.ID()) {
			continue
		}
		delete(h.segments, id)
		if h.client.mounts.remove(id) {
			h.client.config.Logger.Info("this client's segment has been drained and unmounted", "client", h.client.Name())
		}
		memory.Discard()
		go h.client.free(memory) // Unmapping a large segment must not delay a heartbeat.
	}
}

// listed reports whether the latest topology has a region.
func (h *holding) listed(region transport.RegionID) bool {
	return slices.ContainsFunc(h.session.topology.Load().ordered, func(seg *holder) bool { return seg.Region == uint64(region) })
}

// retire drains a segment for up to grace, then unmounts it and frees its memory.
func (h *holding) retire(ctx context.Context, id MountID, grace time.Duration) error {
	memory, err := h.memoryOf(ctx, id)
	if memory == nil {
		return err
	}
	region := memory.ID()
	if grace > 0 {
		err = h.unmount(ctx, region, true)
	}
	for end := time.Now().Add(grace); err == nil && time.Now().Before(end) && h.listed(region); {
		if err = sys.Sleep(ctx, drainPoll); err == nil {
			err = h.session.beat(ctx)
		}
	}
	if err == nil {
		err = h.unmount(ctx, region, false)
	}
	if err != nil {
		return err
	}
	memory.Discard() // The session may end before the heartbeat does this.
	// The heartbeat frees the memory only in the background, and a file may be mounted again at once.
	defer h.client.free(memory)
	return h.session.beat(ctx)
}

// regions lists the segments that are mounted in this session.
func (h *holding) regions(ctx context.Context) (regions []uint64, err error) {
	err = h.session.alone(ctx, func() error {
		for _, memory := range h.segments {
			regions = append(regions, uint64(memory.ID()))
		}
		return nil
	})
	return regions, err
}

// memoryOf gives nil for a segment that is not mounted in this session.
func (h *holding) memoryOf(ctx context.Context, id MountID) (memory *segment.Segment, err error) {
	err = h.session.alone(ctx, func() error {
		memory = h.segments[id]
		return nil
	})
	return memory, err
}

func (h *holding) unmount(ctx context.Context, region transport.RegionID, drain bool) error {
	return h.client.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.Unmount(ctx, &wire.UnmountRequest{Session: h.session.ref, Region: uint64(region), Drain: drain})
		return err
	})
}

// insistOnUnmount tries until a master answers or the session ends.
func (h *holding) insistOnUnmount(region transport.RegionID) {
	for errors.Is(h.unmount(h.session.life, region, false), masterlink.ErrUnavailable) {
		if sys.Sleep(h.session.life, rejoinPause) != nil {
			return
		}
	}
}

func (h *holding) close() {
	for _, memory := range h.segments {
		h.client.free(memory)
	}
	clear(h.segments)
}
