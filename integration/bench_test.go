package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// benchReport is the part of the JSON that the tests read.
type benchReport struct {
	Members int `json:"masters_started"`
	Rows    []struct {
		Path, Memory           string
		Size                   int `json:"value_bytes"`
		Slices, Batch, Threads int
		BytesChecked           int `json:"bytes_checked"`
	}
}

func startBench(t *testing.T, line string) *proctest.Process {
	t.Helper()
	return proctest.Start(t, proctest.Binary(t, "mooncake_bench"), strings.Fields("--working_set=1MiB "+line)...)
}

func TestBenchFlagsPickTheRows(t *testing.T) {
	t.Parallel()
	p := startBench(t, "--size=4KiB,6000 --slices 2 --batch=3 --threads=2 --path=tcp --duration=1ms --json")
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var report benchReport
	_, afterProgress, _ := strings.Cut(p.Log(), "\n{")
	must(t, json.Unmarshal([]byte("{"+afterProgress), &report))
	var rows []string
	for _, row := range report.Rows {
		rows = append(rows, fmt.Sprint(row.Path, " ", row.Memory, " ", row.Size, row.Slices, row.Batch, row.Threads))
	}
	if want := []string{"tcp host 4096 2 3 2", "tcp host 6000 2 3 2"}; !slices.Equal(rows, want) {
		t.Errorf("rows are %q, want %q", rows, want)
	}
}

func TestBenchMeasuresTheDiskTier(t *testing.T) {
	t.Parallel()
	p := proctest.Start(t, proctest.Binary(t, "mooncake_bench"), "disk", "--memory=16MiB", "--batch=4", "--json", "--dir="+t.TempDir())
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var report map[string]any
	_, afterProgress, _ := strings.Cut(p.Log(), "\n{")
	must(t, json.Unmarshal([]byte("{"+afterProgress), &report))
	for _, name := range []string{"sequential_gb_per_s", "sequential_write_gb_per_s", "after_check_ms", "after_peek_ms"} {
		if figure, _ := report[name].(float64); figure <= 0 {
			t.Errorf("%s is %v", name, report[name])
		}
	}
}

func TestBenchRefusesBadFlags(t *testing.T) {
	t.Parallel()
	unused := fmt.Sprint("127.0.0.1:", proctest.Port(t))
	for line, want := range map[string]string{
		"--size=big":             `--size: "big" is not a size`,
		"--size=1000 --slices=3": "do not divide into 3 equal slices",
		"--size=1t --batch=1000": "too much to have in flight",
		"--threads=0":            "must each be 1 or more",
		"--batch=":               "nothing to measure",
		"--path=udp":             `"udp" is not a path`,
		"--size=4KiB 1MiB":       "write lists with commas",
		"--path=own --master_server_address=" + unused: "would mount a segment in the running cluster",
	} {
		p := startBench(t, line)
		if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), want) {
			t.Errorf("%s: exit code %d, want 1 and %q in its output", line, code, want)
		}
	}
}

func TestBenchLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		// Rows enough to be still running when the signal comes.
		p := startBench(t, "--path=shm --duration=10ms --batch=1"+strings.Repeat(",1", 2000))
		p.AwaitLog("put and get")
		children := p.Children()
		folders := func() []string {
			found, err := filepath.Glob(filepath.Join(p.Dir, "*"))
			must(t, err)
			return found
		}
		if len(children) != 2 || len(folders()) != 1 {
			t.Fatalf("it runs %v in %q, want a master, a holder and one folder", children, folders())
		}
		p.Signal(signal)
		p.Wait()
		for _, child := range children {
			proctest.Eventually(t, "its children end", func() error { return proctest.Gone(child) })
		}
		if left := folders(); len(left) > 0 {
			t.Errorf("%v left %q", signal, left)
		}
	}
}
