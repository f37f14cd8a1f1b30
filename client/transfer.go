package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/transport"
)

// transfer gathers a batch's ranges into one exchange per holder.
type transfer struct {
	topology *topology
	expected int // ranges in all, as a hint
	moves    map[object.SegmentID]*move
	last     *move
	failed   []*move
}

type move struct {
	holder *holder
	ranges []transport.Range
	err    error
	// For a disk: what to read, and then the versions that it could not give.
	wants   []disk.Want
	missing map[uint64]bool
}

// source is a copy to read: a replica or, if that has no extents, the one on disk.
type source struct {
	*object.Object
	replica object.Replica
}

func (s source) onDisk() bool { return s.replica.Extents == nil }

// choose prefers memory. The id 0 in skip stands for the disk.
func (t *topology) choose(o *object.Object, spread int, skip []uint64) (_ source, ok bool) {
	replica, ok := t.nearest(o.Replicas, spread, skip)
	return source{o, replica}, ok || t.diskOf(o) != nil && !slices.Contains(skip, 0)
}

// read pairs local with as much of a value as there is from offset on.
func (t *transfer) read(from source, offset uint64, local []byte) {
	if !from.onDisk() {
		t.add(from.replica, offset, local)
	} else if at := from.OnDisk; offset < at.Size {
		m := t.moveFor(at.Disk)
		m.wants = append(m.wants, disk.Want{File: at.File, Version: from.Version, Size: at.Size, Offset: offset,
			Local: local[:min(uint64(len(local)), at.Size-offset)]})
	}
}

// readWhole pairs a value with as much of the slices as it fills.
func (t *transfer) readWhole(from source, slices [][]byte) {
	var offset uint64
	for _, local := range slices {
		t.read(from, offset, local)
		offset += uint64(len(local))
	}
}

// got reports whether all that was to be read from a source arrived, and if not, whether its disk lacks it.
func (t *transfer) got(from source) (ok, missing bool) {
	if !from.onDisk() {
		return t.moved(from.replica), false
	}
	m := t.moves[from.OnDisk.Disk]
	if m == nil {
		return true, false
	}
	return m.err == nil && !m.missing[from.Version], m.missing[from.Version]
}

// add pairs local with the bytes of a usable replica that start at offset.
func (t *transfer) add(replica object.Replica, offset uint64, local []byte) {
	for _, e := range replica.Extents {
		if len(local) == 0 {
			return
		}
		if offset >= e.Length {
			offset -= e.Length
			continue
		}
		m, n := t.moveFor(e.Segment), min(e.Length-offset, uint64(len(local)))
		m.ranges = append(m.ranges,
			transport.Range{Region: transport.RegionID(m.holder.Region), Offset: e.Offset + offset, Local: local[:n]})
		offset, local = 0, local[n:]
	}
}

// addWhole pairs a replica with as much of the slices as it fills.
func (t *transfer) addWhole(replica object.Replica, slices [][]byte) {
	t.readWhole(source{replica: replica}, slices)
}

func (t *transfer) moveFor(id object.SegmentID) *move {
	if t.last != nil && t.last.holder.Id == id {
		return t.last
	}
	if t.last = t.moves[id]; t.last == nil {
		t.last = &move{holder: t.topology.byID[id], ranges: make([]transport.Range, 0, 1+t.expected/len(t.topology.byID))}
		if t.moves == nil {
			t.moves = map[object.SegmentID]*move{}
		}
		t.moves[id] = t.last
	}
	return t.last
}

// run serves the holders in parallel. One that fails is given up on and listed in
// t.failed; an error means that the whole call must end or start over.
func (t *transfer) run(ctx context.Context, s *session, do func(*engine.Peer, context.Context, []transport.Range) error) error {
	var others sync.WaitGroup
	for _, m := range t.moves {
		if m != t.last {
			others.Go(func() { m.run(ctx, do) })
		}
	}
	if m := t.last; m != nil {
		m.run(ctx, do)
	}
	others.Wait()

	var fatal error
	for _, m := range t.moves {
		if m.err == nil {
			continue
		}
		t.failed = append(t.failed, m)
		switch {
		case ctx.Err() != nil:
			fatal = ctx.Err()
		case s.life.Err() != nil || errors.Is(m.err, transport.ErrRevoked):
			fatal = masterlink.ErrNoSession
		case errors.Is(m.err, engine.ErrInvalid):
			fatal = invalid(m.err)
		case errors.Is(m.err, engine.ErrDevice):
			fatal = fmt.Errorf("%w: %w", ErrTransfer, m.err)
		default:
			s.giveUpOn(m.holder, m.err)
		}
	}
	return fatal
}

func (m *move) run(ctx context.Context, do func(*engine.Peer, context.Context, []transport.Range) error) {
	if m.holder.disk != nil {
		m.missing, m.err = m.holder.disk.Read(ctx, m.wants)
	} else {
		m.err = do(m.holder.peer, ctx, m.ranges)
	}
}

// moved reports whether all that was added of a replica got through.
func (t *transfer) moved(replica object.Replica) bool {
	return len(t.failed) == 0 || !slices.ContainsFunc(replica.Extents, func(e object.Extent) bool {
		m := t.moves[e.Segment]
		return m != nil && m.err != nil
	})
}

// failures is what a call remembers of its failed transfers.
type failures struct {
	segments []object.SegmentID
	cause    error
}

func (f *failures) note(t *transfer) {
	for _, m := range t.failed {
		// A disk keeps its id when its holder restarts, and the new holder has not failed.
		if f.cause = m.err; m.holder.disk == nil || m.holder.mounted.Err() == nil {
			f.segments = append(f.segments, m.holder.Id)
		}
	}
}

func totalLength(slices [][]byte) (n uint64) {
	for _, s := range slices {
		n += uint64(len(s))
	}
	return n
}

func checkRanges(slices [][]byte, offsets []int64, size uint64) error {
	for k, local := range slices {
		if offset := uint64(offsets[k]); offset > size || uint64(len(local)) > size-offset {
			return fmt.Errorf("%w: %d bytes at offset %d lie outside a value of %d bytes", ErrInvalid, len(local), offsets[k], size)
		}
	}
	return nil
}
