package client

import (
	"context"
	"fmt"

	"github.com/mooncake/mooncake/internal/wire"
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
	return c.remove(ctx, keys, &wire.Remove{Force: options.Force})
}

// ClearReplicas removes each key's replica on the named segment, or all its
// replicas if the name is empty. It takes only values that are not leased and
// that this client has put since it last joined; for others it gives ErrNotFound.
func (c *Client) ClearReplicas(ctx context.Context, keys []string, segment string) []error {
	return c.remove(ctx, keys, &wire.Remove{Own: true, Segment: segment})
}

func (c *Client) remove(ctx context.Context, keys []string, request *wire.Remove) []error {
	return c.changeEach(ctx, keys, func(s *session, batch *wire.Keys) ([]byte, error) {
		request.Keys = batch
		outcome, err := s.change(ctx, &wire.Change{Remove: request})
		return outcome.GetRemoved(), err
	})
}

// changeEach makes a change to stored keys, in batches, and repeats it for those whose status asks for that.
func (c *Client) changeEach(ctx context.Context, keys []string, change func(*session, *wire.Keys) (statuses []byte, err error)) []error {
	errs := make([]error, len(keys))
	c.inBatches(ctx, len(keys), func(i int) error { return checkReadKey(keys[i]) }, func(i int, err error) { errs[i] = err },
		func(s *session, batch []int) ([]int, error) {
			for len(batch) > 0 {
				statuses, err := change(s, keysOf(keys, batch))
				if err != nil {
					return batch, err
				}
				again := batch[:0]
				for j, i := range batch {
					if wire.Status(statuses[j]) == wire.Status_STATUS_AGAIN {
						again = append(again, i)
					} else {
						errs[i] = statusError(statuses[j])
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
	return c.RemoveMatching(ctx, "", options)
}

// RemoveMatching is RemoveAll for the keys in which a regular expression, in the
// syntax of package regexp, finds a match.
func (c *Client) RemoveMatching(ctx context.Context, pattern string, options RemoveOptions) (removed int64, err error) {
	if err := wire.CheckPattern(pattern); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	err = c.inSession(ctx, func(s *session) error {
		for purge := (&wire.Purge{Force: options.Force, Pattern: pattern}); ; {
			outcome, err := s.change(ctx, &wire.Change{Purge: purge})
			removed += int64(outcome.GetPurged())
			purge.Cursor = outcome.GetCursor()
			if purge.Cursor == nil {
				return err
			}
		}
	})
	return removed, err
}
