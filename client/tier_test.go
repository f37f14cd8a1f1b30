package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master"
)

const block = 200_000

// diskMaster never gives up on a disk that is only slow, as on a loaded machine.
func diskMaster(t *testing.T, change func(*master.Config)) string {
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.OffloadWait = time.Millisecond, time.Minute
	if change != nil {
		change(&config)
	}
	return storetest.Master(t, config).Addr()
}

func diskHolder(t *testing.T, master, dir string, limit int64) *client.Client {
	return storetest.Client(t, client.Config{SegmentSize: 2 * mib, DiskPath: dir, DiskLimit: limit}, master)
}

func putBlocks(t *testing.T, c *client.Client, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		want(t, c.Put(t.Context(), fmt.Sprint(i), value(i, block)), nil)
	}
}

func bytesIn(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil && strings.HasSuffix(path, ".values") {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

// onDiskOnly returns the first of n keys that is not in memory.
func onDiskOnly(t *testing.T, c *client.Client, n int) int {
	t.Helper()
	for i := range n {
		if info := c.Stat(t.Context(), fmt.Sprint(i))[0]; info.Err == nil && info.Replicas == nil && info.Disk != "" {
			return i
		}
	}
	t.Fatal("no value is only on disk")
	return 0
}

func TestTenTimesTheMemoryReadsBack(t *testing.T) {
	for _, onEvict := range []bool{false, true} {
		t.Run(fmt.Sprint("on evict ", onEvict), func(t *testing.T) {
			t.Parallel()
			address := diskMaster(t, func(c *master.Config) { c.OffloadOnEvict = onEvict })
			own := diskHolder(t, address, t.TempDir(), 0)
			readers := []*client.Client{own, holder(t, address, 0), storetest.Client(t, client.Config{Engine: forceTCP, Checksum: true}, address)}
			const n = 20 * mib / block
			putBlocks(t, readers[2], 0, n)
			for i := range n {
				wantValue(t, readers[i%3], fmt.Sprint(i), value(i, block))
			}
			i := onDiskOnly(t, own, n)
			read := client.Read{Key: fmt.Sprint(i), Slices: [][]byte{make([]byte, 7), make([]byte, 70_000)}, Offsets: []int64{block - 7, 1}}
			want(t, readers[1].GetBatch(t.Context(), []client.Read{read})[0].Err, nil)
			if !bytes.Equal(read.Slices[0], value(i, block)[block-7:]) || !bytes.Equal(read.Slices[1], value(i, block)[1:70_001]) {
				t.Fatal("a ranged read has wrong bytes")
			}
			proctest.Eventually(t, "the value returns to memory", func() error {
				if wantValue(t, own, read.Key, value(i, block)); own.Stat(t.Context(), read.Key)[0].Replicas == nil {
					return errors.New("it is only on disk")
				}
				return nil
			})
			wantValue(t, own, read.Key, value(i, block))
		})
	}
}

func TestAValueOnDiskIsReadIntoAGPU(t *testing.T) {
	t.Setenv("MC_GPU_WAIT_DEFAULT_STREAM", "1")
	g := gputest.Install(t)
	memory, contents := g.Alloc(t, 0, block)
	var waited bool
	g.Launch(0, func() { waited = contents[0]|contents[1]|contents[2] == 0 })
	c := diskHolder(t, diskMaster(t, nil), t.TempDir(), 0)
	putBlocks(t, c, 0, 20)
	i := onDiskOnly(t, c, 20)
	if _, err := c.GetInto(t.Context(), fmt.Sprint(i), memory); err != nil || !bytes.Equal(contents, value(i, block)) || !waited {
		t.Fatalf("wrong bytes, or %v; it waited for the default stream: %v", err, waited)
	}
}

func TestAValueOnDiskIsDroppedOnlyIfItFailsItsChecksumThere(t *testing.T) {
	t.Parallel()
	address := diskMaster(t, nil)
	_, proxy := proxied(t, address, client.Config{SegmentSize: 2 * mib, DiskPath: t.TempDir()})
	c := storetest.Client(t, client.Config{Engine: forceTCP, Checksum: true}, address)
	proxy.Filter(corrupting(value(1, block), false))
	putBlocks(t, c, 0, 20)
	for _, info := range c.Stat(t.Context(), "0", "1") {
		if info.Err != nil || info.Replicas != nil {
			t.Fatalf("a value is not only on disk: %+v", info)
		}
	}

	half := make([]byte, block/2) // The caller spoils its own read.
	want(t, c.GetBatch(t.Context(), []client.Read{{Key: "0", Slices: [][]byte{half, half}}})[0].Err, client.ErrChecksum)
	proctest.Eventually(t, "the corrupt value goes", func() error {
		if _, err := c.Get(t.Context(), "1"); !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("reading it gave %w", err)
		}
		return nil
	})
	wantValue(t, c, "0", value(0, block))
}

func TestARestartedHolderOffersOnlyWhatIsStillCurrent(t *testing.T) {
	t.Parallel()
	address, dir := diskMaster(t, nil), t.TempDir()
	first, c := diskHolder(t, address, dir, 0), holder(t, address, 0)
	putBlocks(t, c, 0, 3)
	proctest.Eventually(t, "all is on disk", func() error {
		if c.Stat(t.Context(), "2")[0].Disk == "" {
			return errors.New("the last value is not")
		}
		return nil
	})
	want(t, first.Close(), nil)
	holder(t, address, mib)
	want(t, c.Remove(t.Context(), "0", client.RemoveOptions{Force: true}), nil)
	want(t, c.Put(t.Context(), "1", []byte("new")), nil)

	diskHolder(t, address, dir, 0)
	proctest.Eventually(t, "the disk is back", func() error { return c.Stat(t.Context(), "2")[0].Err })
	wantValue(t, c, "2", value(2, block))
	wantValue(t, c, "1", []byte("new"))
	_, err := c.Get(t.Context(), "0")
	want(t, err, client.ErrNotFound)
	want(t, c.Remove(t.Context(), "2", client.RemoveOptions{Force: true}), nil)
	proctest.Eventually(t, "the bytes go too", func() error {
		if n := bytesIn(dir); n > 0 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
}

func TestADiskKeepsToItsLimitAndOffersOnlyWhatItHas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := diskHolder(t, diskMaster(t, nil), dir, 16*mib)
	putBlocks(t, c, 0, 200)
	found := 0
	for i := range 200 {
		if got, err := c.Get(t.Context(), fmt.Sprint(i)); err == nil && bytes.Equal(got, value(i, block)) {
			found++
		} else {
			want(t, err, client.ErrNotFound)
		}
	}
	if keys := len(keysOf(t, c, "")); bytesIn(dir) > 16*mib+4096 || found < 60 || keys > found {
		t.Fatalf("the disk has %d bytes; %d keys are listed and %d could be read", bytesIn(dir), keys, found)
	}
}

func TestADamagedOrFailedDiskCostsOnlyItsValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := diskHolder(t, diskMaster(t, nil), dir, 16*mib)
	putBlocks(t, c, 0, 20)
	i := onDiskOnly(t, c, 20)
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	for _, file := range files {
		want(t, os.Truncate(file, 0), nil)
	}
	_, err := c.Get(t.Context(), fmt.Sprint(i))
	want(t, err, client.ErrNotFound)
	putBlocks(t, c, i, i+1)
	wantValue(t, c, fmt.Sprint(i), value(i, block))

	want(t, os.Rename(filepath.Dir(files[0]), filepath.Join(dir, "gone")), nil)
	putBlocks(t, c, 20, 60)
	wantValue(t, c, "59", value(59, block))
}

func sharedEngine(t *testing.T) *engine.Engine {
	shared, err := engine.New(engine.Config{Host: "127.0.0.1:0", StallTimeout: time.Minute})
	want(t, err, nil)
	t.Cleanup(func() { want(t, shared.Close(), nil) })
	return shared
}

// Each store has a master of its own, so that their values cannot be on the same disk.
func TestTwoStoresWithDisksShareAnEngine(t *testing.T) {
	t.Parallel()
	const n = 20
	shared, dir := sharedEngine(t), t.TempDir()
	var holders, readers [2]*client.Client
	for store := range holders {
		address := diskMaster(t, func(c *master.Config) { c.PromoteAfter = 0 })
		holders[store] = storetest.Client(t, client.Config{SharedEngine: shared, SegmentSize: 2 * mib, DiskPath: dir}, address)
		readers[store] = storetest.Client(t, client.Config{Engine: forceTCP}, address)
		for i := range n {
			want(t, holders[store].Put(t.Context(), fmt.Sprint(i), value(store*n+i, block)), nil)
		}
	}
	readFromDisk := func(store int) {
		for _, c := range []*client.Client{holders[store], readers[store]} {
			i := onDiskOnly(t, c, n)
			wantValue(t, c, fmt.Sprint(i), value(store*n+i, block))
		}
	}
	readFromDisk(0)
	readFromDisk(1)
	want(t, holders[0].Close(), nil)
	readFromDisk(1)
}

// A restarted rank may have the address of one holder and the folder of another.
func TestAnotherDiskAtAHoldersAddressCostsNoValue(t *testing.T) {
	t.Parallel()
	shared := sharedEngine(t)
	c := storetest.Client(t, client.Config{SharedEngine: shared, SegmentSize: 2 * mib, DiskPath: t.TempDir()}, diskMaster(t, nil))
	putBlocks(t, c, 0, 20)
	key := fmt.Sprint(onDiskOnly(t, c, 20))
	var successor load.Server
	defer successor.Add(emptyDisk{}, make([]byte, load.WindowSize), 1)()
	shared.HandleLoads(successor.Serve)
	if _, err := c.Get(t.Context(), key); err == nil || !slices.Contains(keysOf(t, c, key), key) {
		t.Fatalf("the get gave %v; it must fail, and leave the key", err)
	}
}

type emptyDisk struct{}

func (emptyDisk) Drops() uint64                                  { return 0 }
func (emptyDisk) ID() uint64                                     { return 1 }
func (emptyDisk) Load(uint64, *wire.Piece, []byte) (int64, bool) { return 0, false }

// The files are emptied after the check, so only what was loaded ahead can be read.
func TestACheckLoadsTheLeadingValuesFromDisk(t *testing.T) {
	t.Parallel()
	address, dir := diskMaster(t, func(c *master.Config) { c.EvictionPolicy = "lru" }), t.TempDir()
	own := storetest.Client(t, client.Config{SegmentSize: 8 * mib, DiskPath: dir}, address)
	putBlocks(t, own, 0, 60)
	checker, reader := holder(t, address, 0), holder(t, address, 0)
	_, err := checker.Exists(t.Context(), "0", "1", "absent", "2")
	want(t, err, nil)
	_, err = checker.Peek(t.Context(), "3")
	want(t, err, nil)
	proctest.Eventually(t, "two values are in the window", func() error {
		if window := client.DiskWindow(own); !bytes.Contains(window, value(0, block)) || !bytes.Contains(window, value(1, block)) {
			return errors.New("they are not")
		}
		return nil
	})
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	for _, file := range files {
		want(t, os.Truncate(file, 0), nil)
	}
	wantValue(t, reader, "0", value(0, block))
	wantValue(t, reader, "1", value(1, block))
	for _, key := range []string{"2", "3"} {
		_, err := reader.Get(t.Context(), key)
		want(t, err, client.ErrNotFound)
	}
}
