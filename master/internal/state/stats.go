package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
)

// Stats is a summary of the state.
type Stats struct {
	Keys, Sessions int
	// InMemory and OnDisk count the keys that have such a copy, and Silent the sessions that miss heartbeats.
	InMemory, OnDisk, Silent int
	// Ended counts the sessions that stay only for their space, and Promoting the values that wait to come back from a disk.
	Ended, Promoting int
	Capacity, Used   uint64
	// SetAside is the part of Used that waits for writers to be cut off.
	SetAside uint64
	Segments []SegmentStats
	// Disks lists those whose holders are there. Their Used is the size of the values on them.
	Disks []SegmentStats
	// Drained names holders that were lately drained.
	Drained []string
	// Versions counts the clients that this leader has heard from, by their release.
	Versions map[string]uint64
	Counts
}

// SegmentStats describes a segment. Several may share a name.
type SegmentStats struct {
	ID             uint32
	Name, Host     string
	Session        uint64
	Capacity, Used uint64
	Draining       bool
	// These are known to the leader alone. Version is the holder's release.
	Silent  bool
	Version string
	Traffic observe.Traffic
}

// maxVersions bounds Stats.Versions, whose names become labels of a metric.
const maxVersions = 16

// Stats summarises the state.
func (s *State) Stats() Stats {
	stats := Stats{Keys: s.objects.Len(), Sessions: s.SessionCount(), SetAside: s.Totals().SetAside, Counts: s.counts,
		Versions: map[string]uint64{}, Drained: slices.Clone(s.drainedNames)}
	stats.InMemory, stats.OnDisk = s.KeysByTier()
	for _, seg := range s.Segments() {
		described := s.describe(seg.Segment, seg.Holder(), seg.Size-seg.Available())
		described.Draining = seg.Draining()
		if s.leader != nil && s.leader.copies[seg.Id] != nil {
			stats.Promoting += len(s.leader.copies[seg.Id].promotions)
		}
		stats.Segments = append(stats.Segments, described)
		stats.Capacity, stats.Used = stats.Capacity+seg.Size, stats.Used+described.Used
	}
	for _, d := range s.DisksInOrder(attached) {
		stats.Disks = append(stats.Disks, s.describe(d.Segment, d.Holder(), s.BytesOnDisk(d.Id)))
	}
	for c := range s.Sessions() {
		if s.leader.silent(c) {
			stats.Silent++
		} else if c.EndedIn() != 0 {
			stats.Ended++
		}
		version := s.versionOf(c)
		if version == "" {
			continue
		}
		if len(stats.Versions) >= maxVersions && stats.Versions[version] == 0 {
			version = "other"
		}
		stats.Versions[version]++
	}
	return stats
}

func (s *State) describe(seg *wire.Segment, holder *session, used uint64) SegmentStats {
	return SegmentStats{ID: seg.Id, Name: seg.Address, Host: seg.Host, Session: holder.ID(), Capacity: seg.Size, Used: used,
		Silent: s.leader.silent(holder), Version: s.versionOf(holder), Traffic: *obtain(s.traffic, seg.Id)}
}

func (s *State) versionOf(c *session) string {
	if s.leader == nil || c.EndedIn() != 0 {
		return ""
	}
	return s.leader.notesOn(c).version
}

// SoftPinned returns the number of values whose soft pins last, to the second.
func (s *State) SoftPinned(now Now) int { return s.writable.SoftPinned(now.UnixMilli) }

// TenantStats describes each tenant, oldest first.
func (s *State) TenantStats() (all []*wire.TenantStatus) {
	for _, t := range s.Tenants() {
		n := &t.Notes
		status := &wire.TenantStatus{Id: wire.TenantID(t.Name()), Keys: uint64(t.Keys()), Clients: uint64(t.Sessions()), Bytes: t.Charged(),
			Hits: n.Hits, Misses: n.Misses, Checked: n.Checked, PrefixHits: n.Leading,
			Evictions: n.Evictions, EvictedBytes: n.EvictedBytes, Rejects: n.Rejects}
		if s.config.Quotas.On() {
			status.Quota, status.EffectiveQuota = t.Quota().Bytes, s.quotaOf(t)
		}
		if status.Keys+status.Clients+status.Quota > 0 {
			all = append(all, status)
		}
	}
	return all
}

// ClientStats describes each client, in the order in which they joined.
func (s *State) ClientStats() (all []*wire.ClientStatus) {
	for _, c := range s.SessionsInOrder(func(c *session) bool { return c.EndedIn() == 0 }) {
		status := &wire.ClientStatus{Name: c.Identity().Name, TenantId: wire.TenantID(c.Tenant().Name()), Version: s.versionOf(c),
			Silent: s.leader.silent(c)}
		for _, seg := range c.Segments() {
			status.Memory += seg.Size
		}
		if c.Disk() != nil {
			status.Disk = c.Disk().Size
		}
		all = append(all, status)
	}
	return all
}

// Sizing estimates the prefix hit ratio of other sizes of the pool.
func (s *State) Sizing() *wire.Sizing {
	pool, _ := s.Space()
	return s.sample.Estimate(pool)
}
