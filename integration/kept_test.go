package integration

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func awaitPresent(t *testing.T, c *client.Client, keys []string, want bool) {
	t.Helper()
	proctest.Eventually(t, fmt.Sprint("the keys are present: ", want), func() error {
		for _, key := range keys {
			if _, err := c.Get(t.Context(), key); want && err != nil || !want && !errors.Is(err, client.ErrNotFound) {
				return fmt.Errorf("%s gives %w", key, err)
			}
		}
		return nil
	})
}

func TestHoldersTakeTheirMemoryUpAgain(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m, dir := proctest.StartMaster(t, "--client_ttl=3"), testutil.TmpfsDir(t)
		start := func() *proctest.Holder { return proctest.StartHolder(t, m.Addr, 4*mib, "--segment_dir="+dir) }
		holders, c := []*proctest.Holder{start(), start(), start()}, connect(t, m, path)
		keys := slices.Concat(putOn(t, c, holders[0].Name), putOn(t, c, holders[1].Name), putOn(t, c, holders[2].Name))

		// The masters do not yet know that the first has died. The second moves nothing away.
		holders[0].Kill()
		holders[0] = start()
		holders[1].Terminate()
		holders[1].AwaitLog("not draining")
		holders[1] = start()
		awaitPresent(t, c, keys, true)

		for _, h := range holders {
			h.Kill()
		}
		awaitPresent(t, c, keys, false)
		proctest.Eventually(t, "their sessions have expired", func() error {
			if left := m.Segments(); len(left) > 0 {
				return fmt.Errorf("%v are mounted", left)
			}
			return nil
		})
		must(t, c.Remove(t.Context(), keys[0], client.RemoveOptions{Force: true}))
		m.Kill()
		m.Restart()
		holders = []*proctest.Holder{start(), start(), start()}
		awaitPresent(t, c, keys[1:], true)
		awaitPresent(t, c, keys[:1], false)
		checkAll(t, c, keys[1:], placedSize)
		routes, err := c.Routes(t.Context())
		if must(t, err); len(routes) != 3 || slices.ContainsFunc(routes, func(r client.Route) bool { return r.Path != path }) {
			t.Errorf("the routes are %+v", routes)
		}

		must(t, c.Drain(t.Context(), holders[0].Name))
		holders[0].AwaitLog("has been drained")
		if files, err := os.ReadDir(dir); len(files) != 2 || err != nil {
			t.Errorf("%d files are left after a drain (%v)", len(files), err)
		}
	})
}

func TestAHolderThatWasExpiredRejoinsWithItsValues(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t, "--client_ttl=3")
	h, c := proctest.StartHolder(t, m.Addr, 4*mib, "--segment_dir="+testutil.TmpfsDir(t)), connect(t, m, engine.PathSharedMemory)
	keys := putOn(t, c, h.Name)
	h.Freeze()
	m.AwaitLog("was expired")
	h.Thaw()
	awaitPresent(t, c, keys, true)
	checkAll(t, c, keys, placedSize)
}
