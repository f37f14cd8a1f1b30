package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// maxReadRounds bounds a read whose replicas keep failing or moving.
const maxReadRounds = wire.MaxReplicas + maxDetours + 2

// Read says which value to read and where its bytes go.
type Read struct {
	Key string
	// Slices are filled in order with the whole value. They may total more.
	Slices [][]byte
	// Offsets, if set, makes the read a ranged one: Slices[i] is filled with the
	// value's bytes from Offsets[i] on.
	Offsets []int64
	// Alloc, if set, gives the memory for the whole value in place of Slices. It
	// runs on the calling goroutine, and again if the value changes size meanwhile.
	Alloc func(size int64) ([]byte, error)
	// Version, if not 0, fails the read with ErrReadExpired unless the key still
	// has the value that Stat described. It ties several ranged reads to one put.
	Version uint64
}

// Result is the outcome of a Read.
type Result struct {
	// N is the number of bytes read.
	N   int64
	Err error
}

// Get returns a value.
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	var value []byte
	alloc := func(size int64) ([]byte, error) {
		value = make([]byte, size)
		return value, nil
	}
	if err := c.GetBatch(ctx, []Read{{Key: key, Alloc: alloc}})[0].Err; err != nil {
		return nil, err
	}
	return value, nil
}

// GetInto reads a value into the start of buf, and returns its size.
func (c *Client) GetInto(ctx context.Context, key string, buf []byte) (int64, error) {
	result := c.GetBatch(ctx, []Read{{Key: key, Slices: [][]byte{buf}}})[0]
	return result.N, result.Err
}

// GetBatch does the reads, and returns a result for each. It leases the values.
func (c *Client) GetBatch(ctx context.Context, reads []Read) []Result {
	g, began := getter{reads: reads, results: make([]Result, len(reads))}, time.Now()
	c.inBatches(ctx, len(reads), func(i int) error { return reads[i].check() }, g.fail,
		func(s *session, batch []int) (_ []int, err error) {
			g.session, g.failures, g.corrupt = s, failures{}, nil
			for round := 0; len(batch) > 0 && err == nil; round++ {
				if round == maxReadRounds {
					return batch, g.exhausted()
				}
				batch, err = g.round(ctx, batch)
			}
			return batch, err
		})
	c.meter.countGets(began, g.results, g.fromDisk)
	return g.results
}

func (r *Read) check() error {
	switch {
	case r.Alloc != nil && (r.Slices != nil || r.Offsets != nil):
		return fmt.Errorf("%w: a read has Alloc as well as Slices or Offsets; give one or the other", ErrInvalid)
	case len(r.Slices) > wire.MaxSlices:
		return tooManySlices(len(r.Slices))
	case r.Offsets != nil && len(r.Offsets) != len(r.Slices):
		return fmt.Errorf("%w: a read has %d offsets for %d slices; give one each", ErrInvalid, len(r.Offsets), len(r.Slices))
	}
	return checkReadKey(r.Key)
}

// getter is one call of GetBatch.
type getter struct {
	*session
	reads     []Read
	results   []Result
	allocated map[int][]byte
	failures  failures
	corrupt   map[int][]uint64 // by read: the replicas that have failed their checksums, and 0 for the disk
	fromDisk  uint64
}

// attempt is a read from one copy.
type attempt struct {
	index int
	source
	via *transfer
}

func (g *getter) fail(i int, err error) { g.results[i] = Result{Err: err} }

// memory returns where read i puts its bytes.
func (g *getter) memory(i int) [][]byte {
	if g.reads[i].Alloc != nil {
		return [][]byte{g.allocated[i]}
	}
	return g.reads[i].Slices
}

func (g *getter) exhausted() error {
	if g.failures.cause != nil {
		return fmt.Errorf("%w: %w", ErrTransfer, g.failures.cause)
	}
	return ErrReadExpired
}

// round looks the batch up and copies it, and returns the reads to do again.
//
// Invariant: bytes count only if they were copied within the read window, timed from before the lookup, or if
// the master says afterwards that the value still has their replica. Otherwise the space may have been reused
// in mid-copy. A disk checks for itself that it gives the version asked for. See
// TestASlowReadGivesRightBytesOrAnError.
func (g *getter) round(ctx context.Context, batch []int) (again []int, err error) {
	asked := sys.Now()
	keys := wire.NewKeys(len(batch), func(j int) string { return g.reads[batch[j]].Key })
	defer keys.Recycle()
	locations, window, err := g.locate(ctx, keys, wire.Lookup_PURPOSE_READ, g.failures.segments)
	if err != nil {
		return batch, err
	}
	topology, err := g.covering(ctx, len(batch), func(j int) *wire.Object { return &locations[j].Object })
	if err != nil {
		return batch, err
	}
	attempts, again, err := g.copyAll(ctx, topology, batch, locations)
	copied := attempts[:0]
	for _, a := range attempts {
		if a.via.faults != nil {
			if fault := a.via.fault(g.memory(a.index)); fault != nil {
				g.fail(a.index, fault)
				continue
			}
		}
		ok, missing := a.via.got(a.source)
		if err == nil && ok {
			copied = append(copied, a)
			continue
		}
		again = append(again, a.index)
		if missing && err == nil {
			err = g.discardFromDisk(ctx, g.reads[a.index].Key, a.source)
		}
	}
	if !withinWindow(asked, window) && slices.ContainsFunc(copied, func(a attempt) bool { return !a.onDisk() }) {
		var failure error
		copied, again, failure = g.verify(ctx, copied, again)
		err = cmp.Or(err, failure)
	}
	for _, a := range copied {
		if a.HasChecksum && g.isCorrupt(a, topology) {
			again = append(again, a.index)
		} else if a.onDisk() {
			g.fromDisk++
		}
	}
	return again, err
}

// discardFromDisk tells the master that a disk cannot give a value. If that was the only copy, the key becomes
// a miss, and can be stored again.
func (s *session) discardFromDisk(ctx context.Context, key string, from source) error {
	_, err := s.change(ctx, &wire.Change{Discard: &wire.Discard{Key: []byte(key), Version: from.Version, Disk: from.OnDisk.Disk}})
	return err
}

// isCorrupt reports whether a read failed its checksum, and so must go to another copy. A ranged read cannot
// be checked.
func (g *getter) isCorrupt(a attempt, t *topology) bool {
	read := &g.reads[a.index]
	if read.Offsets != nil {
		return false
	}
	if err := compareChecksum(a.Object, g.memory(a.index)); !errors.Is(err, ErrChecksum) {
		if err != nil {
			g.fail(a.index, err)
		}
		return false
	}
	if g.corrupt == nil {
		g.corrupt = map[int][]uint64{}
	}
	g.corrupt[a.index] = append(g.corrupt[a.index], a.replica.ID)
	g.auditLater(strings.Clone(read.Key), a.source)
	at := a.OnDisk.Disk
	if !a.onDisk() {
		at = a.replica.Extents[0].Segment
	}
	g.client.config.Logger.Warn("a replica does not match its checksum", "holder", t.byID[at].Address)
	return true
}

// withinWindow reports whether the read window of a lookup is still open. It leaves room for a master whose
// clock runs 5% faster.
func withinWindow(asked sys.Time, window time.Duration) bool {
	return sys.UnsafeNoWindow || sys.Since(asked) < window-window/20
}

// verify asks the master about reads that outlasted their window, and returns those whose replicas the values
// still have. It fails the reads whose value has gone, and adds the others to again.
func (g *getter) verify(ctx context.Context, copied []attempt, again []int) (standing []attempt, _ []int, err error) {
	keys := wire.NewKeys(len(copied), func(j int) string { return g.reads[copied[j].index].Key })
	locations, _, err := g.locate(ctx, keys, wire.Lookup_PURPOSE_VERIFY, nil)
	for j, a := range copied {
		switch {
		case a.onDisk():
			standing = append(standing, a)
		case err == nil && locations[j].err != nil:
			g.fail(a.index, ErrReadExpired)
		case err != nil || !locations[j].Has(a.replica.ID):
			again = append(again, a.index)
		default:
			standing = append(standing, a)
		}
	}
	return standing, again, err
}

// accept returns nil if the master found the value that read i is for, in a replica that is not known to be corrupt.
func (g *getter) accept(i int, at *location) error {
	r, corrupt := &g.reads[i], g.corrupt[i]
	sound := func(replica wire.Replica) bool { return !slices.Contains(corrupt, replica.ID) }
	switch {
	case corrupt != nil && !slices.ContainsFunc(at.Replicas, sound) && (!at.Spilled() || slices.Contains(corrupt, 0)):
		return ErrChecksum
	case r.Version != 0 && at.Version != r.Version && !errors.Is(at.err, ErrUnreachable):
		return ErrReadExpired
	}
	return at.err
}
