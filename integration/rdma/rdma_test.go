//go:build rdma

// Package rdma tests the commands over Soft-RoCE, in the guest that ./vm boots.
package rdma

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/guesttest"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestMain(m *testing.M) { proctest.Main(m, nil) }

func TestTheFirstPutAndGetSucceedWithNoNeighbourKnown(t *testing.T) {
	m := proctest.StartMaster(t)
	proctest.StartHolder(t, m.Addr, 8<<20, "--protocol=rdma", "--device_names=rxe0")
	value := storetest.Value(1, 4096)
	for _, call := range []func(*client.Client) error{
		func(c *client.Client) error { return c.Put(t.Context(), "key", value) },
		func(c *client.Client) error {
			got, err := c.Get(t.Context(), "key")
			if err == nil && !bytes.Equal(got, value) {
				return errors.New("wrong bytes")
			}
			return err
		},
	} {
		guesttest.ForgetNeighbours(t)
		c, err := client.Open(t.Context(), client.Config{Masters: []string{m.Addr}, Logger: storetest.Logger(t),
			Engine: engine.Config{Force: engine.PathRDMA, Devices: []string{"rxe1"}}})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(call(c), c.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestBenchReportsThePathThatThePacketsTook(t *testing.T) {
	guesttest.ForgetNeighbours(t)
	before := guesttest.Packets(t, 2)
	p := proctest.Start(t, proctest.Binary(t, "mooncake_bench"), "--path=rdma",
		"--device_names=rxe2", "--size=64KiB", "--batch=8", "--working_set=1MiB", "--duration=1ms", "--json")
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var report struct {
		Starts []struct {
			RegisterMicros float64 `json:"register_us"`
		}
		Rows []struct {
			Path         string
			BytesChecked int64 `json:"bytes_checked"`
		}
	}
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
