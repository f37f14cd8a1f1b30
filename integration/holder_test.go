package integration

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestHolderBindsAndAdvertisesExactlyItsHost(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		// The test listens on the same port of 127.0.0.1, so a holder that bound
		// that address, or all of them, could not start.
		occupied, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer occupied.Close()
		withPort := fmt.Sprint("127.0.0.2:", occupied.Addr().(*net.TCPAddr).Port)
		start := func(host string) {
			proctest.Start(t, proctest.Binary(t, "mooncake_client"), "--host", host,
				"--master_server_address", m.Addr, "--global_segment_size", "4 MB").AwaitLog("holding a segment")
		}
		start(withPort)
		checkSegments(t, m, withPort)

		start("127.0.0.2")
		segments, c := m.Segments(), connect(t, m, path)
		if len(segments) != 2 {
			t.Fatalf("/get_all_segments lists %q, want two segments", segments)
		}
		for _, segment := range segments {
			if host, _, _ := net.SplitHostPort(segment); host != "127.0.0.2" {
				t.Errorf("a holder given 127.0.0.2 advertises %s", segment)
			}
			checkAll(t, c, putOn(t, c, segment), placedSize)
		}
	})
}

func TestKilledHoldersKeysGoAfterClientTTL(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t, "--client_ttl=4")
		victim, survivor := proctest.StartHolder(t, m.Addr, 4*mib), proctest.StartHolder(t, m.Addr, 4*mib)
		c := connect(t, m, path)
		lost, kept := putOn(t, c, victim.Name), putOn(t, c, survivor.Name)
		victim.Kill()
		m.Await("expires the holder", func() error {
			if slices.Contains(m.Segments(), victim.Name) {
				return errors.New("it is still listed")
			}
			return nil
		})
		checkLoss(t, m, c, survivor, lost, kept)
	})
}

func TestSIGTERMUnmounts(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		// With this TTL, expiry cannot be what removes the segment.
		m := proctest.StartMaster(t, "--client_ttl=3600")
		leaver, survivor := proctest.StartHolder(t, m.Addr, 4*mib, "--drain_timeout=0"), proctest.StartHolder(t, m.Addr, 4*mib)
		c := connect(t, m, path)
		lost, kept := putOn(t, c, leaver.Name), putOn(t, c, survivor.Name)
		leaver.Terminate()
		checkLoss(t, m, c, survivor, lost, kept)

		// The same name comes back as new, empty memory.
		leaver.Restart()
		leaver.AwaitReady()
		checkSegments(t, m, leaver.Name, survivor.Name)
		must(t, errors.Join(c.RemoveBatch(t.Context(), lost, client.RemoveOptions{Force: true})...))
		checkAll(t, c, putOn(t, c, leaver.Name), placedSize)
	})
}

const placedSize = 16 * kib

// putOn stores some values in one segment, and returns their keys.
func putOn(t *testing.T, c *client.Client, segment string) []string {
	t.Helper()
	keys := numberedKeys(segment, 8)
	putAll(t, c, keys, placedSize, client.PutOptions{PreferredSegments: []string{segment}})
	for i, info := range c.Stat(t.Context(), keys...) {
		must(t, info.Err)
		if got := info.Replicas[0].Extents[0].Segment; got != segment {
			t.Fatalf("%s is on %s, not on the preferred segment", keys[i], got)
		}
	}
	return keys
}

// checkLoss checks a pool that has lost all holders but one.
func checkLoss(t *testing.T, m *proctest.Master, c *client.Client, survivor *proctest.Holder, lost, kept []string) {
	t.Helper()
	checkSegments(t, m, survivor.Name)
	if found := present(t, c, lost); len(found) > 0 {
		t.Fatalf("%q outlived their holder", found)
	}
	if _, err := c.Get(t.Context(), lost[0]); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("get of a lost key gave %v, want ErrNotFound", err)
	}
	putAll(t, c, lost, placedSize, client.PutOptions{})
	checkAll(t, c, slices.Concat(lost, kept), placedSize)
}
