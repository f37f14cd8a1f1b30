package replicated

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// restorer rebuilds what a snapshot leaves out because it can be derived.
type restorer struct {
	*State
	used     map[wire.SegmentID]*[]allocator.Range
	decoder  wire.ObjectDecoder
	upcoming []uint64 // the hashes of a frame's keys
}

// Restore reads a snapshot. It calls indexed once the objects are in place, on another
// goroutine, so that the caller can go through them while the free space is worked out.
func Restore(from io.Reader, newestFormat uint64, indexed func(*View)) (*State, error) {
	in := bufio.NewReader(from)
	format, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, fmt.Errorf("the snapshot has no header: %w", err)
	}
	if err := checkFormat("the snapshot", format, newestFormat); err != nil {
		return nil, err
	}
	s := restorer{State: New(newestFormat), used: map[wire.SegmentID]*[]allocator.Range{}}
	s.counters.Format = format
	if err := s.readFrames(in); err != nil {
		return nil, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	for id := range s.used {
		if id >= s.counters.NextSegment {
			return nil, fmt.Errorf("the snapshot is damaged: it has bytes on segment %d, which was never mounted", id)
		}
	}
	var caller sync.WaitGroup
	caller.Go(func() { indexed(&s.View) })
	defer caller.Wait()
	for _, seg := range append(inOrder(s.segments), inOrder(s.away)...) {
		if seg.space, err = allocator.Rebuild(seg.Size, *s.usedOf(seg.Id)); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged: segment %d: %w", seg.Id, err)
		}
		if seg.holder != nil {
			s.pool.add(seg)
		}
	}
	return s.State, nil
}

func (s *restorer) readFrames(in io.Reader) error {
	var frame bytes.Buffer
	for read := s.readTables; ; read = s.readObjects {
		var size int64
		if err := binary.Read(in, binary.LittleEndian, &size); err != nil || size == 0 {
			return err
		}
		// Copying grows the buffer only as bytes arrive, whatever the size claims.
		frame.Reset()
		if _, err := io.CopyN(&frame, in, size); err != nil {
			return err
		}
		r := wire.NewReader(frame.Bytes())
		read(&r)
		if r.Err() != nil || r.More() {
			return wire.ErrMalformed
		}
	}
}

func (s *restorer) readTables(r *wire.Reader) {
	s.counters = Counters{s.counters.Format, r.Uint(), r.Uint(), r.Uint(), r.Uint32(), r.Uint(), r.Uint()}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		s.readSession(r)
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		if holder, draining, seg := s.sessions[r.Uint()], r.Bool(), readSegment(r); holder.live() && s.vacant(seg.Id) {
			if added := s.addSegment(seg, holder); draining {
				added.drainingSince = max(1, s.counters.Topology)
			}
		} else {
			r.Fail()
		}
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		e := wire.Extent{Segment: r.Uint32(), Offset: r.Uint(), Length: r.Uint()}
		if e.Length == 0 || max(e.Offset, e.Length) > wire.MaxSize {
			r.Fail()
		}
		s.startCooling(e, 0)
		s.use(e)
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		holder, d := s.sessions[r.Uint()], &Disk{Segment: readSegment(r)}
		if !s.vacant(d.Id) || holder != nil && (holder.endedIn != 0 || holder.disk != nil) {
			r.Fail()
		}
		s.disks[d.Id], s.diskByRegion[d.Region] = d, d
		if holder != nil {
			d.holder, holder.disk, d.Session = holder, d, holder.ID()
		}
	}
	if s.counters.Format >= KeptFormat {
		s.readKept(r)
	}
	if s.counters.Format >= LessonFormat {
		s.lesson = slices.Clone(r.Bytes())
	}
	for r.More() && r.Err() == nil {
		s.readQuota(r)
	}
	for _, c := range s.sessions {
		for res := range c.reservations.all() {
			s.charge(c.tenant, res.Extents, 1)
			c.tenant.stashed += wire.Flag(res.stash) * res.Size()
		}
	}
}

// vacant reports whether the cluster has given out an id, and no segment or disk that was read so far has it.
func (s *restorer) vacant(id wire.SegmentID) bool {
	return id != 0 && id < s.counters.NextSegment && s.segments[id] == nil && s.away[id] == nil && s.disks[id] == nil
}

func (s *restorer) readSession(r *wire.Reader) {
	c := readSession(r)
	if c.ID() == 0 || c.ID() >= s.counters.NextID || s.sessions[c.ID()] != nil {
		r.Fail()
	}
	c.endedIn = r.Uint()
	s.addSession(c)
	if c.live() {
		s.liveNamed.add(c.identity.Name, c)
	}
	lanes := r.Count()
	if lanes > len(c.lanes) {
		r.Fail()
		return
	}
	for i := range lanes {
		c.lanes[i] = lane{r.Uint(), slices.Clone(r.Bytes())}
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		s.decoder.Reset()
		replica := s.decoder.Replica(r)
		if replica.ID == 0 || replica.ID >= s.counters.NextID || c.reservations.find(replica.ID) != nil {
			r.Fail()
		}
		s.totals.count(c, c.reservations.add(replica, r.Bool()), replica.Size())
		s.use(replica.Extents...)
	}
}

func (s *restorer) readObjects(r *wire.Reader) {
	s.upcoming = s.upcoming[:0]
	for ahead := *r; ahead.More(); ahead.Bytes() {
		s.upcoming = append(s.upcoming, s.objects.Hash(ahead.Bytes()))
	}
	var ahead index.Lookahead
	for i, hash := range s.upcoming {
		s.objects.Anticipate(&ahead, s.upcoming, i)
		key, encoded := r.Bytes(), r.Bytes()
		s.decoder.Reset()
		value := wire.NewReader(encoded)
		o := s.decoder.Object(&value)
		if len(key) == 0 || value.Err() != nil || value.More() || s.objects.Find(key, hash) != index.None {
			r.Fail()
			return
		}
		id := s.objects.Insert(key, hash, encoded)
		s.objects.Extra(id).soleSegment = soleSegmentOf(&o)
		s.joinValueGroup(id, o.Group)
		t := s.obtainTenantOf(key)
		s.count(t, &o, 1)
		for _, replica := range o.Replicas {
			s.charge(t, replica.Extents, 1)
			s.use(replica.Extents...)
		}
	}
}

func (s *restorer) usedOf(id wire.SegmentID) *[]allocator.Range {
	used := s.used[id]
	if used == nil {
		used = new([]allocator.Range)
		s.used[id] = used
	}
	return used
}

// use notes that extents are in use. It merges each with the one before if they touch, which often leaves few
// ranges to sort.
func (s *restorer) use(extents ...wire.Extent) {
	for _, e := range extents {
		used, r := s.usedOf(e.Segment), rangeOf(e)
		if n := len(*used) - 1; n >= 0 && ((*used)[n].End() == r.Offset || r.End() == (*used)[n].Offset) {
			(*used)[n] = allocator.Range{Offset: min((*used)[n].Offset, r.Offset), Length: (*used)[n].Length + r.Length}
		} else {
			*used = append(*used, r)
		}
	}
}
