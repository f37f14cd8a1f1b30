// This file has what a put does if its key keeps an earlier value. Segments that outlive their process are in kept_segment.go.

package client

import (
	"context"
	"errors"
	"slices"

	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

// confirmKept finishes the puts whose keys keep an earlier value, if that value can be
// read. The others go round again, and now tell the master which holders have failed.
//
// Invariant: a put does not succeed on the master's word alone. The master takes seconds
// to notice a dead holder, and never notices a lost file or a broken data path. The put
// would store nothing. See TestAPutOverALostValueStoresIt.
func (w *writer) confirmKept(ctx context.Context) error {
	writes := w.those(func(p *write) bool { return p.kept })
	if writes == nil {
		return nil
	}
	keys := w.keys(writes)
	defer keys.Recycle()
	// This kind of lookup grants no lease, which a put must not. The bytes read are never used.
	locations, _, err := w.locate(ctx, keys, wire.Lookup_PURPOSE_VERIFY, nil)
	if err != nil {
		return err
	}
	t := transfer{}
	if t.topology, err = w.covering(ctx, len(writes), func(j int) *wire.Object { return &locations[j].Object }); err != nil {
		return err
	}
	var attempts []attempt // indexed as writes are
	var stuck []*write
	for j, p := range writes {
		at := &locations[j]
		untried := at.Object
		p.kept, untried.Replicas = false, slices.DeleteFunc(slices.Clone(at.Replicas), w.failures.concern)
		from, usable := t.topology.choose(&untried, j, nil)
		switch {
		case at.err == nil && !usable && !w.uploading && !w.client.masters.Offers(wire.Feature_FEATURE_PUT_OVER_UNREACHABLE):
			stuck = append(stuck, p)
		case w.ifKept != nil && (errors.Is(at.err, ErrNotReady) || at.err == nil && !usable && p.placements > 0):
			// The master has no value, or has been told that it is out of reach. So another upload has the key.
			w.finish(p, w.ifKept)
		case at.err != nil: // The value has gone since.
		case usable:
			t.touch(from)
			attempts = append(attempts, attempt{j, from, &t})
		default:
			w.placeAgain(p)
		}
	}
	err = t.run(ctx, w.session, transport.Read)
	w.failures.note(t.failed)
	for i := 0; i < len(attempts) && err == nil; i++ {
		err = w.judgeKept(ctx, attempts[i].via, writes[attempts[i].index], attempts[i].source)
	}
	if err != nil || stuck == nil {
		return err
	}
	return w.replace(ctx, stuck)
}

// judgeKept takes the outcome of touching a key's earlier value.
func (w *writer) judgeKept(ctx context.Context, t *transfer, p *write, from source) (err error) {
	key := w.items[p.index].Key
	sound, missing := t.got(from)
	switch {
	case missing:
		err = w.discardFromDisk(ctx, key, from)
	case sound && from.HasChecksum:
		sound = w.audit(ctx, key, from)
	}
	if sound {
		w.finish(p, w.ifKept)
	} else {
		w.placeAgain(p)
	}
	return err
}

// replace stores values under a master of the first release, which keeps a key for a
// value that is out of reach unless it is told to replace that.
func (w *writer) replace(ctx context.Context, writes []*write) error {
	options, batch := *w.options, make([]int, len(writes))
	options.Replace = true
	for j, p := range writes {
		batch[j] = p.index
	}
	again := writer{session: w.session, items: w.items, options: &options, errs: w.errs, failures: w.failures}
	left, err := again.putInOrder(ctx, batch)
	for _, p := range writes {
		p.done = !slices.Contains(left, p.index)
	}
	return err
}

// touch adds a read of one byte from each holder that a copy needs. For a segment, one
// such read speaks for all its values. A disk is asked for a byte of each block of each
// value, since it checks the blocks that it reads.
func (t *transfer) touch(from source) {
	if from.onDisk() {
		for block, into := uint64(0), make([]byte, (from.Size()+disk.Block-1)/disk.Block); block < uint64(len(into)); block++ {
			t.read(from, block*disk.Block, into[block:][:1])
		}
	}
	var offset uint64
	for _, e := range from.replica.Extents {
		if t.moves[e.Segment] == nil {
			t.read(from, offset, make([]byte, 1))
		}
		offset += e.Length
	}
}
