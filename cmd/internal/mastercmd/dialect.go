package mastercmd

import (
	"errors"
	"strings"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

// dialect covers the flags of Mooncake 0.3.14's master.
var dialect = cliflag.Dialect{
	File: "config_path",
	// Where two flags mean the same, a file's key becomes the weaker one, so that either outranks it.
	Keys:   map[string]string{"client_live_ttl_sec": "client_ttl", "client_active_ttl_sec": "client_ttl", "rpc_port": "port"},
	Refuse: refuse,
	Ignored: strings.Fields(`
		max_threads rpc_thread_num handler_worker_thread_num rpc_conn_timeout_seconds
		allocation_strategy memory_allocator put_start_discard_timeout_sec put_start_release_timeout_sec

		cluster_id etcd_endpoints ha_backend_connstring ha_backend_type ha_leader_lease_ttl_sec pod_name pod_namespace
		batch_oplog_retry_timeout_sec oplog_batch_max_entries oplog_poll_interval_ms

		snapshot_backup_dir snapshot_catalog_backend_connstring snapshot_catalog_backend_type
		snapshot_catalog_store_connstring snapshot_catalog_store_type snapshot_child_timeout_seconds
		snapshot_interval_seconds snapshot_object_store_type snapshot_payload_backend_type
		snapshot_payload_store_type snapshot_retention_count snapshot_chunk_object_count

		root_fs_dir global_file_segment_size quota_bytes offload_cap_ratio offloading_queue_limit
		promotion_max_per_heartbeat promotion_queue_limit

		nof_eviction_high_watermark_ratio nof_eviction_ratio nof_heartbeat_failures_threshold
		nof_heartbeat_interval_sec nof_heartbeat_probe_timeout_ms cxl_path cxl_size

		dynamic_replication_admission_qps_threshold dynamic_replication_heat_window_seconds
		dynamic_replication_max_memory_replicas dynamic_replication_mode

		max_retry_attempts max_total_finished_tasks max_total_pending_tasks max_total_processing_tasks
		pending_task_timeout_sec processing_task_timeout_sec

		kv_events_tenant_id weight_import_idle_timeout_ms`),
	IgnoredSwitches: strings.Fields(`
		rpc_enable_tcp_no_delay enable_metric_reporting enable_metadata_cleanup_on_timeout
		enable_ha enable_oplog enable_oplog_snapshot weight_management_oplog_capability_confirmed
		enable_disk_eviction offload_force_evict enable_cxl`),
}

// refuse rejects what an operator would go on relying on. A flag that only
// qualifies a switch that is off has no effect in Mooncake either, and passes.
func refuse(given map[string]string) error {
	on := func(name string) bool { return given[name] == "true" }
	inS3 := func(name string) bool { return strings.EqualFold(given[name], "s3") }
	switch {
	case on("enable_ha") && given["peers"] == "":
		return errors.New("--enable_ha: masters elect their leader themselves, without etcd, Redis or Kubernetes; " +
			"use --peers=a:50051,b:50051,c:50051 on each, and give clients the same list")
	case (on("enable_snapshot") || on("enable_snapshot_restore")) &&
		(inS3("snapshot_object_store_type") || inS3("snapshot_payload_store_type") || inS3("snapshot_payload_backend_type")):
		return errors.New("--snapshot_object_store_type=s3: no snapshot goes to S3 or comes from it; " +
			"use --data_dir for the master's state, and --peers to keep it on several hosts")
	case on("enable_cxl") || given["allocation_strategy"] == "cxl":
		return errors.New("--enable_cxl, --allocation_strategy=cxl: CXL memory would not join the pool; " +
			"leave them out, and add memory with mooncake_client --global_segment_size")
	}
	return nil
}
