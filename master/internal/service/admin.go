package service

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// The calls in this file serve the HTTP routes, which have no session. The
// default tenant is "". Each may give ErrNotLeader.

// checkTenant is for the calls that spell out the tenant's name once for each key.
func checkTenant(tenant string) error {
	if len(tenant) > wire.MaxNameLength {
		return fmt.Errorf("%w: the tenant's name has %d bytes; the limit is %d", state.ErrInvalid, len(tenant), wire.MaxNameLength)
	}
	return nil
}

// Keys yields a tenant's keys that start with prefix, in no order. It ends after an error.
func (s *Service) Keys(tenant, prefix string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for list := (&wire.List{Prefix: []byte(prefix)}); ; {
			var listing *wire.Listing
			err := s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
				listing = l.List(tenant, list)
				return true, nil
			})
			if err != nil {
				yield(nil, err)
				return
			}
			for _, key := range listing.Keys.All() {
				if !yield(key, nil) {
					return
				}
			}
			list.Cursor = listing.Cursor
			if list.Cursor == nil {
				return
			}
		}
	}
}

// Description is the answer for one key. It has the object if the status is OK. The object gives segments by
// id; Stats has their names.
type Description struct {
	Status wire.Status
	wire.Object
}

// Describe looks keys up. If lease is set, the values get value leases, and eviction counts them as used.
func (s *Service) Describe(tenant string, keys []string, lease bool) ([]Description, error) {
	lookup := &wire.Lookup{Keys: wire.NewKeys(len(keys), func(i int) string { return keys[i] }), Purpose: wire.Lookup_PURPOSE_VERIFY}
	if lease {
		lookup.Purpose = wire.Lookup_PURPOSE_DESCRIBE
	}
	found, err := &wire.Found{}, cmp.Or(checkTenant(tenant), (&wire.Request{Lookup: lookup}).Check())
	if err == nil {
		err = s.read(func(l *state.Leader, now sys.Time) (bool, error) { return l.Lookup(tenant, lookup, found, now), nil })
	}
	if err != nil {
		return nil, err
	}
	descriptions := make([]Description, len(keys))
	r, decoder := wire.NewReader(found.Objects), wire.NewObjectDecoder(len(keys))
	for i, status := range found.Statuses {
		descriptions[i].Status = wire.Status(status)
		if descriptions[i].Status == wire.Status_STATUS_OK {
			descriptions[i].Object = decoder.Object(&r)
		}
	}
	return descriptions, nil
}

// Prefix says how much of a chain each host has.
func (s *Service) Prefix(tenant string, chain []string) (*wire.Prefix, error) {
	return wire.AskPrefix(chain, func(keys *wire.Keys) (*wire.Prefix, error) {
		defer keys.Recycle()
		return s.prefix(keys, func(*state.Leader) (string, error) { return tenant, checkTenant(tenant) })
	})
}

// Pin returns a status for each of the keys, which are valid.
func (s *Service) Pin(tenant string, pin *wire.Pin) (statuses []byte, err error) {
	if err := checkTenant(tenant); err != nil {
		return nil, err
	}
	err = s.propose(func(p *state.Plan) (err error) {
		statuses, err = p.Pin(tenant, pin)
		return err
	})
	return statuses, err
}

// Clients describes the clients that this member knows of.
func (s *Service) Clients() []*wire.ClientStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.ClientStats()
}

// RemoveAll removes a tenant's values, and returns how many went.
func (s *Service) RemoveAll(tenant string, force bool) (removed uint64, err error) {
	defer func() { s.ledger.note(&s.ledger.RemoveAll, err) }()
	for purge := (&wire.Purge{Force: force}); ; {
		var n uint64
		var next *wire.Cursor
		err = s.propose(func(p *state.Plan) (err error) {
			n, next, err = p.Purge(tenant, purge)
			return err
		})
		if err != nil {
			return removed, err
		}
		removed, purge.Cursor = removed+n, next
		if next == nil {
			return removed, nil
		}
	}
}

// Drain starts to empty the segments with that name.
func (s *Service) Drain(segment string) error {
	return s.propose(func(p *state.Plan) error { return p.Drain(segment) })
}

// DrainReport says what the drains of some segments and disks have moved and lost.
func (s *Service) DrainReport(ids []wire.SegmentID) (report *wire.DrainReport, err error) {
	err = s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
		report = l.DrainReport(ids)
		return true, nil
	})
	return report, err
}
