package state

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sync"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/master/internal/index"
)

// restorer rebuilds what a snapshot leaves out because it can be derived.
type restorer struct {
	*State
	used map[object.SegmentID]*[]allocator.Range
}

// Restore reads a snapshot. Objects are then ranked in the order of their puts,
// since their later use was only ever known to a leader.
func Restore(config Config, from io.Reader) (*State, error) {
	in := bufio.NewReader(from)
	format, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, fmt.Errorf("the snapshot has no header: %w", err)
	}
	if err := checkFormat("the snapshot", format); err != nil {
		return nil, err
	}
	s := restorer{State: New(config), used: map[object.SegmentID]*[]allocator.Range{}}
	if err := s.readFrames(in); err != nil {
		return nil, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	for id := range s.used {
		if id >= s.nextSegment {
			return nil, fmt.Errorf("the snapshot is damaged: it has bytes on segment %d, which was never mounted", id)
		}
	}
	var ranking sync.WaitGroup
	ranking.Go(s.rankByAge)
	defer ranking.Wait()
	for _, seg := range s.ring {
		if seg.space, err = allocator.Rebuild(seg.Size, *s.usedOf(seg.Id)); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged: segment %d: %w", seg.Id, err)
		}
	}
	return s.State, nil
}

func (s *restorer) rankByAge() {
	// Each is the high bits of a version, and then an id.
	ages, shift := make([]uint64, 0, s.objects.Len()), max(0, bits.Len64(s.nextID)-32)
	for id := index.ID(1); id < s.objects.End(); id++ {
		if s.objects.Extra(id).ranked {
			ages = append(ages, object.VersionOf(s.objects.Value(id))>>shift<<32|uint64(id))
		}
	}
	slices.Sort(ages)
	// To the learned policy, a call of this size has no end that is worth less than the rest.
	var call [64]eviction.Key
	for n := 0; len(ages) > 0; ages = ages[n:] {
		if n = len(call); n > len(ages) || s.config.EvictionPolicy == eviction.LRU {
			n = 1
		}
		for i, age := range ages[:n] {
			call[n-1-i] = s.rankedKey(index.ID(age)) // It queues a call from its end.
		}
		s.ranked().Add(call[:n])
	}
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
		r := codec.NewReader(frame.Bytes())
		if read(&r); r.Err() != nil || r.More() {
			return codec.ErrMalformed
		}
	}
}

func (s *restorer) readTables(r *codec.Reader) {
	s.cluster, s.entries, s.nextID, s.nextSegment = r.Uint(), r.Uint(), r.Uint(), r.Uint32()
	s.topology, s.roster = r.Uint(), r.Uint()
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		s.readSession(r)
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		if holder, draining, seg := s.sessions[r.Uint()], r.Bool(), readSegment(r); holder != nil && holder.endedIn == 0 && s.vacant(seg.Id) {
			added := s.addSegment(seg, holder)
			added.draining, added.drainingSince = draining, s.topology
		} else {
			r.Fail()
		}
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		e := object.Extent{Segment: r.Uint32(), Offset: r.Uint(), Length: r.Uint()}
		if e.Length == 0 || max(e.Offset, e.Length) > object.MaxSize {
			r.Fail()
		}
		s.cooling = append(s.cooling, cooling{Extent: e})
		s.use(e)
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		holder, d := s.sessions[r.Uint()], &disk{Segment: readSegment(r)}
		if !s.vacant(d.Id) || holder != nil && (holder.endedIn != 0 || holder.disk != nil) {
			r.Fail()
		}
		if s.disks[d.Id] = d; holder != nil {
			d.holder, holder.disk, d.Session = holder, d, holder.id
		}
	}
}

// vacant reports whether an id has been given out, and no segment or disk so far has it.
func (s *restorer) vacant(id object.SegmentID) bool {
	return id != 0 && id < s.nextSegment && s.segments[id] == nil && s.disks[id] == nil
}

func (s *restorer) readSession(r *codec.Reader) {
	c := readSession(r)
	if c.id == 0 || c.id >= s.nextID || s.sessions[c.id] != nil {
		r.Fail()
	}
	c.endedIn, s.sessions[c.id] = r.Uint(), c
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
		if replica.ID == 0 || replica.ID >= s.nextID || c.reservations.find(replica.ID) != nil {
			r.Fail()
		}
		s.addReservation(c, replica, r.Bool())
		s.use(replica.Extents...)
	}
}

func (s *restorer) readObjects(r *codec.Reader) {
	s.upcoming = s.upcoming[:0]
	for ahead := *r; ahead.More(); ahead.Bytes() {
		s.upcoming = append(s.upcoming, s.objects.Hash(ahead.Bytes()))
	}
	for i, hash := range s.upcoming {
		s.objects.Anticipate(s.upcoming, i)
		key, encoded := r.Bytes(), r.Bytes()
		s.decoder.Reset()
		value := codec.NewReader(encoded)
		o := s.decoder.Object(&value)
		if len(key) == 0 || value.Err() != nil || value.More() || s.objects.Find(key, hash) != index.None {
			r.Fail()
			return
		}
		id := s.objects.Insert(key, hash, encoded)
		s.objects.Extra(id).home = homeOf(&o)
		s.joinGroup(id, o.Group)
		s.census.count(&o, 1)
		s.objects.Extra(id).ranked = rankable(&o)
		for _, replica := range o.Replicas {
			s.use(replica.Extents...)
		}
	}
}

func (s *restorer) usedOf(id object.SegmentID) *[]allocator.Range {
	used := s.used[id]
	if used == nil {
		used = new([]allocator.Range)
		s.used[id] = used
	}
	return used
}

// use joins neighbours as they come, which often leaves few ranges to sort.
func (s *restorer) use(extents ...object.Extent) {
	for _, e := range extents {
		used, r := s.usedOf(e.Segment), rangeOf(e)
		if n := len(*used) - 1; n >= 0 && ((*used)[n].End() == r.Offset || r.End() == (*used)[n].Offset) {
			(*used)[n] = allocator.Range{Offset: min((*used)[n].Offset, r.Offset), Length: (*used)[n].Length + r.Length}
		} else {
			*used = append(*used, r)
		}
	}
}
