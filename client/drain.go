package client

import (
	"context"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const drainPoll = 50 * time.Millisecond

// Drain moves the values of the named segment to other holders, as far as they
// have free space, and returns when the segment is unmounted. Pinned values may
// evict others to find room. The segment's client lives on without it.
//
// The drain goes on if ctx ends first. A name that is not mounted is drained already.
func (c *Client) Drain(ctx context.Context, segment string) error {
	return c.inSession(ctx, func(s *session) error {
		err := c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
			_, err := master.Drain(ctx, &wire.DrainRequest{Segment: segment})
			return err
		})
		if err == nil {
			err = s.beat(ctx)
		}
		// The wait is for the ids that have the name now. A holder that comes back under it has new ones.
		draining := slices.DeleteFunc(slices.Clone(s.topology.Load().ordered), func(h *holder) bool { return h.Address != segment })
		for err == nil && slices.ContainsFunc(draining, func(h *holder) bool { return s.topology.Load().byID[h.Id] != nil }) {
			if err = sys.Sleep(ctx, drainPoll); err == nil {
				err = s.beat(ctx)
			}
		}
		return err
	})
}
