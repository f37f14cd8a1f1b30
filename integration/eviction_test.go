package integration

import (
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/proctest"
)

func TestPutIntoAFullPoolEvicts(t *testing.T) {
	const size, fit = 256 * kib, 32
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		proctest.StartHolder(t, m.Addr, fit*size)
		writer, reader := connect(t, m, path), connect(t, m, path)
		pinned, keys := numberedKeys("pinned", 2), numberedKeys("churn", 4*fit)
		putAll(t, writer, pinned, size, client.PutOptions{HardPin: true})
		for batch := range slices.Chunk(keys, 4) {
			putAll(t, writer, batch, size, client.PutOptions{})
		}

		kept := present(t, reader, keys)
		if n := len(kept) + len(pinned); n > fit || n < fit*3/4 {
			t.Errorf("a pool for %d values holds %d", fit, n)
		}
		if newest := keys[len(keys)-1]; !slices.Contains(kept, newest) {
			t.Errorf("the newest key is not among %q", kept)
		}
		checkAll(t, reader, slices.Concat(pinned, kept), size)
	})
}
