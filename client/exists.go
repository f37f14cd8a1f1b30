// This file has the existence checks. An engine's scheduler waits for them, and with it every running stream. So unlike
// other calls they do not sit out an outage: a miss costs only the time to compute one prompt.

package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// checkTimeout outlasts a failover. It applies unless Config.Timeout is given.
	checkTimeout = 2 * time.Second
	// recheckPause keeps awaitAnswer from spinning on calls that fail at once.
	recheckPause = 20 * time.Millisecond
)

// checker is what a client keeps for its existence checks.
type checker struct {
	impatient bool        // whether checkTimeout applies
	gaveUp    atomic.Bool // set from when a check has timed out until a master answers
}

// Exists reports for each key whether a get would find it, and leases those
// that it finds. A key that cannot be stored is absent. Holders start to load the
// values before the first absent key, if those are only on their disks.
//
// Unless Config.Timeout is given, it fails with ErrUnavailable once no master has
// answered for 2s. Further checks then fail at once, until one does.
func (c *Client) Exists(ctx context.Context, keys ...string) ([]bool, error) {
	return c.exists(ctx, keys, wire.Lookup_PURPOSE_EXISTS)
}

// Peek is Exists, but grants no value lease, and eviction does not count it as a use.
func (c *Client) Peek(ctx context.Context, keys ...string) ([]bool, error) {
	return c.exists(ctx, keys, wire.Lookup_PURPOSE_PEEK)
}

func (c *Client) exists(ctx context.Context, keys []string, purpose wire.Lookup_Purpose) ([]bool, error) {
	present, valid := make([]bool, len(keys)), make([]int, 0, len(keys))
	for i, key := range keys {
		if checkKey(key) == nil {
			valid = append(valid, i)
		}
	}
	for batch := range slices.Chunk(valid, wire.MaxKeys) {
		statuses, err := c.check(ctx, &wire.Lookup{Keys: keysOf(keys, batch), Purpose: purpose})
		if err != nil {
			return nil, err
		}
		for j, i := range batch {
			present[i] = wire.Status(statuses[j]) == wire.Status_STATUS_OK
		}
	}
	return present, nil
}

// CountLeading returns how many keys are present before the first that is not,
// and leases only those. It gives up on a master as Exists does.
func (c *Client) CountLeading(ctx context.Context, keys ...string) (n int, err error) {
	if bad := slices.IndexFunc(keys, func(key string) bool { return checkKey(key) != nil }); bad >= 0 {
		keys = keys[:bad]
	}
	if c.life.Err() != nil {
		return 0, ErrClosed
	}
	for batch := range slices.Chunk(keys, wire.MaxKeys) {
		packed := wire.NewKeys(len(batch), func(i int) string { return batch[i] })
		statuses, err := c.check(ctx, &wire.Lookup{Keys: packed, Purpose: wire.Lookup_PURPOSE_EXISTS, Leading: true})
		if err != nil {
			return n, err
		}
		for _, status := range statuses {
			if wire.Status(status) != wire.Status_STATUS_OK {
				return n, nil
			}
			n++
		}
	}
	return n, nil
}

// check returns the status of each key of a lookup, and recycles the keys.
func (c *Client) check(ctx context.Context, lookup *wire.Lookup) ([]byte, error) {
	defer lookup.Keys.Recycle()
	lookup.ListOnDisk = lookup.Purpose == wire.Lookup_PURPOSE_EXISTS
	if !c.checker.impatient {
		return c.statuses(ctx, lookup)
	}
	if c.checker.gaveUp.Load() && c.life.Err() == nil {
		return nil, c.noAnswer()
	}
	bounded, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	statuses, err := c.statuses(bounded, lookup)
	if !errors.Is(err, context.DeadlineExceeded) || bounded.Err() == nil || ctx.Err() != nil {
		return statuses, err
	}
	if !c.checker.gaveUp.Swap(true) {
		go c.awaitAnswer()
	}
	return nil, c.noAnswer()
}

func (c *Client) statuses(ctx context.Context, lookup *wire.Lookup) (statuses []byte, err error) {
	err = c.inSession(ctx, func(s *session) error {
		found, err := s.ask(ctx, lookup, nil)
		if statuses = found.GetStatuses(); len(found.GetOnDisk()) > 0 {
			s.loadAhead(found.OnDisk)
		}
		return err
	})
	return statuses, err
}

// awaitAnswer makes empty checks until a master answers one, or the client closes.
func (c *Client) awaitAnswer() {
	defer c.checker.gaveUp.Store(false)
	for {
		if _, err := c.statuses(c.life, &wire.Lookup{}); err == nil || sys.Sleep(c.life, recheckPause) != nil {
			return
		}
	}
}

func (c *Client) noAnswer() error {
	return fmt.Errorf("%w at %v within %v, so existence checks fail until one does; check the masters and the network, "+
		"or set MC_RPC_TIMEOUT_MS to wait for longer", ErrUnavailable, c.config.Masters, checkTimeout)
}
