package client

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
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
	mu     sys.Mutex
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
		memory, err := c.newMemory(ctx, options)
		if err != nil {
			return err
		}
		// The mount is noted only once it has succeeded. Otherwise the next session might mount
		// it by itself, and this call's next try a second time.
		if err = s.holding.mount(ctx, id, memory, func() { c.mounts.add(id, options) }); err != nil {
			go s.holding.insistOnUnmount(memory.ID()) // The master may have mounted it all the same.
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

// newMemory makes the memory of a mount, or takes up a kept segment.
func (c *Client) newMemory(ctx context.Context, options MountOptions) (_ *segment.Segment, err error) {
	if options.File != "" {
		return c.expose(options.Size, segment.Options{File: options.File, Offset: options.Offset})
	}
	var kind segment.Options
	if c.config.SegmentDir != "" {
		if kind.Folder, err = c.keepingFolder(ctx); err != nil {
			return nil, err
		}
		c.keeps.Store(kind.Folder != nil)
	}
	kind.HugePageSize = c.config.HugePageSize
	return c.expose(options.Size, kind)
}

// expose makes new memory that peers can reach.
func (c *Client) expose(size int64, kind segment.Options) (*segment.Segment, error) {
	kind.Logger = c.config.Logger
	memory, err := segment.New(size, kind)
	if errors.Is(err, ErrUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil, err // It had to ask the master.
	} else if err != nil {
		return nil, invalid(err)
	}
	if err := c.engine.Expose(memory); err != nil {
		return nil, errors.Join(invalid(err), memory.Close())
	}
	return memory, nil
}

func (c *Client) free(own *segment.Segment) {
	c.engine.Withdraw(own.ID())
	// A copy may hold on to it for a moment. The next session would then find the file taken, and make another.
	if _ = own.Close(); own.Kept() {
		<-own.Released()
	}
}

// Unmount ends a segment that Mount added, and frees its memory. For up to grace
// it first moves the segment's values away, as Drain does. After an error the
// segment goes as soon as a master answers.
func (c *Client) Unmount(ctx context.Context, id MountID, grace time.Duration) error {
	if !c.mounts.remove(id) {
		return ErrNoSegment
	}
	return c.inSession(ctx, func(s *session) error {
		err := s.holding.retire(ctx, id, grace)
		if err != nil {
			go func() {
				if memory, _ := s.holding.memoryOf(s.life, id); memory != nil {
					s.holding.insistOnUnmount(memory.ID())
				}
			}()
		}
		return err
	})
}
