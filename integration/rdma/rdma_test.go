//go:build rdma

// Package rdma tests the commands over Soft-RoCE, in the guest that ./vm boots.
package rdma

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/bench"
	"github.com/mooncake/mooncake/internal/guesttest"
	"github.com/mooncake/mooncake/internal/proctest"
)

func TestMain(m *testing.M) { proctest.Main(m, nil) }

func TestBenchReportsThePathThatThePacketsTook(t *testing.T) {
	before := guesttest.Packets(t, 2)
	p := proctest.Start(t, "env", "MC_STALL_TIMEOUT_MS=60000", proctest.Binary(t, "mooncake_bench"), "--path=rdma",
		"--device_names=rxe2", "--size=64KiB", "--batch=8", "--working_set=1MiB", "--duration=1ms", "--json")
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var report bench.Report
	_, afterProgress, _ := strings.Cut(p.Log(), "\n{")
	if err := json.Unmarshal([]byte("{"+afterProgress), &report); err != nil {
		t.Fatal(err)
	}
	row, packets := report.Rows[0], guesttest.Packets(t, 2)-before
	if row.Path != "rdma" || int64(packets)*4096 < 2*row.BytesChecked || report.Starts[0].RegisterMicros == 0 {
		t.Fatalf("%d packets for %+v", packets, report)
	}
}

func TestABuildWithoutVerbsSaysSoOnAHostWithDevices(t *testing.T) {
	m := proctest.StartMaster(t)
	p := proctest.Start(t, proctest.Binary(t, "mooncake_client_noverbs"), "--protocol=rdma", "--global_segment_size=1MiB",
		"--master_server_address="+m.Addr, fmt.Sprint("--host=127.0.0.1:", proctest.Port(t)))
	p.AwaitLog("holding a segment")
	if log := p.Log(); !strings.Contains(log, "level=ERROR") || !strings.Contains(log, "this build has no RDMA support") {
		t.Fatalf("it logged:\n%s", log)
	}
}
