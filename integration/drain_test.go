package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestHoldersDrainOnSIGTERMAndOnRequest(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t, "--client_ttl=3600")
		stopped, asked := proctest.StartHolder(t, m.Addr, 4*mib), proctest.StartHolder(t, m.Addr, 4*mib)
		survivor, c := proctest.StartHolder(t, m.Addr, 4*mib), connect(t, m, path)
		keys := slices.Concat(putOn(t, c, stopped.Name), putOn(t, c, asked.Name))
		ctl := func(segment string) *proctest.Process {
			return proctest.Start(t, proctest.Binary(t, "mooncakectl"), "drain", "--master_server_address="+m.Addr, segment)
		}

		stopped.Terminate()
		if p := ctl(stopped.Name); p.Wait() != 1 || !strings.Contains(p.Log(), "is not mounted") {
			t.Errorf("draining a segment that is gone gave: %s", p.Log())
		}
		if code := ctl(asked.Name).Wait(); code != 0 {
			t.Fatalf("exit code %d", code)
		}
		asked.AwaitLog("has been drained")
		checkSegments(t, m, survivor.Name)
		checkAll(t, c, keys, placedSize)
	})
}
