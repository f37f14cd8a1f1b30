package master_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/master"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// restartable returns settings with a port that stays the test's own.
func restartable(t *testing.T) master.Config {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.Address = fmt.Sprint("127.0.0.1:", proctest.Port(t))
	return config
}

func put(t *testing.T, c *client.Client, first, end int) {
	t.Helper()
	for i := first; i < end; i++ {
		must(t, c.Put(t.Context(), fmt.Sprint(i), storetest.Value(i, 100)))
	}
}

func wantValues(t *testing.T, c *client.Client, end int) {
	t.Helper()
	for i := range end {
		if got, err := c.Get(t.Context(), fmt.Sprint(i)); err != nil || !bytes.Equal(got, storetest.Value(i, 100)) {
			t.Fatalf("key %d has wrong bytes, or gave %v", i, err)
		}
	}
}

func awaitSnapshot(t *testing.T, dir string) (file string) {
	t.Helper()
	proctest.Eventually(t, "a snapshot is taken", func() error {
		found, _ := filepath.Glob(filepath.Join(dir, "raft", "snapshots", "*[0-9]", "state.bin"))
		if len(found) == 0 {
			return errors.New("there is none")
		}
		file = found[len(found)-1]
		return nil
	})
	return file
}

func TestRestartFromASnapshotAndTheLogAfterIt(t *testing.T) {
	config := restartable(t)
	config.SnapshotAfter = 16 << 10
	m := storetest.Master(t, config)
	c := storetest.Client(t, client.Config{SegmentSize: 1 << 20}, m.Addr())
	put(t, c, 0, 100)
	awaitSnapshot(t, config.DataDir)
	put(t, c, 100, 110)
	must(t, m.Close())

	storetest.Master(t, config)
	put(t, c, 110, 200)
	wantValues(t, c, 200)
}

func TestAMasterThatLostItsStateGetsItsHoldersBackEmpty(t *testing.T) {
	config := restartable(t)
	m := storetest.Master(t, config)
	c := storetest.Client(t, client.Config{SegmentSize: 1 << 20}, m.Addr())
	must(t, c.Put(t.Context(), "0", []byte("before")))
	must(t, m.Close())

	// As a reboot leaves the folder of a master that was not syncing.
	edit(t, filepath.Join(config.DataDir, "mooncake.json"), `"started":true`, `"started":true,"unsynced_in":"another boot"`)
	storetest.Master(t, config)
	if _, err := c.Get(t.Context(), "0"); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("a key from an unsynced log gave %v", err)
	}
	put(t, c, 0, 10)
	wantValues(t, c, 10)
}

func edit(t *testing.T, path, old, replacement string) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Contains(text, []byte(old)) {
		t.Fatalf("%s lacks %q", path, old)
	}
	must(t, os.WriteFile(path, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
}

// precious lists the size of each file that holds state.
func precious(t *testing.T, dir string) map[string]int64 {
	sizes := map[string]int64{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.Contains(path, "raft/log/") {
			info, _ := entry.Info()
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func TestAFolderThatCannotBeTrustedStopsTheMasterAndIsKept(t *testing.T) {
	config := restartable(t)
	config.SnapshotAfter = 16 << 10
	m := storetest.Master(t, config)
	put(t, storetest.Client(t, client.Config{SegmentSize: 1 << 20}, m.Addr()), 0, 100)
	awaitSnapshot(t, config.DataDir)

	second := storetest.MasterConfig(t)
	second.DataDir = config.DataDir
	if _, err := master.Start(second); err == nil || !strings.Contains(err.Error(), "another master uses it") {
		t.Errorf("a folder in use gave %v", err)
	}
	must(t, m.Close())

	remove := func(name string) func(string) {
		return func(dir string) { must(t, os.RemoveAll(filepath.Join(dir, name))) }
	}
	cutVotes := func(pages int) func(string) {
		return func(dir string) {
			must(t, os.Truncate(filepath.Join(dir, "raft/votes.db"), int64(pages*os.Getpagesize())))
		}
	}
	for _, damage := range []struct {
		want string
		do   func(dir string)
	}{
		{"not a master's data folder", remove("mooncake.json")},
		{"cannot read the data folder", remove("raft/votes.db")},
		{"cannot read the data folder", cutVotes(0)},
		{"cannot read the data folder", cutVotes(1)},
		{"votes.db has been cut short", cutVotes(2)},
		{"votes.db has been cut short", cutVotes(4)},
		{"cannot read the data folder", remove("raft/log")},
		{"cannot read the data folder", func(dir string) { edit(t, awaitSnapshot(t, dir), "127.0.0.1", "127.0.0.7") }},
		{"format version 99 and this build reads version 1", func(dir string) {
			edit(t, filepath.Join(dir, "mooncake.json"), `"format":1`, `"format":99`)
		}},
	} {
		damaged := storetest.MasterConfig(t)
		must(t, os.CopyFS(damaged.DataDir, os.DirFS(config.DataDir)))
		damage.do(damaged.DataDir)
		before := precious(t, damaged.DataDir)
		if _, err := master.Start(damaged); err == nil || !strings.Contains(err.Error(), damage.want) {
			t.Errorf("got %v, want %q", err, damage.want)
		}
		if after := precious(t, damaged.DataDir); !maps.Equal(before, after) {
			t.Errorf("the files were %v and are %v", before, after)
		}
	}
}

func TestContradictorySettingsAreRefused(t *testing.T) {
	t.Parallel()
	for flag, change := range map[string]func(*master.Config){
		"--client_ttl":          func(c *master.Config) { c.ClientTTL = time.Millisecond },
		"--max_kv_soft_pin_ttl": func(c *master.Config) { c.MaxSoftPinTTL = time.Second },
		"--metrics_port":        func(c *master.Config) { c.HTTPAddress = "127.0.0.1:99999" },
	} {
		config := storetest.MasterConfig(t)
		change(&config)
		if _, err := master.Start(config); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("got %v, want a word on %s", err, flag)
		}
	}
}
