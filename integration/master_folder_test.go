package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// launchWith starts a master under env(1). Each gets a new state folder and new temporary space, as a new pod would.
func launchWith(t *testing.T, port int, variables []string, flags ...string) *proctest.Master {
	pages := proctest.Port(t)
	line := []string{proctest.Binary(t, "mooncake_master"), "--rpc_address=127.0.0.1", fmt.Sprint("--rpc_port=", port),
		"--metrics_host=127.0.0.1", fmt.Sprint("--metrics_port=", pages)}
	return &proctest.Master{Process: proctest.Start(t, "env", slices.Concat(variables, line, flags)...),
		Addr: fmt.Sprint("127.0.0.1:", port), URL: fmt.Sprint("http://127.0.0.1:", pages)}
}

// keepsAKey reports whether a key outlives the replacement of one master by another.
func keepsAKey(t *testing.T, first *proctest.Master, next func() *proctest.Master) (kept bool) {
	first.AwaitReady()
	proctest.StartHolder(t, first.Addr, mib)
	c, keys := connect(t, first, engine.PathTCP), []string{"k"}
	putAll(t, c, keys, kib, client.PutOptions{})
	first.Kill()
	second := next()
	second.AwaitReady()
	second.Await("has the holder", func() error { return replyHas(second.URL+"/get_all_segments", ":") })
	return len(present(t, connect(t, second, engine.PathTCP), keys)) == 1
}

func TestMooncakesSnapshotPathServesAsTheDataFolder(t *testing.T) {
	t.Parallel()
	port, volume := proctest.Port(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(volume, "an-old-snapshot"), nil, 0o600))
	start := func() *proctest.Master {
		return launchWith(t, port, []string{"MOONCAKE_SNAPSHOT_LOCAL_PATH=" + volume}, "--enable_snapshot", "--enable_snapshot_restore")
	}
	if !keepsAKey(t, start(), start) {
		t.Error("the key is lost")
	}
}

func TestAFolderInTheUsualPlaceOutranksAnEmptyVolume(t *testing.T) {
	t.Parallel()
	port, home := proctest.Port(t), "XDG_STATE_HOME="+t.TempDir()
	if !keepsAKey(t, launchWith(t, port, []string{home}), func() *proctest.Master {
		m := launchWith(t, port, []string{home, "MOONCAKE_SNAPSHOT_LOCAL_PATH=" + t.TempDir()}, "--enable_snapshot")
		m.AwaitLog("stop the master and move it")
		return m
	}) {
		t.Error("the key is lost")
	}
}

func TestALoneMasterStartsWithoutAHome(t *testing.T) {
	t.Parallel()
	for _, home := range []string{"", "/proc/absent"} {
		port, variables := proctest.Port(t), []string{"XDG_STATE_HOME=", "HOME=" + home, "TMPDIR=" + t.TempDir()}
		start := func() *proctest.Master { return launchWith(t, port, variables) }
		first := start()
		first.AwaitLog("may not outlast a restart")
		if !keepsAKey(t, first, start) {
			t.Error("the key is lost")
		}
		member := launchWith(t, proctest.Port(t), variables, "--peers=127.0.0.1:1,127.0.0.1:2")
		if member.Wait() != 1 || !strings.Contains(member.Log(), "--data_dir") {
			t.Errorf("a member of a group logs %s", member.Log())
		}
	}
}

func TestAMasterStartsEmptyIfAsked(t *testing.T) {
	t.Parallel()
	port, folder := proctest.Port(t), "--data_dir="+t.TempDir()
	start := func() *proctest.Master { return proctest.LaunchMaster(t, port, folder, "--start_empty") }
	if keepsAKey(t, start(), start) {
		t.Error("the key is kept")
	}
}

func TestNobodyJoinsAMasterThatStartsEmpty(t *testing.T) {
	t.Parallel()
	g := planGroup(t, 2)
	g[0].launch(t, nil, "--start_empty")
	g[0].AwaitReady()
	if g[1].launch(t, g); g[1].Wait() != 1 || !strings.Contains(g[1].Log(), "restart it without that flag") {
		t.Errorf("the joiner logs %s", g[1].Log())
	}
}
