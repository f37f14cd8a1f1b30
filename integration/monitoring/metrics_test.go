package monitoring

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
)

func TestEachKeyOfEachCallCountsOnce(t *testing.T) {
	t.Parallel()
	// Every read outlasts so short a window, and asks the master a second time.
	m := startMaster(t, time.Millisecond)
	holder := storetest.Client(t, client.Config{SegmentSize: 4 * mib}, m.Addr())
	c := storetest.Client(t, client.Config{Engine: engine.Config{Force: engine.PathTCP}}, m.Addr())
	put(t, c, client.PutOptions{}, 1000, "a", "b", "c")
	put(t, holder, client.PutOptions{SoftPin: true}, 5000, "pinned")
	if err := c.Put(t.Context(), "huge", make([]byte, 5*mib)); !errors.Is(err, client.ErrNoSpace) {
		t.Fatal(err)
	}
	slowly := func(size int64) ([]byte, error) {
		time.Sleep(2 * time.Millisecond)
		return make([]byte, size), nil
	}
	c.GetBatch(t.Context(), []client.Read{{Key: "a", Alloc: slowly}, {Key: "b", Alloc: slowly}, {Key: "absent", Alloc: slowly},
		{Key: "c", Slices: [][]byte{make([]byte, 1)}}})
	c.StatForRead(t.Context(), "a", "absent")
	_, err := c.Exists(t.Context(), "a", "b", "absent", "c")
	must(t, err)

	segment := fmt.Sprintf("segment=%q", holder.Name())
	reported(t, m, c, holder).check(t, scraped{
		`mooncake_gets_total{result="hit"}`: 2, `mooncake_gets_total{result="miss"}`: 2, `mooncake_gets_total{result="error"}`: 1,
		`mooncake_puts_total{result="ok"}`: 4, `mooncake_puts_total{result="error"}`: 1, `mooncake_refusals_total{cause="too_large"}`: 1,
		`mooncake_exists_total{result="hit"}`: 3, `mooncake_exists_total{result="miss"}`: 1,
		`mooncake_prefix_hits_total`: 2, `mooncake_prefix_hit_ratio`: 0.5,
		`mooncake_call_duration_seconds_count{op="get"}`:                                        1,
		`mooncake_transferred_bytes_total{direction="write",path="tcp"}`:                        3000,
		`mooncake_transferred_bytes_total{direction="write",path="own"}`:                        5000,
		`mooncake_segment_transferred_bytes_total{direction="read",path="tcp",` + segment + `}`: 2000,
		`mooncake_raft_leader`: 1, `mooncake_raft_voters`: 1,

		`total_get_nums_`: 5, `valid_get_nums_`: 2, `mem_cache_hit_nums_`: 2, `segment_total_capacity_bytes{` + segment + `}`: 4 * mib,
		`master_key_count`: 4, `master_soft_pin_key_count`: 1, `master_active_clients`: 2, `master_total_capacity_bytes`: 4 * mib,
		`master_value_size_bytes_bucket{le="4096"}`: 3, `master_value_size_bytes_sum`: 8000,
		`master_put_start_requests_total`: 2, `master_put_start_failures_total`: 1, `master_batch_put_end_items_total`: 3,
		`master_batch_get_replica_list_requests_total`: 2, `master_batch_exist_key_items_total`: 4, `master_mount_segment_requests_total`: 1,
		`mem_cache_nums_`: 4, `file_cache_nums_`: 0, `mem_cache_hit_bytes_total`: 2000, `master_put_start_alloc_failures_total`: 1,
		`master_client_liveness_active_clients`: 2, `ha_standby_state`: 7,
	})
	if summary := fetch(t, m.HTTPAddr(), "/metrics/summary"); !strings.Contains(summary, "Keys: 4 (soft-pinned: 1) | Clients: 2 | Gets: hit=2, miss=2, error=1") {
		t.Errorf("the summary is %s", summary)
	}

	registry := prometheus.NewPedanticRegistry()
	must(t, registry.Register(c.Collector()))
	families, err := registry.Gather()
	must(t, err)
	var gets float64
	for _, family := range families {
		for _, series := range family.Metric {
			if family.GetName() == "mooncake_client_gets_total" {
				gets += series.GetCounter().GetValue()
			}
		}
	}
	if gets != 5 {
		t.Errorf("the client has counted %v gets", gets)
	}

	// What a client does just before it closes is not lost.
	_, err = c.Get(t.Context(), "a")
	must(t, err, c.Close())
	control(t, m, func(ctx context.Context, master wire.ControlClient) error {
		status, err := master.Status(ctx, &wire.StatusRequest{})
		if err == nil && (status.Hits != 3 || status.Misses != 2 || status.Keys != 4 || status.Segments[0].Name != holder.Name()) {
			t.Errorf("the status is %v", status)
		}
		return err
	})
}

func TestMooncakesRarerRequestsAreCounted(t *testing.T) {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.ClientTTL = 3 * time.Second
	m := storetest.Master(t, config)
	c := storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr())
	put(t, c, client.PutOptions{}, 10, "a", "b")
	put(t, c, client.PutOptions{}, 10, "a")
	put(t, c, client.PutOptions{}, 10, "a", "b", "c")
	control(t, m, func(ctx context.Context, master wire.ControlClient) error {
		session, err := master.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: 1})
		must(t, err)
		_, err = master.StartTask(ctx, &wire.StartTaskRequest{Session: session, Id: make([]byte, 16), Key: []byte("z"), Targets: []string{"t"}})
		must(t, err)
		_, err = master.GetTask(ctx, &wire.GetTaskRequest{Session: session, Id: make([]byte, 16)})
		return err
	})
	proctest.Eventually(t, "the session without heartbeats expires", func() error {
		if scrape(t, m.HTTPAddr())["master_client_liveness_offline_transitions_total"] == 0 {
			return errors.New("it has not")
		}
		return nil
	})
	s := reported(t, m, c)
	s.check(t, scraped{`master_put_start_object_already_exists_total`: 1, `master_batch_put_start_object_already_exists_total`: 2,
		`master_create_copy_task_failures_total`: 1, `master_create_move_task_requests_total`: 0, `master_query_task_failures_total`: 1})
	if s["master_client_liveness_suspected_transitions_total"]-s["master_client_liveness_recoveries_total"] < 1 || s["mooncake_process_rss_bytes"] < mib {
		t.Errorf("the metrics are %v", s)
	}
}

func TestTheStepsOfPutsAndTasksAreCounted(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Millisecond)
	a, b := storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr()), storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr())
	put(t, a, client.PutOptions{Replicas: 3}, 10, "partial")
	put(t, a, client.PutOptions{PreferredSegments: []string{a.Name()}}, 20, "moved")
	_, err := a.StartMove(t.Context(), "moved", a.Name(), b.Name())
	must(t, err)
	uploads, errs := a.StartUploads(t.Context(), []client.UploadItem{{Key: "revoked", Size: 30}}, client.PutOptions{})
	must(t, errs[0], a.AbortUploads(t.Context(), uploads))
	want := scraped{"master_put_start_partial_allocations_total": 1, "master_move_start_requests_total": 1, "master_move_end_requests_total": 1,
		"master_update_task_requests_total": 1, "master_put_revoke_requests_total": 1}
	proctest.Eventually(t, "the move has ended and the space is back", func() error {
		if s := scrape(t, m.HTTPAddr()); s["master_update_task_requests_total"] == 0 || s["master_put_revoke_requests_total"] == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	reported(t, m, a, b).check(t, want)
}

func TestARepeatedReportCountsOnce(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Second)
	control(t, m, func(ctx context.Context, c wire.ControlClient) error {
		session, err := c.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: 1})
		for _, sequence := range []uint64{1, 1, 2, 1} {
			if err == nil {
				_, err = c.Heartbeat(ctx, &wire.HeartbeatRequest{Session: session, Report: &wire.Report{Sequence: sequence, Hits: 10,
					GetTimes: &wire.Durations{Buckets: make([]uint64, 99)}, Traffic: []*wire.Traffic{{Segment: 99, Path: -1}, {Path: 99}}}})
			}
		}
		return err
	})
	reported(t, m).check(t, scraped{`mooncake_gets_total{result="hit"}`: 20, `master_ping_requests_total`: 4})
}

func TestEvictionsAreCountedUnlessUndone(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Millisecond)
	c := storetest.Client(t, client.Config{SegmentSize: 4 * mib}, m.Addr())
	put(t, c, client.PutOptions{HardPin: true}, mib, "pinned")
	for i := range 8 {
		put(t, c, client.PutOptions{}, mib, fmt.Sprint(i))
	}
	if err := c.Put(t.Context(), "all", make([]byte, 4*mib)); !errors.Is(err, client.ErrNoSpace) {
		t.Fatal(err)
	}
	reported(t, m, c).check(t, scraped{`master_key_count`: 4, `master_evicted_key_count`: 5, `master_evicted_size_bytes`: 5 * mib,
		`master_successful_evictions_total`: 5, `mooncake_evictions_total{fate="dropped"}`: 5, `master_allocated_bytes`: 4 * mib})
}

func TestTheDiskTierIsCounted(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Millisecond)
	c := storetest.Client(t, client.Config{SegmentSize: 4 * mib, DiskPath: t.TempDir(), DiskLimit: 64 * mib}, m.Addr())
	var keys []string
	for i := range 6 {
		keys = append(keys, fmt.Sprint(i))
		put(t, c, client.PutOptions{}, mib, keys[i])
	}
	var onDisk string
	for i, info := range c.Stat(t.Context(), keys...) {
		if info.Replicas == nil {
			onDisk = keys[i]
		}
	}
	_, err := c.Get(t.Context(), onDisk)
	must(t, err)
	s := reported(t, m, c)
	s.check(t, scraped{`mooncake_evictions_total{fate="on_disk"}`: 2, `mooncake_disk_hits_total`: 1, `mem_cache_hit_nums_`: 0,
		`mooncake_transferred_bytes_total{direction="read",path="disk"}`: mib, `file_cache_hit_bytes_total`: mib,
		`master_total_file_capacity_bytes`: 64 * mib, `mem_cache_nums_`: 4})
	used := fmt.Sprintf("mooncake_disk_used_bytes{segment=%q}", c.Name())
	if moved := s[`mooncake_tier_moved_bytes_total{to="disk"}`]; moved < 2*mib || s[used] < 2*mib ||
		s["master_allocated_file_size_bytes"] != s[used] || s["file_cache_nums_"]*mib != s[used] {
		t.Errorf("%v bytes have moved to the disk, which has %v", moved, s[used])
	}
	proctest.Eventually(t, "a value that is read again comes back", func() error {
		if _, err := c.Get(t.Context(), onDisk); err != nil || scrape(t, m.HTTPAddr())[`mooncake_tier_moves_total{to="memory"}`] == 1 {
			return err
		}
		return errors.New("it has not")
	})
}

func TestTheMetricsShowEachVersion(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Second)
	holder, c := storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr()), storetest.Client(t, client.Config{}, m.Addr())
	version := fmt.Sprintf("{version=%q}", sys.Version)
	reported(t, m, holder, c).check(t, scraped{"mooncake_build_info" + version: 1, "mooncake_clients" + version: 2})
}
