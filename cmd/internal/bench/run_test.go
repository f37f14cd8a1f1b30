package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
)

func TestMain(m *testing.M) {
	ServeIfChild()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func smallConfig(t *testing.T, paths ...engine.Path) Config {
	t.Setenv("MC_FORCE_TCP", "")
	must(t, os.Unsetenv("MC_FORCE_TCP"))
	t.Setenv("TMPDIR", t.TempDir())
	return Config{Paths: paths, Duration: time.Millisecond, WorkingSet: mib,
		Shapes: []Shape{{Size: 3000, Slices: 3, Batch: 5, Threads: 2}}}
}

func checkNoFolderLeft(t *testing.T) {
	t.Helper()
	if left, err := os.ReadDir(os.TempDir()); err != nil || len(left) > 0 {
		t.Errorf("the temporary folder holds %v (%v)", left, err)
	}
}

func TestRunCoversEachPath(t *testing.T) {
	cfg := smallConfig(t)
	var steps []string
	cfg.Progress = func(step, of int, _ string) { steps = append(steps, fmt.Sprint(step, "/", of)) }
	report, err := Run(t.Context(), cfg)
	must(t, err)
	var paths []string
	for _, row := range report.Rows {
		paths = append(paths, row.Path)
		if row.Put.Calls < 1 || row.Get.Calls != row.Put.Calls || row.BytesChecked != int64(row.Put.Calls)*5*3000 {
			t.Errorf("not all that was put was read and checked: %+v", row)
		}
		if row.Memory != "host" || row.Why == "" {
			t.Errorf("no memory kind, or no reason for the path: %+v", row)
		}
	}
	if got := strings.Join(paths, " "); got != "own shm tcp" {
		t.Errorf("paths are %q", got)
	}
	if got := strings.Join(steps, " "); got != "1/7 2/7 3/7 4/7 5/7 6/7 7/7" {
		t.Errorf("steps are %q", got)
	}
	if limits := report.Machine.Limits; len(limits) == 0 || !(limits[0].Memcpy > 0 && limits[0].TCP > 0) {
		t.Errorf("limits are %+v", limits)
	}
	checkNoFolderLeft(t)
}

func TestReportNamesThePathReallyUsed(t *testing.T) {
	cfg := smallConfig(t, engine.PathSharedMemory)
	t.Setenv("MC_FORCE_TCP", "1")
	report, err := Run(t.Context(), cfg)
	must(t, err)
	var text strings.Builder
	must(t, report.WriteText(&text))
	if report.Rows[0].Path != "tcp" || !strings.Contains(text.String(), "shm was asked for, but the data went over tcp") {
		t.Errorf("the report is:\n%s", &text)
	}
}

// faulty passes calls on to a real client, with one of them spoilt.
type faulty struct {
	store
	get func(context.Context, store, []client.Read) []client.Result
}

func (f faulty) GetBatch(ctx context.Context, reads []client.Read) []client.Result {
	return f.get(ctx, f.store, reads)
}

func TestWrongBytesAreDetected(t *testing.T) {
	cfg := smallConfig(t, engine.PathOwn)
	must(t, cfg.resolve())
	mem, err := newHostMemory(cfg.WorkingSet)
	must(t, err)
	defer mem.close()
	c, err := openCluster(t.Context(), &cfg, engine.PathOwn, mem)
	must(t, err)
	defer func() { must(t, c.close()) }()

	runPass := func(p *pass) error { return (&tally{segments: map[string]bool{}}).runPass(t.Context(), p, noLimit) }
	for name, fault := range map[string]struct {
		spoil func(last client.Read, result *client.Result, before []byte)
		text  string
	}{
		"one bit of the last byte": {func(r client.Read, _ *client.Result, _ []byte) { r.Slices[2][999] ^= 1 }, "byte 2999 of key "},
		"a short length":           {func(_ client.Read, r *client.Result, _ []byte) { r.N-- }, "2999 of them for key "},
		"a slice left as the pass before had it": {
			func(r client.Read, _ *client.Result, before []byte) { copy(r.Slices[1], before) }, " of key "},
	} {
		t.Run(name, func(t *testing.T) {
			c.reader = c.writer
			must(t, runPass(newPass(c, mem, cfg.Shapes[0])))

			p := newPass(c, mem, cfg.Shapes[0])
			victim := p.keys[len(p.keys)-1]
			c.reader = faulty{c.writer, func(ctx context.Context, s store, reads []client.Read) []client.Result {
				last := len(reads) - 1
				before := append([]byte(nil), reads[last].Slices[1]...)
				results := s.GetBatch(ctx, reads)
				if reads[last].Key == victim {
					fault.spoil(reads[last], &results[last], before)
				}
				return results
			}}
			if err := runPass(p); !errors.Is(err, ErrWrongBytes) || !strings.Contains(err.Error(), fault.text+victim) {
				t.Errorf("got %v, want ErrWrongBytes with %q", err, fault.text+victim)
			}
			for _, info := range c.writer.Stat(t.Context(), p.keys...) {
				if !errors.Is(info.Err, client.ErrNotFound) {
					t.Fatalf("a failed pass left a key behind: %+v", info)
				}
			}
		})
	}
}

func TestRunningClusterKeepsItsOwnKeysAndNoOthers(t *testing.T) {
	cfg := smallConfig(t)
	var running cluster
	defer func() { must(t, running.close()) }()
	var err error
	cfg.Masters, err = running.startMasters(t.Context(), 1)
	must(t, err)
	user, err := openClient(t.Context(), client.Config{Masters: cfg.Masters, SegmentSize: 32 * mib})
	must(t, err)
	defer user.Close()
	must(t, user.Put(t.Context(), "theirs", []byte("kept")))

	report, err := Run(t.Context(), cfg)
	must(t, err)
	if len(report.Rows) != 1 || report.Rows[0].Path != "shm" {
		t.Errorf("rows are %+v, want one on shm", report.Rows)
	}
	if value, err := user.Get(t.Context(), "theirs"); string(value) != "kept" {
		t.Errorf("the user's key gives %q, %v", value, err)
	}
	if n, err := user.RemoveAll(t.Context(), client.RemoveOptions{Force: true}); n != 1 {
		t.Errorf("the cluster held %d keys (%v), want only the user's", n, err)
	}
}

func TestCancelledRunTidiesUp(t *testing.T) {
	cfg := smallConfig(t, engine.PathTCP)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg.Progress = func(step, steps int, _ string) {
		if step == steps {
			cancel()
		}
	}
	if _, err := Run(ctx, cfg); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	checkNoFolderLeft(t)
}

func TestGPUBuffersAreMeasuredAndNamed(t *testing.T) {
	gputest.Install(t)
	cfg := smallConfig(t, engine.PathSharedMemory, engine.PathTCP)
	cfg.Memory = []string{MemoryGPU}
	report, err := Run(t.Context(), cfg)
	must(t, err)
	if len(report.Rows) != 2 || report.Rows[0].Memory != "gpu" || report.Rows[1].BytesChecked == 0 {
		t.Errorf("the rows are %+v", report.Rows)
	}
}
