package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	// minWatched is the size from which a move takes long enough that a timer adds nothing to it.
	minWatched = 64 << 10
	// maxDetours bounds how often a call starts over to get away from slow holders. After that it waits for them.
	maxDetours = 2
)

// transfer gathers a batch's ranges into one exchange per holder.
type transfer struct {
	topology *topology
	expected int // ranges in all, as a hint
	// mayDetour lets a holder be left in mid-move for being slow, since the caller can turn to others.
	mayDetour bool
	moves     map[wire.SegmentID]*move
	last      *move
	failed    []*move
	faults    []uintptr // those of all moves
}

type move struct {
	holder *holder
	ranges []transport.Range
	began  time.Time
	err    error
	faults []uintptr // an address in each range that was left out as unusable
	// For a disk: what to read, and then the versions that it could not give.
	wants   []load.Want
	missing map[uint64]bool
}

// source is a copy to read: a replica or, if that has no extents, the one on disk.
type source struct {
	*wire.Object
	replica wire.Replica
}

func (s source) onDisk() bool { return s.replica.Extents == nil }

// read pairs local with as much of a value as there is from offset on.
func (t *transfer) read(from source, offset uint64, local []byte) {
	if !from.onDisk() {
		t.add(from.replica, offset, local)
	} else if at := from.OnDisk; offset < at.Size {
		m := t.moveFor(at.Disk)
		m.wants = append(m.wants, load.Want{File: at.File, Version: from.Version, Size: at.Size, Offset: offset,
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
func (t *transfer) add(replica wire.Replica, offset uint64, local []byte) {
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
func (t *transfer) addWhole(replica wire.Replica, slices [][]byte) {
	t.readWhole(source{replica: replica}, slices)
}

func (t *transfer) moveFor(id wire.SegmentID) *move {
	if t.last != nil && t.last.holder.Id == id {
		return t.last
	}
	if t.last = t.moves[id]; t.last == nil {
		t.last = &move{holder: t.topology.byID[id], ranges: spareRanges.Take(1 + t.expected/len(t.topology.byID))}
		if t.moves == nil {
			t.moves = map[wire.SegmentID]*move{}
		}
		t.moves[id] = t.last
	}
	return t.last
}

var spareRanges sys.Scratch[transport.Range]

// recycle ends a transfer that has run and been counted.
func (t *transfer) recycle() {
	for _, m := range t.moves {
		spareRanges.Return(m.ranges)
		m.ranges = nil
	}
}

// run serves the holders in parallel. One that fails, or is left for being slow, is listed in t.failed. Memory
// that cannot be used is left out: see fault. An error means that the whole call must end or start over.
func (t *transfer) run(ctx context.Context, s *session, op transport.Op) error {
	others := s.client.fanOut(len(t.moves))
	for _, m := range t.moves {
		if m != t.last {
			others.Go(func() { m.run(ctx, s, op, t.mayDetour) })
		}
	}
	if m := t.last; m != nil {
		m.run(ctx, s, op, t.mayDetour)
	}
	others.Wait()

	var fatal error
	for _, m := range t.moves {
		if t.faults = append(t.faults, m.faults...); m.err == nil {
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
		case !errors.Is(m.err, errSlow):
			s.giveUpOn(m)
		}
	}
	return fatal
}

// run makes the move, and has its holder examined if that takes long. With mayDetour, a large move is watched
// meanwhile, and ends with errSlow if the holder turns out slow.
func (m *move) run(ctx context.Context, s *session, op transport.Op, mayDetour bool) {
	h, long := m.holder, s.client.engine.StallTimeout()/suspectPart
	m.began = time.Now()
	if mayDetour && m.worthWatching() {
		watched, leave := context.WithCancelCause(ctx)
		defer leave(nil)
		defer time.AfterFunc(long, func() {
			for err := watched.Err(); err == nil; err = sys.Sleep(watched, long) {
				if s.suspect(h); h.slow.Load() {
					leave(errSlow)
				}
			}
		}).Stop()
		ctx = watched
	}
	if m.attempt(ctx, op); errors.Is(m.err, syscall.EFAULT) {
		m.runWithoutFaults(ctx, op)
	}
	if m.err == nil && time.Since(m.began) > long {
		s.suspect(h)
	} else if errors.Is(m.err, context.Canceled) && errors.Is(context.Cause(ctx), errSlow) {
		m.err = errSlow
	}
}

func (m *move) worthWatching() bool {
	span := transport.SpanOf(m.ranges)
	return span.Len() >= minWatched && m.holder.mayBeSlow()
}

func (m *move) attempt(ctx context.Context, op transport.Op) {
	switch peer := m.holder.peer(); {
	case m.holder.disk:
		m.missing, m.err = peer.ReadDisk(ctx, m.holder.Region, m.wants)
	case op == transport.Read:
		m.err = peer.Read(ctx, m.ranges)
	default:
		m.err = peer.Write(ctx, m.ranges)
	}
}

// moved reports whether all that was added of a replica got through.
func (t *transfer) moved(replica wire.Replica) bool {
	return len(t.failed) == 0 || !slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool {
		m := t.moves[e.Segment]
		return m != nil && m.err != nil
	})
}

// failures is what a call remembers of its failed transfers.
type failures struct {
	segments []wire.SegmentID
	cause    error
	detours  int
}

// mayDetour returns transfer.mayDetour for a call that can start over with other holders.
func (f *failures) mayDetour() bool { return f.detours < maxDetours }

// note takes the failed moves of one round. However many of them were slow, the call starts over once.
func (f *failures) note(failed []*move) {
	if slices.ContainsFunc(failed, func(m *move) bool { return errors.Is(m.err, errSlow) }) {
		f.detours++
	}
	for _, m := range failed {
		if errors.Is(m.err, errSlow) {
			continue // It may yet be the last resort.
		}
		// A holder that has been closed is not named if its id may live on. A disk or a kept segment has the same id
		// after a restart, and the new holder has not failed.
		if f.cause = m.err; m.holder.mounted().Err() == nil || !m.holder.disk && m.holder.owner.topology.Load().byID[m.holder.Id] == nil {
			f.segments = append(f.segments, m.holder.Id)
		}
	}
}

// concern reports whether a replica needs a segment that has failed.
func (f *failures) concern(replica wire.Replica) bool {
	return slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool { return slices.Contains(f.segments, e.Segment) })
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
