package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/host"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// MountID names one of a client's segments to that client.
type MountID uint64

// MountOptions describes a further segment.
type MountOptions struct {
	Size int64
	// File, if set, is an existing file whose bytes from Offset on are the memory.
	// They are overwritten. Peers on this host reach them by RDMA or TCP.
	File   string
	Offset int64
}

// mounts is what a client mounts in each new session.
type mounts struct {
	mu     sync.Mutex
	wanted map[MountID]MountOptions
}

func (m *mounts) all() map[MountID]MountOptions {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.wanted)
}

func (m *mounts) add(id MountID, options MountOptions) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted[id] = options
}

func (m *mounts) remove(id MountID) (known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, known = m.wanted[id]
	delete(m.wanted, id)
	return known
}

// Mount adds a segment beside the one of Config.SegmentSize. All of a client's
// segments have its name.
func (c *Client) Mount(ctx context.Context, options MountOptions) (MountID, error) {
	id := MountID(transport.NewID())
	err := c.inSession(ctx, func(s *session) error {
		memory, err := c.prepare(options)
		if err != nil {
			return err
		}
		// Noted only with the mount, or the next session might mount it as well as this call's next try.
		if err = s.mount(ctx, id, memory, func() { c.mounts.add(id, options) }); err != nil {
			go s.insistOnUnmount(memory.ID()) // The master may have mounted it all the same.
			return err
		}
		_ = s.beat(ctx) // The next heartbeat would bring the new topology too.
		return nil
	})
	if err != nil {
		return 0, err
	}
	return id, nil
}

// prepare makes the memory of a mount.
func (c *Client) prepare(options MountOptions) (*segment.Segment, error) {
	kind := segment.Options{File: options.File, Offset: options.Offset}
	if options.File == "" {
		kind.HugePageSize = c.config.HugePageSize
	}
	return c.expose(options.Size, kind)
}

// expose makes new memory that peers can reach.
func (c *Client) expose(size int64, kind segment.Options) (*segment.Segment, error) {
	kind.Logger = c.config.Logger
	memory, err := segment.New(size, kind)
	if err != nil {
		return nil, invalid(err)
	}
	if err := c.engine.Expose(memory); err != nil {
		return nil, errors.Join(invalid(err), memory.Close())
	}
	return memory, nil
}

func (c *Client) free(own *segment.Segment) {
	c.engine.Withdraw(own.ID())
	_ = own.Close()
}

// mount takes over memory, also if it fails, and calls mounted if not. No heartbeat runs
// meanwhile, since that would take a segment which the master does not list yet for a drained one.
func (s *session) mount(ctx context.Context, id MountID, memory *segment.Segment, mounted func()) error {
	described := &pb.Segment{Region: uint64(memory.ID()), Size: uint64(memory.Size()), Address: s.client.Name(), Host: thisHost()}
	err := s.alone(ctx, func() error {
		err := s.client.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) error {
			_, err := master.Mount(ctx, &pb.MountRequest{Session: s.ref, Segment: described})
			return err
		})
		if err == nil {
			s.segments[id] = memory
			mounted()
		}
		return err
	})
	if err != nil {
		s.client.free(memory)
	}
	return err
}

// thisHost is equal for clients that fail together. Without /proc all such
// clients count as one host, which only makes replicas avoid them more.
func thisHost() string {
	id, _ := host.BootID()
	return id
}

// Unmount ends a segment that Mount added, and frees its memory. For up to grace
// it first moves the segment's values away, as Drain does. After an error the
// segment goes as soon as a master answers.
func (c *Client) Unmount(ctx context.Context, id MountID, grace time.Duration) error {
	if !c.mounts.remove(id) {
		return ErrNoSegment
	}
	return c.inSession(ctx, func(s *session) error {
		err := s.retire(ctx, id, grace)
		if err != nil {
			go func() {
				if memory, _ := s.memoryOf(s.life, id); memory != nil {
					s.insistOnUnmount(memory.ID())
				}
			}()
		}
		return err
	})
}

func (s *session) retire(ctx context.Context, id MountID, grace time.Duration) error {
	memory, err := s.memoryOf(ctx, id)
	if memory == nil {
		return err
	}
	region := memory.ID()
	if grace > 0 {
		err = s.unmount(ctx, region, true)
	}
	for end := time.Now().Add(grace); err == nil && time.Now().Before(end) && s.topology.Load().has(region); {
		if err = sleep(ctx, drainPoll); err == nil {
			err = s.beat(ctx)
		}
	}
	if err == nil {
		err = s.unmount(ctx, region, false)
	}
	if err != nil {
		return err
	}
	defer s.client.free(memory) // The heartbeat only starts that, and a file may be mounted again at once.
	return s.beat(ctx)
}

// memoryOf gives nil for a segment that the session does not have.
func (s *session) memoryOf(ctx context.Context, id MountID) (memory *segment.Segment, err error) {
	err = s.alone(ctx, func() error {
		memory = s.segments[id]
		return nil
	})
	return memory, err
}

func (s *session) unmount(ctx context.Context, region transport.RegionID, drain bool) error {
	return s.client.link.Control(ctx, func(ctx context.Context, master pb.ControlClient) error {
		_, err := master.Unmount(ctx, &pb.UnmountRequest{Session: s.ref, Region: uint64(region), Drain: drain})
		return err
	})
}

func (s *session) insistOnUnmount(region transport.RegionID) {
	for errors.Is(s.unmount(s.life, region, false), masterlink.ErrUnavailable) {
		if sleep(s.life, rejoinPause) != nil {
			return
		}
	}
}

func (t *topology) has(region transport.RegionID) bool {
	return slices.ContainsFunc(t.ordered, func(h *holder) bool { return h.Region == uint64(region) })
}

// dropUnmounted frees the segments that the master no longer has. The caller holds s.beating.
func (s *session) dropUnmounted() {
	for id, memory := range s.segments {
		if s.topology.Load().has(memory.ID()) {
			continue
		}
		delete(s.segments, id)
		if s.client.mounts.remove(id) {
			s.client.config.Logger.Info("this client's segment has been drained and unmounted", "client", s.client.Name())
		}
		go s.client.free(memory) // Unmapping a large segment must not delay a heartbeat.
	}
}
