package web

import (
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
)

// collect gives the metrics. A standby shows an empty pool, so that a sum over a
// group's members is the leader's figure.
func (h routes) collect(s observe.Sink) {
	h.AwaitReports()
	f, role := h.Figures(), h.Role()
	s.Gauge("mooncake_build_info", "Always 1. The label is this master's release.", 1, "version", role.Version)
	raftMetrics(s, role, f.Keys)
	if !role.Serving {
		f.Stats, f.SoftPinned, f.Tenants, f.Sizing.Points = state.Stats{Counts: f.Counts}, 0, nil, nil
	}
	mooncakePool(s, f)
	mooncakeRequests(s, &f.Requests, &f.Counts)
	mooncakeLog(s, role, h.Lag())
	mooncakeProcess(s)
	useMetrics(s, f)
	spaceMetrics(s, f)
	tenantMetrics(s, f)
	sizingMetrics(s, f.Sizing)
	if e := h.events.Status(); e.Enabled {
		s.Gauge("mooncake_event_subscribers", "Subscribers to events.", float64(e.Subscribers))
		s.Counter("mooncake_events_total", "Events sent, to all subscribers together.", e.Events)
		s.Counter("mooncake_event_subscribers_dropped_total", "Subscribers that were dropped for falling behind.", e.DroppedSubscribers)
	}
}

func raftMetrics(s observe.Sink, role *wire.Role, keys int) {
	voters := 0
	for _, m := range role.Members {
		if m.Voter {
			voters++
		}
	}
	s.Flag("mooncake_raft_leader", "1 if this master serves as the leader.", role.Serving)
	s.Flag("mooncake_raft_following", "1 if this master has just heard from a leader.", role.Following)
	s.Flag("mooncake_raft_disk_stalled", "1 if the disk of this master's data folder hangs or is very slow.", role.Stalled())
	s.Gauge("mooncake_raft_term", "Rises with each election.", float64(role.Term))
	s.Gauge("mooncake_raft_last_index", "The last entry in this master's log.", float64(role.LastIndex))
	s.Gauge("mooncake_raft_commit_index", "The last entry that this master knows to be committed.", float64(role.CommitIndex))
	s.Gauge("mooncake_raft_applied_entries", "Entries that have taken effect in this master's state.", float64(role.Applied))
	s.Gauge("mooncake_raft_members", "Masters in the group.", float64(len(role.Members)))
	s.Gauge("mooncake_raft_voters", "Masters in the group that vote.", float64(voters))
	s.Gauge("mooncake_raft_keys", "Keys in this master's copy of the state.", float64(keys))
	s.Gauge("mooncake_raft_format", "The format of the log.", float64(role.Format))
	s.Gauge("mooncake_raft_newest_format", "The highest format of the log that this master could apply.", float64(role.NewestFormat))
}

func useMetrics(s observe.Sink, f *service.Figures) {
	r := &f.Requests
	s.Calls("mooncake_", &f.Clients)
	for version, n := range f.Versions {
		s.Gauge("mooncake_clients", "Clients with a session, by their release.", float64(n), "version", version)
	}
	for result, n := range map[string]uint64{"hit": r.Present, "miss": r.Absent} {
		s.Counter("mooncake_exists_total", "Keys of existence checks.", n, "result", result)
	}
	s.Counter("mooncake_prefix_hits_total", "Keys of existence checks that came before their check's first miss.", r.Leading)
	if recent := f.Recent(); recent.Checked > 0 {
		s.Gauge("mooncake_prefix_hit_ratio", "Prefix hits among the keys of existence checks, over the last five minutes.",
			float64(recent.Leading)/float64(recent.Checked))
	}
	for op, h := range map[string]*observe.Durations{"lookup": &r.LookupTimes, "change": &r.ChangeTimes} {
		s.Durations("mooncake_request_duration_seconds", "Requests, from their arrival at the master to its answer.", h, "op", op)
	}
}

func spaceMetrics(s observe.Sink, f *service.Figures) {
	for fate, n := range map[string]uint64{"dropped": f.Evicted.Values - f.Evicted.ToDisk, "on_disk": f.Evicted.ToDisk} {
		s.Counter("mooncake_evictions_total", "Values evicted from memory, by what is left of them.", n, "fate", fate)
	}
	for _, refused := range refusals(f.Refused) {
		s.Counter("mooncake_refusals_total", "Values whose puts failed for want of space.", refused.Count, "cause", refused.Cause)
	}
	s.Gauge("mooncake_set_aside_bytes", "Space that waits for lost writers to be cut off.", float64(f.SetAside))
	for to, moved := range map[string]state.Amount{"disk": f.Spilled, "memory": f.Promoted} {
		s.Counter("mooncake_tier_moves_total", "Values written to disks, and brought back to memory.", moved.Values, "to", to)
		s.Counter("mooncake_tier_moved_bytes_total", "The size of the values in mooncake_tier_moves_total.", moved.Bytes, "to", to)
	}
	s.Counter("mooncake_disk_bypasses_total", "Times that a put gave up waiting for a slow disk.", f.DiskBypasses)

	for _, held := range holdersOf(&f.Stats) {
		name := []string{"segment", held.Name}
		s.Flag("mooncake_segment_draining", "1 while the holder is being emptied.", held.Draining, name...)
		s.Flag("mooncake_segment_silent", "1 while the holder misses heartbeats, and is left out of reads and writes.", held.Silent, name...)
		if held.Memory.Capacity > 0 {
			s.Gauge("segment_allocated_bytes", "The holder's memory that is in use.", float64(held.Memory.Used), name...)
			s.Gauge("segment_total_capacity_bytes", "The holder's memory.", float64(held.Memory.Capacity), name...)
		}
		if held.Disk.Capacity > 0 {
			s.Gauge("mooncake_disk_used_bytes", "The size of the values on the holder's disk.", float64(held.Disk.Used), name...)
			s.Gauge("mooncake_disk_capacity_bytes", "The limit of the holder's disk.", float64(held.Disk.Capacity), name...)
		}
		for _, path := range held.Paths() {
			for direction, n := range map[string]uint64{"read": path.Read, "write": path.Written} {
				s.Counter("mooncake_segment_transferred_bytes_total", "Bytes that clients read from the holder and wrote to it.", n,
					"segment", held.Name, "path", path.Name, "direction", direction)
			}
		}
	}
}

type refusal struct {
	Cause string
	Count uint64
}

func refusals(r state.Refusals) []refusal {
	return []refusal{{"no_holder", r.NoHolder}, {"too_large", r.TooLarge}, {"leased", r.Leased}, {"writing", r.Writing}, {"pinned", r.Pinned},
		{"quota", r.Quota}}
}
