package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// Item is a value to store: its slices, joined in order.
type Item struct {
	Key    string
	Slices [][]byte
	// Group names a value group, whose values share their leases and are evicted together. Empty means none.
	Group string
}

// PutOptions says how values are placed and kept. The zero value is one
// replica, anywhere, not pinned.
type PutOptions struct {
	// Replicas go on distinct segments, and on distinct hosts where they can. If
	// fewer fit, the put succeeds with at least one. 0 means 1.
	Replicas int
	// PreferredSegments names segments to try first. Unknown and full ones are skipped.
	PreferredSegments []string
	// HardPin keeps the values until they are removed or their holders go.
	HardPin bool
	// SoftPin makes the values the last to be evicted. It lasts for SoftPinTTL or, if that is 0, for the
	// master's default.
	SoftPin    bool
	SoftPinTTL time.Duration
	// Replace stores a value also if its key has one, leased or not. The new value inherits the old one's
	// value group, its hard pin and, unless EndSoftPin is set, its soft pin.
	Replace    bool
	EndSoftPin bool
	// Conversation, if set, names the conversation that the values continue. Eviction then
	// favours its earlier values for as long as it goes on, also if nobody asks for them.
	Conversation string
}

// Put stores a value, unless the key has one.
func (c *Client) Put(ctx context.Context, key string, value []byte) error {
	return c.PutBatch(ctx, []Item{{Key: key, Slices: [][]byte{value}}}, PutOptions{})[0]
}

// PutBatch stores the items, evicting as need be, and returns an error or nil for
// each. Nil means that the key has a value that this client can read. Unless options say
// Replace, an earlier one stays, provided that a holder of it answers.
func (c *Client) PutBatch(ctx context.Context, items []Item, options PutOptions) []error {
	errs, optionsErr := make([]error, len(items)), options.check()
	defer c.meter.countPuts(time.Now(), errs)
	check := func(i int) error { return cmp.Or(optionsErr, items[i].check(totalLength(items[i].Slices))) }
	c.inBatches(ctx, len(items), check, func(i int, err error) { errs[i] = err },
		func(s *session, batch []int) ([]int, error) {
			w := writer{session: s, items: items, options: &options, errs: errs}
			return w.putInOrder(ctx, batch)
		})
	return errs
}

// putInOrder puts a batch, and returns the items that an error left unfinished. With Replace it splits the
// batch wherever a key repeats, so that the last item of a key is the one that stays.
func (w *writer) putInOrder(ctx context.Context, batch []int) (left []int, err error) {
	if !w.options.Replace {
		return w.put(ctx, batch)
	}
	for len(batch) > 0 && err == nil {
		n := 0
		for seen := map[string]bool{}; n < len(batch) && !seen[w.items[batch[n]].Key]; n++ {
			seen[w.items[batch[n]].Key] = true
		}
		left, err = w.put(ctx, batch[:n])
		batch = batch[n:]
	}
	return append(left, batch...), err
}

func (o *PutOptions) check() error {
	switch {
	case o.Replicas < 0 || o.Replicas > wire.MaxReplicas:
		return fmt.Errorf("%w: %d replicas are asked for; give 1 to %d", ErrInvalid, o.Replicas, wire.MaxReplicas)
	case o.SoftPinTTL < 0 || o.SoftPinTTL > 0 && !o.SoftPin:
		return fmt.Errorf("%w: a soft pin's term is %v; give one above 0, and only with a soft pin", ErrInvalid, o.SoftPinTTL)
	}
	return nil
}

func (item *Item) check(size uint64) error {
	switch {
	case size == 0:
		return fmt.Errorf("%w: a value is empty; give it a byte at least", ErrInvalid)
	case size > wire.MaxSize:
		return fmt.Errorf("%w: a value has %d bytes, which no pool holds; check its size", ErrInvalid, size)
	case len(item.Slices) > wire.MaxSlices:
		return tooManySlices(len(item.Slices))
	case len(item.Group) > wire.MaxKeyLength:
		return fmt.Errorf("%w: a group's name has %d bytes; the limit is %d", ErrInvalid, len(item.Group), wire.MaxKeyLength)
	}
	return checkKey(item.Key)
}
