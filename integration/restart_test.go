package integration

import (
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestLoneMasterKeepsKeysAcrossRestarts(t *testing.T) {
	const size = 8 * kib
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		holder := proctest.StartHolder(t, m.Addr, 16*mib)
		c := connect(t, m, path)
		var kept, removed []string
		// Later rounds write into space whose owners the master knows only from
		// its log, so a wrong replay shows as damage to earlier values.
		for round, stop := range []func(){m.Kill, m.Terminate, m.Kill} {
			keys := numberedKeys(fmt.Sprint("round", round), 100)
			putAll(t, c, keys[:50], size, client.PutOptions{})
			must(t, c.Remove(t.Context(), keys[0], client.RemoveOptions{}))
			putAll(t, c, keys[50:], size, client.PutOptions{})
			removed, kept = append(removed, keys[0]), append(kept, keys[1:]...)

			stop()
			m.Restart()
			m.AwaitReady()

			checkSegments(t, m, holder.Name)
			checkAll(t, c, kept, size)
			if found := present(t, c, removed); len(found) > 0 {
				t.Fatalf("the removed keys %q are back", found)
			}
		}
		checkAll(t, connect(t, m, path), kept, size)
	})
}
