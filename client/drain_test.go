package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// readable checks the bytes of those of n blocks that are there, and counts them.
func readable(t *testing.T, c *client.Client, n int) (count int) {
	t.Helper()
	for i := range n {
		got, err := c.Get(t.Context(), fmt.Sprint(i))
		if errors.Is(err, client.ErrNotFound) {
			continue
		}
		if count++; err != nil || !bytes.Equal(got, value(i, block)) {
			t.Fatalf("block %d has wrong bytes, or %v", i, err)
		}
	}
	return count
}

func TestADrainInAFullPoolKeepsTheValuesInUse(t *testing.T) {
	master := startMaster(t, time.Minute)
	leaving, c := holder(t, master, 10*block), holder(t, master, 20*block)
	putBlocks(t, c, 0, 30)
	if n := readable(t, c, 15); n != 15 {
		t.Fatalf("%d values are in use", n)
	}
	report, err := c.DrainWith(t.Context(), leaving.Name(), client.DrainOptions{})
	want(t, err, nil)
	if inUse, all := readable(t, c, 15), readable(t, c, 30); inUse != 15 || all != 20 {
		t.Errorf("%d of 15 values in use are left, and %d in all", inUse, all)
	}
	if report.Moved+report.Lost != 10 || report.Lost == 0 || report.MovedBytes != report.Moved*block {
		t.Errorf("the report is %+v", *report)
	}
}

func TestCloseHandsValuesOverOnlyIfAsked(t *testing.T) {
	t.Parallel()
	for handOver, left := range map[time.Duration]int{0: 0, time.Minute: 5} {
		master := storetest.Master(t, storetest.MasterConfig(t)).Addr()
		leaving := storetest.Client(t, client.Config{SegmentSize: 2 * mib, HandOver: handOver}, master)
		putBlocks(t, leaving, 0, 5)
		c := holder(t, master, 2*mib)
		want(t, leaving.Close(), nil)
		if n := readable(t, c, 5); n != left {
			t.Errorf("with %v to hand over, %d values are left", handOver, n)
		}
	}
}

func TestARetiringDiskGivesItsValuesToOtherHolders(t *testing.T) {
	for name, other := range map[string]func(t *testing.T, master string) *client.Client{
		"a disk":      func(t *testing.T, master string) *client.Client { return diskHolder(t, master, t.TempDir(), 0) },
		"free memory": func(t *testing.T, master string) *client.Client { return holder(t, master, 16*mib) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := diskMaster(t, nil)
			leaving := diskHolder(t, master, t.TempDir(), 0)
			putBlocks(t, leaving, 0, 40)
			c := other(t, master)
			report, err := c.DrainWith(t.Context(), leaving.Name(), client.DrainOptions{Disk: true})
			want(t, errors.Join(err, leaving.Close()), nil)
			if n := readable(t, c, 40); n != 40 || report.Lost != 0 || report.Moved < 30 {
				t.Errorf("%d of 40 values are left, and the report is %+v", n, *report)
			}
		})
	}
}

func TestARetiringDiskPassesOnNoDamagedValue(t *testing.T) {
	t.Parallel()
	master, dir := diskMaster(t, nil), t.TempDir()
	leaving := diskHolder(t, master, dir, 0)
	putBlocks(t, leaving, 0, 40)
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	file, err := os.OpenFile(files[0], os.O_WRONLY, 0)
	want(t, err, nil)
	_, err = file.WriteAt([]byte("damage"), block/2)
	want(t, errors.Join(err, file.Close()), nil)
	c := diskHolder(t, master, t.TempDir(), 0)
	report, err := c.DrainWith(t.Context(), leaving.Name(), client.DrainOptions{Disk: true})
	want(t, errors.Join(err, leaving.Close()), nil)
	if n := readable(t, c, 40); n != 39 || report.Lost != 1 {
		t.Errorf("%d of 40 values are left, and the report is %+v", n, *report)
	}
}
