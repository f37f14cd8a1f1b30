//go:build upgrade

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// TestClientsAndHoldersOfBothVersions also replaces each holder with one of the
// other version, so that values are drained in both directions.
func TestClientsAndHoldersOfBothVersions(t *testing.T) {
	t.Parallel()
	for _, v := range versions {
		t.Run(v.name+" master", func(t *testing.T) {
			t.Parallel()
			_, masters := v.startMasters(t, 1)
			holders := []*proctest.Holder{released.startHolder(t, masters), today.startHolder(t, masters)}
			l := v.startLoads(t, masters, map[string]int{})
			for _, tool := range versions {
				if status := tool.ctl(t, masters, "status"); !strings.Contains(status, holders[0].Name) {
					t.Errorf("%s mooncakectl status does not list a segment:\n%s", tool.name, status)
				}
			}
			holders[0].Terminate()
			l.check()
			released.startHolder(t, masters)
			holders[1].Terminate()
			l.stop()
		})
	}
}

// The released clients must not go on using the address that the segment had before. A get may miss while it is away.
func TestAReleasedClientFindsAKeptSegmentAgain(t *testing.T) {
	t.Parallel()
	_, masters := today.startMasters(t, 1)
	keep := "--segment_dir=" + testutil.TmpfsDir(t)
	holder := today.startHolder(t, masters, keep)
	port := proctest.Port(t)
	server := proctest.Start(t, released.command("mc_store_rest_server"), fmt.Sprint("--port=", port), "-Dmaster_server_address="+masters,
		"-Dglobal_segment_size=0", "-Dlocal_hostname=127.0.0.1", "--host=127.0.0.1")
	today.ctl(t, masters, "put", "key", filepath.Join(released.source, "go.mod"))
	for range 2 {
		server.Await("gives the value", func() error {
			_, body, err := proctest.Fetch(http.MethodGet, fmt.Sprint("http://127.0.0.1:", port, "/api/get/key"), "")
			if err == nil && body != readFile(t, released.source, "go.mod") {
				err = fmt.Errorf("it gives %.100q", body)
			}
			return err
		})
		holder.Kill()
		holder = today.startHolder(t, masters, keep)
	}
}

func TestAReleasedMasterKeepsNoSegment(t *testing.T) {
	t.Parallel()
	_, masters := released.startMasters(t, 1)
	holder := today.startHolder(t, masters, "--segment_dir="+testutil.TmpfsDir(t))
	holder.AwaitLog("until every master has been upgraded")
	holder.Terminate()
	holder.AwaitLog("msg=drained")
}

// awaitSnapshot waits until the master has completed another snapshot.
func awaitSnapshot(m *proctest.Master) {
	list := func() []string {
		folders, _ := filepath.Glob(filepath.Join(m.Dir, "data/raft/snapshots/*[0-9]")) // the pattern is valid
		return folders
	}
	before := list()
	m.Await("takes a snapshot", func() error {
		if !slices.ContainsFunc(list(), func(folder string) bool { return !slices.Contains(before, folder) }) {
			return errors.New("there is no new one")
		}
		return nil
	})
}

func TestTheReleasedFolderAndDiskAreOpened(t *testing.T) {
	t.Parallel()
	lone, masters := released.startMasters(t, 1, "--promotion_on_hit=false")
	holder := released.startHolder(t, masters, "--enable_offload", "--ssd_offload_path=disk", "--drain_timeout=0")
	ledger := released.startLoads(t, masters, map[string]int{}).stop()

	// A holder's keys are misses while it is away, so no load runs meanwhile. Its memory
	// goes with it, and without promotion these values are read from the disk ever after.
	holder.Await("has every value on its disk", func() error {
		var values []struct{ Key, Disk string }
		must(t, json.Unmarshal([]byte(today.ctl(t, masters, "ls", "--long", "--json")), &values))
		for _, value := range values {
			if value.Disk == "" {
				return fmt.Errorf("%s is not", value.Key)
			}
		}
		return nil
	})
	holder.Terminate()
	holder.RestartAs(today.command("mooncake_client"))
	holder.AwaitReady()
	l := today.startLoads(t, masters, ledger)

	m := lone[0]
	awaitSnapshot(m)
	m.Kill()
	m.RestartAs(today.command("mooncake_master"))
	m.AwaitReady()
	l.check()
	l.stop()
}

func TestTheLoadNoticesALostOrWrongValue(t *testing.T) {
	t.Parallel()
	_, masters := today.startMasters(t, 1)
	today.startHolder(t, masters)
	l := today.startLoads(t, masters, map[string]int{})
	today.ctl(t, masters, "put", "wrong/0", filepath.Join(released.source, "go.mod"))
	for i, c := range []struct{ name, want string }{{"lost", "get lost/0: no such key"}, {"wrong", "get wrong/0: wrong bytes"}} {
		w := l.workers[i]
		w.Send(loads{Ledger: map[string]int{c.name: 1}})
		if w.Wait() == 0 || !strings.Contains(w.Log(), c.want) {
			t.Errorf("want the load to fail with %q, got:\n%s", c.want, w.Log())
		}
	}
}

// The released master keeps a key for a value whose holder is dead, and does not offer the
// feature that mends this. Today's client must notice, and replace the value instead.
func TestTodaysClientStoresALostKeyOnAReleasedMaster(t *testing.T) {
	t.Parallel()
	_, masters := released.startMasters(t, 1, "--client_ttl=3600")
	victim := released.startHolder(t, masters)
	c, err := client.Open(t.Context(), client.Config{Masters: []string{masters}, Engine: engine.Config{Host: "127.0.0.1"}})
	must(t, err)
	defer c.Close()
	must(t, c.Put(t.Context(), "key", []byte("lost")))
	released.startHolder(t, masters, "--drain_timeout=0")
	victim.Kill()
	must(t, c.Put(t.Context(), "key", []byte("new")))
	if got, err := c.Get(t.Context(), "key"); err != nil || string(got) != "new" {
		t.Fatalf("the key has %q, or gave %v", got, err)
	}
}

func TestAReleasedMasterIsNotAskedForPinsOrPrefixes(t *testing.T) {
	t.Parallel()
	_, masters := released.startMasters(t, 1)
	c, err := client.Open(t.Context(), client.Config{Masters: []string{masters}, Engine: engine.Config{Host: "127.0.0.1"}})
	must(t, err)
	defer c.Close()
	_, _, err = c.Prefix(t.Context(), "key")
	for _, err := range append(c.Pin(t.Context(), []string{"key"}, time.Minute), err) {
		if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "upgrade the masters") {
			t.Errorf("got %v", err)
		}
	}
}
