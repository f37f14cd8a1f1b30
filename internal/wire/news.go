package wire

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Unfold sets the reply's Topology and Roster from its news, if it has any, and from those whose
// versions the request gave. It leaves those as they are, and they may be nil.
func (r *HeartbeatReply) Unfold(topology *Topology, roster *Roster) (err error) {
	if r.TopologyNews != nil {
		r.Topology, err = topology.with(r.TopologyNews)
	}
	if r.RosterNews != nil && err == nil {
		r.Roster, err = roster.with(r.RosterNews)
	}
	return err
}

func (t *Topology) with(news *News) (*Topology, error) {
	next := &Topology{}
	if !news.Whole {
		next.Segments, next.Disks = slices.Clone(t.GetSegments()), slices.Clone(t.GetDisks())
	}
	if err := news.mergeInto(next); err != nil {
		return nil, err
	}
	// A segment that has gone never comes back, so its place among the news does not matter.
	slices.Sort(next.Gone)
	byID := func(a, b *Segment) int { return cmp.Compare(a.Id, b.Id) }
	slices.SortStableFunc(next.Segments, byID)
	segments := next.Segments[:0]
	for i, seg := range next.Segments {
		if last := i+1 == len(next.Segments) || next.Segments[i+1].Id != seg.Id; last && seg.Size > 0 && !inSorted(next.Gone, seg.Id) {
			segments = append(segments, seg)
		}
	}
	disks := map[SegmentID]*Segment{}
	for _, d := range next.Disks {
		if disks[d.Id] = d; d.Session == 0 {
			delete(disks, d.Id)
		}
	}
	return &Topology{Version: news.Version, Segments: segments, Disks: slices.SortedFunc(maps.Values(disks), byID)}, nil
}

func (r *Roster) with(news *News) (*Roster, error) {
	next := &Roster{}
	if !news.Whole {
		next.Live = slices.Clone(r.GetLive())
	}
	if err := news.mergeInto(next); err != nil {
		return nil, err
	}
	slices.Sort(next.Live)
	slices.Sort(next.Ended)
	live := slices.DeleteFunc(slices.Compact(next.Live), func(id uint64) bool { return inSorted(next.Ended, id) })
	return &Roster{Version: news.Version, Next: max(r.GetNext(), next.Next), Live: live}, nil
}

func (n *News) mergeInto(m proto.Message) error {
	for _, part := range n.Parts {
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(part, m); err != nil {
			return err
		}
	}
	return nil
}

func inSorted[T cmp.Ordered](sorted []T, item T) bool {
	_, found := slices.BinarySearch(sorted, item)
	return found
}
