//go:build rdma

package rdma

import (
	"regexp"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/guesttest"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestDoctorChecksThePortsAndMovesItsPatternOverThem(t *testing.T) {
	m := proctest.StartMaster(t)
	holder := proctest.StartHolder(t, m.Addr, 8<<20, "--protocol=rdma", "--device_names=rxe2")
	guesttest.Unplug(t, 1)
	before := guesttest.Packets(t, 3)
	p := proctest.Start(t, proctest.Binary(t, "mooncakectl"), "doctor",
		"--master_server_address="+m.Addr, "--device_names=rxe1,rxe2,rxe3", "--size=1MiB")
	if code := p.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	t.Log(p.Log())
	for _, want := range []string{
		`warn +rdma +rxe1:1: the port is down\n +cure: `,
		`ok +gid +rxe2:1: index \d+, 192.0.2.12 \(RoCE v2\)`,
		`ok +mtu +rxe2:1: 4096`,
		`warn +mtu +rxe3:1: 1024.*\n +cure: `,
		`ok +regions +rxe2: .* at most 2 GiB`,
		`ok +memlock`,
		`ok +pattern +rdma rxe2, host memory: .* across regions of 144 KiB`,
		`ok +pattern +rdma rxe3, host memory: `,
		`ok +pattern +rdma to ` + holder.Name + `: write`,
	} {
		if !regexp.MustCompile(want).MatchString(p.Log()) {
			t.Errorf("no finding matches %q", want)
		}
	}
	if packets := guesttest.Packets(t, 3) - before; packets*1024 < 2<<20 {
		t.Errorf("rxe3 has had only %d packets", packets)
	}
}
