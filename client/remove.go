package client

import (
	"context"

	"github.com/mooncake/mooncake/internal/pb"
)

// RemoveOptions says which values a removal may take.
type RemoveOptions struct {
	// Force removes leased values too. Their readers still get right bytes or an error.
	Force bool
}

// Remove removes a key's value.
func (c *Client) Remove(ctx context.Context, key string, options RemoveOptions) error {
	return c.RemoveBatch(ctx, []string{key}, options)[0]
}

// RemoveBatch removes values, and returns an error or nil for each key.
func (c *Client) RemoveBatch(ctx context.Context, keys []string, options RemoveOptions) []error {
	errs := make([]error, len(keys))
	c.inBatches(ctx, len(keys), func(i int) error { return checkReadKey(keys[i]) }, func(i int, err error) { errs[i] = err },
		func(s *session, batch []int) ([]int, error) {
			for len(batch) > 0 {
				outcome, err := s.change(ctx, &pb.Change{Remove: &pb.Remove{Keys: keysOf(keys, batch), Force: options.Force}})
				if err != nil {
					return batch, err
				}
				again := batch[:0]
				for j, i := range batch {
					if pb.Status(outcome.Removed[j]) == pb.Status_STATUS_AGAIN {
						again = append(again, i)
					} else {
						errs[i] = statusError(outcome.Removed[j])
					}
				}
				batch = again
			}
			return nil, nil
		})
	return errs
}

// RemoveAll removes the tenant's values, except leased ones unless forced, and
// returns how many went. It works in steps; a value put meanwhile may stay.
func (c *Client) RemoveAll(ctx context.Context, options RemoveOptions) (removed int64, err error) {
	err = c.inSession(ctx, func(s *session) error {
		for purge := (&pb.Purge{Force: options.Force}); ; {
			outcome, err := s.change(ctx, &pb.Change{Purge: purge})
			removed += int64(outcome.GetPurged())
			if purge.Cursor = outcome.GetCursor(); purge.Cursor == nil {
				return err
			}
		}
	})
	return removed, err
}
