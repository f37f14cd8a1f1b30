package state

import "github.com/mooncake/mooncake/internal/tally"

// Stats is a summary of the state.
type Stats struct {
	Keys, Sessions int
	Capacity, Used uint64
	// SetAside is the part of Used that waits for writers to be cut off.
	SetAside uint64
	// Refused counts what this member refused while it led.
	Refused  Refusals
	Segments []SegmentStats
	// Disks lists those whose holders are there. Their Used is the size of the values on them.
	Disks []SegmentStats
	// DiskBypasses counts the times that a put gave up on a slow disk.
	DiskBypasses uint64
	Counts
}

// SegmentStats describes a segment. Several may share a name.
type SegmentStats struct {
	ID             uint32
	Name, Host     string
	Session        uint64
	Capacity, Used uint64
	Draining       bool
	// Silent and Traffic are known to the leader alone.
	Silent  bool
	Traffic tally.Traffic
}

// Stats summarises the state.
func (s *State) Stats() Stats {
	stats := Stats{Keys: s.objects.Len(), Sessions: len(s.sessions), SetAside: s.setAside, Refused: s.refused, Counts: s.counts}
	for _, seg := range s.ring {
		used := seg.Size - seg.space.Available()
		stats.Capacity, stats.Used = stats.Capacity+seg.Size, stats.Used+used
		stats.Segments = append(stats.Segments, SegmentStats{ID: seg.Id, Name: seg.Address, Host: seg.Host,
			Session: seg.holder.id, Capacity: seg.Size, Used: used, Draining: seg.draining, Silent: !seg.reachable(nil), Traffic: seg.traffic})
	}
	stats.DiskBypasses = s.diskBypasses
	for _, d := range inOrder(s.disks) {
		if d.holder != nil {
			stats.Disks = append(stats.Disks, SegmentStats{ID: d.Id, Name: d.Address, Host: d.Host, Session: d.Session,
				Capacity: d.Size, Used: s.census.onDisk[d.Id], Silent: !d.reachable(nil), Traffic: d.traffic})
		}
	}
	return stats
}
