// This file has the calls for routers, which choose an engine for a prompt and move no values.

package client

import (
	"context"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

var errOldMaster = fmt.Errorf("%w: the master's release does not have this call; upgrade the masters", ErrInvalid)

// HostPrefix says how many leading keys of a chain one host has.
type HostPrefix struct {
	// Host is the address that its holders advertise, without a port.
	Host string
	// Blocks counts the keys in memory or on disk. Memory and Disk each count that tier alone.
	Blocks, Memory, Disk int
}

// Prefix says how many leading keys of a chain can be read, and how many of them each host has, most first.
// It grants no value lease, and eviction does not count it as a use.
func (c *Client) Prefix(ctx context.Context, keys ...string) (blocks int, hosts []HostPrefix, err error) {
	prefix, err := wire.AskPrefix(keys, func(part *wire.Keys) (prefix *wire.Prefix, err error) {
		defer part.Recycle()
		err = c.inSession(ctx, func(s *session) (err error) {
			if prefix, err = c.masters.Prefix(ctx, s.ref, part); err == nil && prefix == nil {
				return errOldMaster
			}
			return err
		})
		return prefix, err
	})
	for _, h := range prefix.GetHosts() {
		hosts = append(hosts, HostPrefix{h.Host, int(h.Blocks), int(h.Memory), int(h.Disk)})
	}
	return int(prefix.GetBlocks()), hosts, err
}

// Pin gives stored values a soft pin for a term from now, in place of any that they have. A term of 0 ends their
// pins. A value that is only on disk comes back to memory. It returns an error or nil for each key.
func (c *Client) Pin(ctx context.Context, keys []string, term time.Duration) []error {
	return c.changeEach(ctx, keys, func(s *session, batch *wire.Keys) ([]byte, error) {
		outcome, err := s.change(ctx, &wire.Change{Pin: &wire.Pin{Keys: batch, TermNs: int64(term)}})
		if err == nil && len(outcome.Pinned) != batch.Len() {
			err = errOldMaster
		}
		return outcome.GetPinned(), err
	})
}
