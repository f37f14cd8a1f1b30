// Package link keeps track of who can reach a holder's memory, for all paths.
//
// A link is one way in: a TCP connection, a peer's mapping, a copy within the
// process. It writes as one session and has a random id. The holder's end is a
// Table, which can cut links off; the caller's end is a Dialer, which remembers
// the links whose writes it gave up on.
//
// Invariant: space is reused only when no write into it can still land. A
// timeout does not show that, nor does the writer's word, since its bytes may
// sit in a frozen holder's socket. Only the holder can tell, and it does so in
// two ways: Table.Cut for links, and Table.Fence for whole sessions. See
// TestAWriteThatWasGivenUpOn and TestFrozenWriter in engine.
//
// It is a building block, and may change between releases.
package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// maxRosters bounds the clusters that are remembered. Forgetting the oldest is
// safe, because a holder mounts new memory for each cluster that it joins.
const maxRosters = 64

var (
	// ErrClosed reports that this end was closed.
	ErrClosed = errors.New("the engine or this handle of a peer is closed; open a new one")
	errCut    = errors.New("the link was cut")
)

// Kind says what the holder can do about a link that must stop.
type Kind bool

const (
	// Served links move bytes through a handler of the holder's, which ends at
	// once when told to, whatever the peer does.
	Served Kind = false
	// Mapped links write by themselves. The holder can only ask them to stop.
	Mapped Kind = true
)

// Table holds an engine's regions and the links to them. It is safe for concurrent use.
type Table struct {
	mu      sys.Mutex
	closed  bool
	regions map[transport.RegionID]*Region
	links   map[uint64]*Link
	rosters []transport.Roster // one per cluster, oldest first
	// published counts the buffers that were ever published.
	published uint64
	room      room
	// lastWriters could write to a kept segment when the table closed. It can no longer tell when they stop.
	lastWriters []uint64
}

// Region is exposed memory.
type Region struct {
	Bytes []byte
	// Segment is nil for a published buffer.
	Segment *segment.Segment
	// Device is the GPU that a published buffer is on, if any.
	Device *gpu.Device

	order     uint64 // among published buffers
	pins      sync.WaitGroup
	withdrawn bool          // guarded by Table.mu
	released  chan struct{} // closed when the withdrawal is complete
}

// Link is the holder's end of a link. Its methods are for its one handler.
type Link struct {
	ID uint64
	// MayWrite is false for a link without a live session. It never changes:
	// a link whose session is revoked is stopped instead.
	MayWrite bool

	table  *Table
	kind   Kind
	writer transport.Writer
	ctx    context.Context
	stop   context.CancelCauseFunc
	left   sync.WaitGroup
	pinned []*Region // guarded by table.mu
	usage  usage     // guarded by table.mu
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{regions: map[transport.RegionID]*Region{}, links: map[uint64]*Link{}, room: newRoom()}
}

// Expose lets links reach s, and keeps its memory until Withdraw.
func (t *Table) Expose(s *segment.Segment) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
		return ErrClosed
	case t.regions[s.ID()] != nil:
		return errors.New("the segment is exposed already; expose it once")
	case !s.Retain():
		return errors.New("the segment is closed; create a new one")
	}
	t.regions[s.ID()] = &Region{Bytes: s.Bytes(), Segment: s, released: make(chan struct{})}
	return nil
}

// Withdraw stops the links that are using a region, and returns when nothing
// in this process touches it any more.
func (t *Table) Withdraw(id transport.RegionID) {
	t.mu.Lock()
	region := t.regions[id]
	if region == nil {
		t.mu.Unlock()
		return
	}
	first := !region.withdrawn
	region.withdrawn = true
	for _, l := range t.links {
		if slices.Contains(l.pinned, region) {
			l.stop(transport.ErrNoRegion)
		}
	}
	t.mu.Unlock()
	if first {
		region.pins.Wait()
		if region.Segment != nil {
			_ = region.Segment.Release() // munmap and close do not fail on what is ours.
		}
		t.mu.Lock()
		delete(t.regions, id)
		t.mu.Unlock()
		close(region.released)
	}
	<-region.released
}

// Admit adds a link. Its handler must call Leave.
func (t *Table) Admit(w transport.Writer, kind Kind) (*Link, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, ErrClosed
	}
	l := &Link{ID: transport.NewID(), table: t, kind: kind, writer: w}
	l.MayWrite = w != transport.Writer{} && !slices.ContainsFunc(t.rosters, func(r transport.Roster) bool { return r.Revokes(w) })
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.left.Add(1)
	t.links[l.ID] = l
	if kind == Served {
		t.occupy(l)
	}
	return l, nil
}

// Cut stops the served links with these ids, and returns when their handlers
// have left. An id that is unknown has left already.
func (t *Table) Cut(ids []uint64) {
	var cut []*Link
	t.mu.Lock()
	for _, id := range ids {
		if l := t.links[id]; l != nil && l.kind == Served {
			l.stop(errCut)
			cut = append(cut, l)
		}
	}
	t.mu.Unlock()
	for _, l := range cut {
		l.left.Wait()
	}
}

// Fence stops the links of the sessions that are revoked by r, or by a later
// roster of its cluster, and lets no new link write for them. It waits for the
// served links, and returns the sessions that still have a mapped one, sorted. That
// includes the mappings which earlier holders of a segment's file have given out.
func (t *Table) Fence(r transport.Roster) (remaining []uint64) {
	var cut []*Link
	t.mu.Lock()
	r = t.latest(r)
	for _, l := range t.links {
		if !l.MayWrite || !r.Revokes(l.writer) {
			continue
		}
		l.stop(transport.ErrRevoked)
		if l.kind == Served {
			cut = append(cut, l)
		} else {
			remaining = append(remaining, l.writer.Session)
		}
	}
	mappers := slices.Clone(t.lastWriters)
	for _, region := range t.regions {
		if region.Segment != nil && !region.withdrawn && region.Segment.Resumes() != 0 {
			mappers = append(mappers, region.Segment.Mappers()...)
		}
	}
	remaining = append(remaining, slices.DeleteFunc(mappers, func(session uint64) bool {
		return !r.Revokes(transport.Writer{Cluster: r.Cluster, Session: session})
	})...)
	t.mu.Unlock()
	for _, l := range cut {
		l.left.Wait()
	}
	slices.Sort(remaining)
	return slices.Compact(remaining)
}

// latest records r unless it is out of date, and returns its cluster's roster.
func (t *Table) latest(r transport.Roster) transport.Roster {
	if i := slices.IndexFunc(t.rosters, func(old transport.Roster) bool { return old.Cluster == r.Cluster }); i >= 0 {
		if t.rosters[i].Version >= r.Version {
			return t.rosters[i]
		}
		t.rosters = slices.Delete(t.rosters, i, i+1)
	}
	if len(t.rosters) == maxRosters {
		t.rosters = slices.Delete(t.rosters, 0, 1)
	}
	r.Live = slices.Clone(r.Live)
	t.rosters = append(t.rosters, r)
	return r
}

// Close stops every link, admits no more, and withdraws every region.
func (t *Table) Close() {
	var ids []transport.RegionID
	t.mu.Lock()
	t.closed = true
	for _, l := range t.links {
		l.stop(ErrClosed)
	}
	for id, region := range t.regions {
		if ids = append(ids, id); region.Segment == nil || region.withdrawn || !region.Segment.Kept() {
			continue
		}
		t.lastWriters = append(t.lastWriters, region.Segment.Mappers()...)
		for _, l := range t.links {
			t.lastWriters = append(t.lastWriters, l.writer.Session) // It may be about to get its mapping.
		}
	}
	t.mu.Unlock()
	for _, id := range ids {
		t.Withdraw(id)
	}
}

// Context ends when the link must stop. Its cause says why.
func (l *Link) Context() context.Context { return l.ctx }

// Pin returns a region, whose memory stays valid until Unpin or Leave.
func (l *Link) Pin(id transport.RegionID) (*Region, error) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	region := l.table.regions[id]
	if region == nil || region.withdrawn || (region.Segment == nil) != (l.writer == Direct) {
		return nil, fmt.Errorf("region %x: %w", id, transport.ErrNoRegion)
	}
	region.pins.Add(1)
	l.pinned = append(l.pinned, region)
	return region, nil
}

// Unpin lets go of every region that the link has pinned.
func (l *Link) Unpin() {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	for _, region := range l.pinned {
		region.pins.Done()
	}
	clear(l.pinned)
	l.pinned = l.pinned[:0]
	l.usage.noteFrame()
}

// Leave declares that no byte can land through the link any more. A path
// closes its socket, or whatever else it attached to the link, before this.
func (l *Link) Leave() {
	l.Unpin()
	l.table.mu.Lock()
	delete(l.table.links, l.ID)
	l.table.vacate(l)
	l.table.mu.Unlock()
	l.stop(errCut)
	l.left.Done()
}
