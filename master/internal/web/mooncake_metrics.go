// This file has the metrics under Mooncake's names. The two that each segment has are in spaceMetrics.

package web

import (
	"github.com/prometheus/procfs"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
)

func mooncakePool(s observe.Sink, f *service.Figures) {
	disks := diskFill(&f.Stats)
	s.Gauge("master_allocated_bytes", "Memory in use.", float64(f.Used))
	s.Gauge("master_total_capacity_bytes", "Memory mounted.", float64(f.Capacity))
	s.Gauge("master_allocated_file_size_bytes", "The size of the values on holders' disks.", float64(disks.Used))
	s.Gauge("master_total_file_capacity_bytes", "The limits of holders' disks.", float64(disks.Capacity))
	s.Gauge("master_key_count", "Keys.", float64(f.Keys))
	s.Gauge("mem_cache_nums_", "Keys with a replica in memory.", float64(f.InMemory))
	s.Gauge("file_cache_nums_", "Keys with a copy on disk.", float64(f.OnDisk))
	s.Gauge("master_soft_pin_key_count", "Keys whose soft pins last.", float64(f.SoftPinned))
	s.Gauge("master_put_start_discarded_staging_size", "Space that waits for lost writers to be cut off.", float64(f.SetAside))
	s.Histogram("master_value_size_bytes", "Sizes of the values stored.", f.Sizes[:],
		func(i int) float64 { return float64(state.SizeBounds[i]) }, float64(f.Stored.Bytes))

	s.Gauge("master_active_clients", "Clients with a session.", float64(f.Sessions))
	s.Gauge("master_client_liveness_active_clients", "Clients that send heartbeats.", float64(f.Sessions-f.Silent-f.Ended))
	s.Gauge("master_client_liveness_offline_clients", "Clients that have gone, and whose space is still set aside.", float64(f.Ended))
	s.Gauge("master_client_liveness_suspected_clients", "Clients that miss heartbeats, and have not expired.", float64(f.Silent))
	s.Counter("master_client_liveness_suspected_transitions_total", "Times that a client fell silent.", f.Silences)
	s.Counter("master_client_liveness_recoveries_total", "Times that a silent client was heard again.", f.Recoveries)
	s.Counter("master_client_liveness_offline_transitions_total", "Clients that were expired.", f.Requests.Expired.All)

	s.Counter("master_attempted_evictions_total", "Times that a value found no free space.", f.EvictionTries)
	s.Counter("master_successful_evictions_total", "Times that eviction then made space.", f.EvictionTries-f.EvictionFailures)
	s.Counter("master_evicted_key_count", "Values evicted from memory.", f.Evicted.Values)
	s.Counter("master_evicted_size_bytes", "The size of the values evicted from memory.", f.Evicted.Bytes)
	s.Counter("master_put_start_partial_allocations_total", "Values that got fewer replicas than they asked for.", f.Partial)
	s.Counter("master_put_start_discard_cnt", "Reservations that were set aside, since their writers had gone.", f.SetAsides)
	s.Counter("master_put_start_release_cnt", "Those of them that have been freed.", f.Reclaims)
	s.Gauge("master_promotion_in_flight", "Values that wait to come back from disk.", float64(f.Promoting))
	s.Counter("master_promotion_admitted_total", "Values that were queued to come back from disk.", f.PromotionsQueued)
	s.Counter("master_promotion_completed_total", "Values brought back from disk.", f.Promoted.Values)
	s.Counter("master_promotion_completed_bytes_total", "The size of the values brought back from disk.", f.Promoted.Bytes)

	fromDisk := f.Clients.Traffic[wire.Traffic_PATH_DISK].Read
	s.Counter("total_get_nums_", "Keys of gets.", f.Clients.Gets())
	s.Counter("valid_get_nums_", "Keys of gets that hit.", f.Clients.Hits)
	s.Counter("mem_cache_hit_nums_", "Keys of gets that hit in memory.", f.Clients.Hits-f.Clients.DiskHits)
	s.Counter("file_cache_hit_nums_", "Keys of gets that hit on a disk.", f.Clients.DiskHits)
	s.Counter("mem_cache_hit_bytes_total", "Bytes that gets read from memory.", f.Clients.Traffic.Total().Read-fromDisk)
	s.Counter("file_cache_hit_bytes_total", "Bytes that gets read from disks.", fromDisk)
}

func mooncakeRequests(s observe.Sink, r *service.Requests, c *state.Counts) {
	tried := func(op string, t service.Tried) {
		s.Counter("master_"+op+"_requests_total", "Requests of this kind.", t.All)
		s.Counter("master_"+op+"_failures_total", "Requests of this kind that failed for every key.", t.Failed)
	}
	batches := func(op string, k service.Keyed) {
		tried("batch_"+op, k.Batches)
		s.Counter("master_batch_"+op+"_partial_successes_total", "Batches that failed for some keys.", k.Partial)
		s.Counter("master_batch_"+op+"_items_total", "Keys of batches.", k.Items.All)
		s.Counter("master_batch_"+op+"_failed_items_total", "Keys of batches that failed.", k.Items.Failed)
	}
	for op, t := range map[string]service.Tried{"remove": r.Remove, "remove_all": r.RemoveAll, "remove_by_regex": r.RemoveMatching,
		"mount_segment": r.Mount, "unmount_segment": r.Unmount, "ping": r.Ping,
		"create_copy_task": r.Copy, "create_move_task": r.Move, "query_task": r.GetTask, "fetch_tasks": r.Fetch} {
		tried(op, t)
	}
	for op, k := range map[string]service.Keyed{"put_start": r.PutStart, "put_end": r.PutEnd, "get_replica_list": r.Locate, "exist_key": r.Exist} {
		tried(op, k.Single)
		batches(op, k)
	}
	batches("replica_clear", r.Clear)
	// These are parts of other requests here, and cannot fail by themselves.
	for op, n := range map[string]uint64{"put_revoke": c.Revokes, "remount_segment": c.Remounts, "update_task": c.TasksEnded,
		"copy_start": c.Copies.Started, "copy_end": c.Copies.Ended, "copy_revoke": c.Copies.Revoked,
		"move_start": c.Moves.Started, "move_end": c.Moves.Ended, "move_revoke": c.Moves.Revoked} {
		tried(op, service.Tried{All: n})
	}
	batches("put_revoke", service.Keyed{Batches: service.Tried{All: c.BatchRevokes}, Items: service.Tried{All: c.BatchRevoked}})
	s.Counter("master_put_start_object_already_exists_total", "Single puts whose key was present.", r.PutsPresent.Single.Failed)
	s.Counter("master_batch_put_start_object_already_exists_total", "Keys of batches of puts that were present.", r.PutsPresent.Items.Failed)
	s.Counter("master_put_start_alloc_failures_total", "Keys of puts that found no space.", r.PutStart.Single.Failed+r.PutStart.Items.Failed)
}

func mooncakeLog(s observe.Sink, role *wire.Role, lag uint64) {
	s.Gauge("ha_oplog_standby_lag", "Committed entries that this master has yet to apply.", float64(lag))
	s.Gauge("ha_oplog_last_sequence_id", "The last entry in this master's log.", float64(role.LastIndex))
	s.Gauge("ha_oplog_applied_sequence_id", "The last entry that this master knows to be committed.", float64(role.CommitIndex))
	s.Gauge("ha_oplog_pending_entries", "Entries in this master's log that are not known to be committed.",
		float64(role.LastIndex-min(role.LastIndex, role.CommitIndex)))
	standby := 1.0
	if role.Serving {
		standby = 7
	} else if role.Following {
		standby = 3
	}
	s.Gauge("ha_standby_state", "1 while this master looks for a leader, 3 while it follows one, and 7 while it leads.", standby)
}

// mooncakeProcess gives nothing without /proc.
func mooncakeProcess(s observe.Sink) {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	status, err := self.NewStatus()
	if err != nil {
		return
	}
	for name, n := range map[string]uint64{"rss": status.VmRSS, "rss_peak": status.VmHWM, "rss_anon": status.RssAnon,
		"rss_file": status.RssFile, "rss_shmem": status.RssShmem, "vsize": status.VmSize, "swap": status.VmSwap} {
		s.Gauge("mooncake_process_"+name+"_bytes", "This master's memory of that kind.", float64(n))
	}
}
