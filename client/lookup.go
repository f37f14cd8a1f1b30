package client

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// location is the master's answer for one key.
type location struct {
	wire.Object
	err error
}

// ask looks up at most wire.MaxKeys valid keys.
func (s *session) ask(ctx context.Context, lookup *wire.Lookup, failed []wire.SegmentID) (*wire.Found, error) {
	s.client.expectCalls()
	lookup.Avoid = s.topology.Load().avoid(failed)
	found, err := s.client.masters.Lookup(ctx, s.ref, lookup)
	if err == nil && len(found.GetStatuses()) != lookup.Keys.Len() {
		err = errBadReply
	}
	return found, err
}

// locate is ask with the objects decoded. It also returns the read window.
func (s *session) locate(ctx context.Context, keys *wire.Keys, purpose wire.Lookup_Purpose, failed []wire.SegmentID) (
	[]location, time.Duration, error,
) {
	found, err := s.ask(ctx, &wire.Lookup{Keys: keys, Purpose: purpose}, failed)
	if err != nil {
		return nil, 0, err
	}
	locations := make([]location, keys.Len())
	r, decoder := wire.NewReader(found.Objects), wire.NewObjectDecoder(keys.Len())
	for i, status := range found.Statuses {
		locations[i].err = statusError(status)
		if locations[i].err == nil {
			locations[i].Object = decoder.Object(&r)
		}
	}
	if r.Err() != nil {
		return nil, 0, errBadReply
	}
	return locations, time.Duration(found.WindowNs), nil
}

// inBatches splits items 0 to n-1 into batches that fit a request, and calls run for each in the current
// session. An item that check refuses goes to fail instead. run returns the items that it has not finished. If
// the session has ended they are run again in the next one, and otherwise they go to fail with run's error.
func (c *Client) inBatches(ctx context.Context, n int, check func(i int) error, fail func(i int, err error),
	run func(s *session, batch []int) (left []int, err error),
) {
	valid := make([]int, 0, n)
	for i := range n {
		if err := check(i); err != nil {
			fail(i, err)
		} else {
			valid = append(valid, i)
		}
	}
	for batch := range slices.Chunk(valid, wire.MaxKeys) {
		err := c.inSession(ctx, func(s *session) (err error) {
			batch, err = run(s, batch)
			return err
		})
		for _, i := range batch {
			fail(i, err)
		}
	}
}

func keysOf(keys []string, batch []int) *wire.Keys {
	return wire.NewKeys(len(batch), func(j int) string { return keys[batch[j]] })
}

// Keys yields the tenant's keys that start with prefix, in no order and without
// leasing them. It reads the master's whole index, in steps. A key that is put or
// removed meanwhile may be left out, and after a change of leader keys come again.
// An error is the last thing yielded.
func (c *Client) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for list := (&wire.List{Prefix: []byte(prefix)}); ; {
			var listing *wire.Listing
			err := c.inSession(ctx, func(s *session) (err error) {
				if listing, err = c.masters.List(ctx, s.ref, list); err == nil && listing.Check() != nil {
					err = errBadReply
				}
				return err
			})
			if err != nil {
				yield("", err)
				return
			}
			for _, key := range listing.GetKeys().All() {
				if !yield(string(key), nil) {
					return
				}
			}
			list.Cursor = listing.GetCursor()
			if list.Cursor == nil {
				return
			}
		}
	}
}

// Info describes a value.
type Info struct {
	Size int64
	// Version is unique to one put. See Read.Version.
	Version uint64
	// Replicas lists the copies in memory that are within reach.
	Replicas []Replica
	// Disk names the holder that has a copy on its disk, if one is within reach.
	Disk string
	Err  error
}

// Replica is one copy of a value: its extents, joined in order.
type Replica struct{ Extents []Extent }

// Extent is a span of the segment with that name.
type Extent struct {
	Segment        string
	Offset, Length int64
}

// Stat describes each key's value, and leases it.
func (c *Client) Stat(ctx context.Context, keys ...string) []Info {
	infos := make([]Info, len(keys))
	c.inBatches(ctx, len(keys), func(i int) error { return checkReadKey(keys[i]) }, func(i int, err error) { infos[i].Err = err },
		func(s *session, batch []int) ([]int, error) {
			locations, _, err := s.locate(ctx, keysOf(keys, batch), wire.Lookup_PURPOSE_DESCRIBE, nil)
			if err != nil {
				return batch, err
			}
			t, err := s.covering(ctx, len(batch), func(j int) *wire.Object { return &locations[j].Object })
			if err != nil {
				return batch, err
			}
			for j, i := range batch {
				infos[i] = t.describe(&locations[j])
			}
			return nil, nil
		})
	return infos
}

// StatForRead is Stat as the first half of a get, whose ranges are then read with
// Read.Version. The keys that it does not find get no second half, so the metrics count
// them as missed gets.
func (c *Client) StatForRead(ctx context.Context, keys ...string) []Info {
	infos := c.Stat(ctx, keys...)
	c.meter.countStats(infos)
	return infos
}

func (t *topology) describe(at *location) Info {
	if at.err != nil {
		return Info{Err: at.err}
	}
	info := Info{Size: int64(at.Size()), Version: at.Version}
	for _, replica := range at.Replicas {
		if t.usable(replica) {
			extents := make([]Extent, len(replica.Extents))
			for i, e := range replica.Extents {
				extents[i] = Extent{t.byID[e.Segment].Address, int64(e.Offset), int64(e.Length)}
			}
			info.Replicas = append(info.Replicas, Replica{extents})
		}
	}
	if h := t.diskOf(&at.Object); h != nil {
		info.Disk = h.Address
	} else if info.Replicas == nil {
		return Info{Err: ErrUnreachable}
	}
	return info
}

// checkReadKey returns ErrNotFound for a key that could never be stored, so that reading it is a miss.
func checkReadKey(key string) error {
	if checkKey(key) != nil {
		return ErrNotFound
	}
	return nil
}
