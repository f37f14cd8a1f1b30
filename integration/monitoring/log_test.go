package monitoring

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestAPoolInUseLogsNothing(t *testing.T) {
	t.Parallel()
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	logged := func() string {
		text, err := os.ReadFile(file.Name())
		must(t, err)
		return string(text)
	}
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.Logger = time.Millisecond, slog.New(slog.NewTextHandler(file, nil))
	m := storetest.Master(t, config)
	storetest.Client(t, client.Config{SegmentSize: 2 * mib, Logger: config.Logger}, m.Addr())
	atStart := logged()

	c := storetest.Client(t, client.Config{Logger: config.Logger}, m.Addr())
	for i := range 8 {
		put(t, c, client.PutOptions{}, mib, fmt.Sprint(i))
		_, _ = c.Get(t.Context(), fmt.Sprint(i/2))
	}
	fetch(t, m.HTTPAddr(), "/")
	must(t, c.Close())
	proctest.Eventually(t, "the log has the newest format", func() error {
		if s := scrape(t, m.HTTPAddr()); s["mooncake_raft_format"] != s["mooncake_raft_newest_format"] {
			return errors.New("it has not")
		}
		return nil
	})
	if later := logged()[len(atStart):]; later != "" || atStart == "" {
		t.Errorf("the start logged\n%s\nand puts, gets and evictions\n%s", atStart, later)
	}
}
