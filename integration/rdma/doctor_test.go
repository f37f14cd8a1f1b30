//go:build rdma

package rdma

import (
	"fmt"
	"regexp"
	"syscall"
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

func TestDoctorChecksEveryPairOfNICsOfTwoHosts(t *testing.T) {
	doctor := func(flags ...string) *proctest.Process {
		command := []string{"MC_MAX_MR_SIZE=1MiB", proctest.Binary(t, "mooncakectl"), "doctor", "--span=3MiB", "--size=1MiB"}
		return proctest.Start(t, "env", append(command, flags...)...)
	}
	address := fmt.Sprint("127.0.0.1:", proctest.Port(t))
	far := doctor("--serve="+address, "--device_names=rxe0,rxe2", "--json")
	far.AwaitLog("doctor --target=" + address)
	guesttest.Impair(t, 2, "loss 100%")
	near := doctor("--target="+address, "--device_names=rxe1,rxe3")
	if code := near.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	t.Log(near.Log())
	for _, want := range []string{
		`ok +host +version .* on Linux \d`,
		`ok +gid +far rxe0:1: index \d+, 192.0.2.10`,
		`ok +pair +rxe1 to rxe0, host memory to host memory: write .* GB/s, read .* GB/s; 256 KiB are right at each of 3 places in 3 MiB`,
		`ok +pair +rxe3 to rxe0, `,
		`warn +pair +rxe1 to rxe2: .*\n +cure: `,
		`warn +pair +rxe3 to rxe2: `,
	} {
		if !regexp.MustCompile(want).MatchString(near.Log()) {
			t.Errorf("no finding matches %q", want)
		}
	}
	if far.Signal(syscall.SIGINT); far.Wait() != 0 {
		t.Errorf("the serving end failed: %s", far.Log())
	}
}
