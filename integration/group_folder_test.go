package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func wantMasterStop(t *testing.T, p *proctest.Process, words ...string) {
	t.Helper()
	code := p.Wait()
	_, message, _ := strings.Cut(p.Log(), "mooncake_master: ")
	for _, want := range words {
		if code != 1 || !strings.Contains(message, want) {
			t.Fatalf("exit code %d and the message %q, want 1 and %q", code, message, want)
		}
	}
}

func TestGroupRefusesFoldersThatAreNotItsOwn(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	place := planGroup(t, 1)[0]
	refuses := func(folder, want string) {
		t.Helper()
		place.launch(t, append(masterGroup{place}, g...), "--data_dir="+folder)
		wantMasterStop(t, place.Process, want, "empty --data_dir")
	}

	t.Log("a lone master's")
	other := planGroup(t, 2)
	other[0].launch(t, nil)
	proctest.StartHolder(t, other[:1].addresses(), mib)
	c, keys := other[:1].connect(t), numberedKeys("key", 10)
	putAll(t, c, keys, kib, client.PutOptions{})
	other[0].Terminate()
	refuses(other[0].folder(), "that of a lone master")
	other[0].Restart()
	checkAll(t, c, keys, kib)

	t.Log("another group's")
	other[1].launch(t, other)
	other.awaitMembers(t)
	other[1].Terminate()
	refuses(other[1].folder(), "that of another cluster")
	other[1].Restart()
	other.awaitMembers(t)
	checkAll(t, c, keys, kib)

	t.Log("a removed member's")
	removed := g[0]
	g = g.remove(t, removed)
	removed.Terminate()
	removed.Restart()
	wantMasterStop(t, removed.Process, "a member that was removed", "empty --data_dir")
	g.awaitMembers(t)
}

func TestGroupOutlivesALeaderWhoseDiskFills(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	proctest.StartHolder(t, g.addresses(), 8*mib)
	c, full := g.connect(t), g.leader(t)
	id := full.role(t).Member
	must(t, unix.Prlimit(full.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 64 * kib, Max: 64 * kib}, nil))
	keys := numberedKeys(strings.Repeat("long", 1000), 30)
	for _, key := range keys {
		putAll(t, c, []string{key}, kib, client.PutOptions{})
	}
	wantMasterStop(t, full.Process, "cannot write to the data folder", "free space")

	// sh counts in blocks of 512 bytes, which leaves room for the message.
	stillFull := proctest.Start(t, "sh", "-c", `ulimit -f 8 && exec "$@"`, "sh", proctest.Binary(t, "mooncake_master"),
		"--rpc_address=127.0.0.1", fmt.Sprint("--rpc_port=", full.port), "--metrics_host=127.0.0.1",
		fmt.Sprint("--metrics_port=", proctest.Port(t)), "--data_dir="+full.folder())
	wantMasterStop(t, stillFull, "cannot write to the data folder", "free space")

	full.Restart()
	g.awaitReady()
	if now := full.role(t).Member; now != id {
		t.Errorf("it was the member %s, and is back as %s", id, now)
	}
	checkAll(t, c, keys, kib)
}

func TestMasterStopsOnADamagedLogAndKeepsIt(t *testing.T) {
	t.Parallel()
	// A clean stop moves the entries from Pebble's write-ahead log into a table.
	for files, stop := range map[string]func(*proctest.Process){"*.log": (*proctest.Process).Kill, "*.sst": (*proctest.Process).Terminate} {
		t.Run(files, func(t *testing.T) {
			t.Parallel()
			m := proctest.StartMaster(t, "--data_dir=data", "--client_ttl="+proctest.Patience.String())
			proctest.StartHolder(t, m.Addr, mib)
			c, keys := connect(t, m, engine.PathTCP), numberedKeys(strings.Repeat("long", 500), 100)
			for _, key := range keys {
				putAll(t, c, []string{key}, kib, client.PutOptions{})
			}
			stop(m.Process)

			paths, _ := filepath.Glob(filepath.Join(m.Dir, "data", "raft", "log", files))
			path, whole := fileWith(t, paths, "long-20")
			must(t, os.WriteFile(path, bytes.Replace(whole, []byte("long-20"), []byte("lung-20"), 1), 0o600))
			m.Restart()
			wantMasterStop(t, m.Process, "cannot read the data folder", "left as it is")

			must(t, os.WriteFile(path, whole, 0o600))
			m.Restart()
			checkAll(t, c, keys, kib)
		})
	}
}

func fileWith(t *testing.T, paths []string, text string) (path string, content []byte) {
	t.Helper()
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if must(t, err); bytes.Contains(content, []byte(text)) {
			return path, content
		}
	}
	t.Fatalf("none of %q holds %q", paths, text)
	return "", nil
}
