package integration

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// benchOnAGroup runs mooncake_bench to its end, and decodes its report.
func benchOnAGroup(t *testing.T, line string, report any) {
	t.Parallel()
	p := proctest.Start(t, proctest.Binary(t, "mooncake_bench"), strings.Fields(line+" --json")...)
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	_, afterProgress, _ := strings.Cut(p.Log(), "\n{")
	must(t, json.Unmarshal([]byte("{"+afterProgress), report))
	if left, err := os.ReadDir(p.Dir); len(left) > 0 || err != nil {
		t.Errorf("it left %v (%v)", left, err)
	}
}

func TestBenchMeasuresAGroup(t *testing.T) {
	var report benchReport
	benchOnAGroup(t, "--masters=3 --working_set=1MiB --size=4KiB --path=tcp --duration=1ms", &report)
	if report.Members != 3 || len(report.Rows) != 1 || report.Rows[0].BytesChecked == 0 {
		t.Errorf("the report is %+v", report)
	}
}

func TestBenchMeasuresFailovers(t *testing.T) {
	var report struct {
		Clients int `json:"idle_clients"`
		Faults  []struct {
			Pauses []float64 `json:"pauses_s"`
			Worst  float64   `json:"worst_s"`
			Calls  int
		}
	}
	benchOnAGroup(t, "failover --rounds=1 --clients=8", &report)
	if len(report.Faults) != 3 || report.Clients != 8 {
		t.Fatalf("the report is %+v", report)
	}
	for _, fault := range report.Faults {
		if len(fault.Pauses) != 1 || fault.Worst != fault.Pauses[0] || fault.Calls == 0 {
			t.Errorf("the report has %+v", fault)
		}
	}
}

func TestBenchMeasuresPrefixes(t *testing.T) {
	var report struct {
		Rows []struct {
			Kept     float64 `json:"prefix_kept"`
			HitRatio float64 `json:"hit_ratio"`
		}
	}
	benchOnAGroup(t, "prefix --ranks=1 --blocks=256 --conversations=40 --turns=512", &report)
	if len(report.Rows) != 4 {
		t.Fatalf("the report is %+v", report)
	}
	for _, row := range report.Rows { // Calls that are spread over the hosts keep less than a third.
		if row.Kept < 0.6 || row.HitRatio == 0 {
			t.Errorf("the report has %+v", row)
		}
	}
}
