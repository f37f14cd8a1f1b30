package state

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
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
	used map[object.SegmentID][]allocator.Range
	ages []age
}

type age struct {
	version uint64
	eviction.Key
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
	s := restorer{State: New(config), used: map[object.SegmentID][]allocator.Range{}}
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
		if seg.space, err = allocator.Rebuild(seg.Size, s.used[seg.Id]); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged: segment %d: %w", seg.Id, err)
		}
	}
	return s.State, nil
}

func (s *restorer) rankByAge() {
	// To the policy, a call of this size has no end that is worth less than the rest.
	var call [64]eviction.Key
	slices.SortFunc(s.ages, func(a, b age) int { return cmp.Compare(a.version, b.version) })
	for ages, n := s.ages, 0; len(ages) > 0; ages = ages[n:] {
		if n = len(call); n > len(ages) {
			n = 1
		}
		for i, a := range ages[:n] {
			call[n-1-i] = a.Key // A call is queued from its end.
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
		if rankable(&o) {
			s.objects.Extra(id).ranked = true
			s.ages = append(s.ages, age{o.Version, eviction.Key{ID: id, Hash: hash}})
		}
		for _, replica := range o.Replicas {
			s.use(replica.Extents...)
		}
	}
}

func (s *restorer) use(extents ...object.Extent) {
	for _, e := range extents {
		s.used[e.Segment] = append(s.used[e.Segment], rangeOf(e))
	}
}
