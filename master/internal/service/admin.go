package service

import (
	"iter"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/state"
)

// The calls in this file serve the HTTP routes, which have no session. The
// default tenant is "". Each may give ErrNotLeader.

// Keys yields a tenant's keys that start with prefix, in no order. It ends after an error.
func (s *Service) Keys(tenant, prefix string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for list := (&pb.List{Prefix: []byte(prefix)}); ; {
			var listing *pb.Listing
			err := s.read(func(clock.Time) (bool, error) {
				listing = s.state.List(tenant, list, s.term)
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
			if list.Cursor = listing.Cursor; list.Cursor == nil {
				return
			}
		}
	}
}

// Description has the key's object if its status is OK. Stats names the segments.
type Description struct {
	Status pb.Status
	object.Object
}

// Describe looks keys up. With lease, that counts as a use of them.
func (s *Service) Describe(tenant string, keys []string, lease bool) ([]Description, error) {
	lookup := &pb.Lookup{Keys: pb.NewKeys(len(keys), func(i int) string { return keys[i] }), Purpose: pb.Lookup_PURPOSE_VERIFY}
	if lease {
		lookup.Purpose = pb.Lookup_PURPOSE_DESCRIBE
	}
	found, err := &pb.Found{}, (&pb.Request{Lookup: lookup}).Check()
	if err == nil {
		err = s.read(func(now clock.Time) (bool, error) { return s.state.Lookup(tenant, lookup, found, now), nil })
	}
	if err != nil {
		return nil, err
	}
	descriptions := make([]Description, len(keys))
	r, decoder := codec.NewReader(found.Objects), object.NewDecoder(len(keys))
	for i, status := range found.Statuses {
		if descriptions[i].Status = pb.Status(status); descriptions[i].Status == pb.Status_STATUS_OK {
			descriptions[i].Object = decoder.Object(&r)
		}
	}
	return descriptions, nil
}

// RemoveAll removes a tenant's values, and returns how many went.
func (s *Service) RemoveAll(tenant string, force bool) (removed uint64, err error) {
	defer func() { s.ledger.note(&s.ledger.RemoveAll, err) }()
	for purge := (&pb.Purge{Force: force}); ; {
		var n uint64
		var next *pb.Cursor
		err = s.propose(func(p *state.Plan) (err error) {
			n, next, err = p.Purge(tenant, purge)
			return err
		})
		if err != nil {
			return removed, err
		}
		if removed, purge.Cursor = removed+n, next; next == nil {
			return removed, nil
		}
	}
}

// Drain starts to empty the segments with that name.
func (s *Service) Drain(segment string) error {
	return s.propose(func(p *state.Plan) error { return p.Drain(segment) })
}
