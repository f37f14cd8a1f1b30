//go:build simulation

package simulation

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/master"
)

func TestACancelledMountLeavesAKeptSegmentAlone(t *testing.T) {
	l := layout{masterCount: 1, tuneMaster: func(config *master.Config) { config.SyncAlways = true }}
	simulate(t, l, func(t *testing.T, c *cluster) {
		keep := func(config *client.Config) { config.SegmentDir = filepath.Join(c.dir, "segments") }
		first, next, options := c.open(keep), c.open(keep), client.MountOptions{Size: 1 << 20}
		_, err := first.Mount(t.Context(), options)
		must(t, err)
		must(t, first.Put(t.Context(), "k", []byte("value")))
		must(t, first.Close())

		heal := c.healOnce(c.masters[0].slowDisk(200 * ms))
		brief, cancel := context.WithTimeout(t.Context(), 100*ms)
		defer cancel()
		if _, err = next.Mount(brief, options); err == nil {
			t.Fatal("the mount did not wait for the log")
		}
		heal()
		time.Sleep(3 * time.Second)
		_, err = next.Mount(t.Context(), options)
		must(t, err)
		if value, err := next.Get(t.Context(), "k"); string(value) != "value" {
			t.Fatalf("got %q (%v)", value, err)
		}
	})
}
