//go:build upgrade

package upgrade

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// releasedFormat is the newest format of the log that the release applies.
const releasedFormat = "1"

// Today's master may have the same format as the release, and then has no format to hold back.
// So the upgrade is also made to a master that is built to have the next one.
func TestAGroupIsUpgradedOneMemberAtATime(t *testing.T) {
	t.Parallel()
	for _, v := range []*version{today, {name: "next format", build: filepath.Join(today.build, "upgrade/next")}} {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			upgradeGroup(t, v)
		})
	}
}

func upgradeGroup(t *testing.T, newer *version) {
	group, masters := released.startMasters(t, 3)
	released.startHolder(t, masters)
	today.startHolder(t, masters)
	l := released.startLoads(t, masters, map[string]int{})
	restart := func(member int, v *version) {
		t.Logf("member %d restarts as %s", member, v.name)
		group[member].Terminate()
		group[member].RestartAs(v.command("mooncake_master"))
		for _, m := range group {
			m.AwaitReady()
		}
		l.check()
	}

	// A member that restarts hands the lead over. So first a released member leads a
	// newer one, and after the third restart it is the other way round.
	restart(0, newer)
	wantVersions(t, group, newer, released, released)
	restart(1, newer)
	restart(2, released)
	wantVersions(t, group, newer, newer, released)

	// The leader asks each second whether all members can follow a newer format.
	time.Sleep(2 * time.Second)
	if format := gauge(t, group[0], "mooncake_raft_format"); format != releasedFormat {
		t.Fatalf("the log has format %s while a released member is in the group", format)
	}

	// On the way back, the release must read the newer members' entries and snapshots.
	awaitSnapshot(group[1])
	restart(1, released)
	restart(0, released)

	for member := range group {
		restart(member, newer)
	}
	wantVersions(t, group, newer, newer, newer)
	m := group[0]
	newest := gauge(t, m, "mooncake_raft_newest_format")
	m.Await("has the newest format", func() error {
		if format := gauge(t, m, "mooncake_raft_format"); format != newest {
			return fmt.Errorf("it has %s, not %s", format, newest)
		}
		return nil
	})

	if newer != today || newest != releasedFormat {
		// Now there is no way back, and trying it does no harm.
		m.Terminate()
		m.RestartAs(released.command("mooncake_master"))
		if m.Wait() != 1 || !strings.Contains(m.Log(), "has format version "+newest) {
			t.Fatal("the release did not refuse the folder for its format")
		}
		m.RestartAs(newer.command("mooncake_master"))
		m.AwaitReady()
	}
	// Clients of both versions can still join.
	today.startLoads(t, masters, l.stop()).stop()
}

// wantVersions checks that today's mooncakectl shows each member's version.
func wantVersions(t *testing.T, group []*proctest.Master, running ...*version) {
	t.Helper()
	var status struct {
		Masters []struct{ Address, Version string }
	}
	must(t, json.Unmarshal([]byte(today.ctl(t, group[0].Addr, "status", "--json")), &status))
	shown := map[string]string{}
	for _, member := range status.Masters {
		shown[member.Address] = member.Version
	}
	for i, m := range group {
		if want := run(t, ".", running[i].command("mooncake_master"), "--version"); want != "mooncake_master version "+shown[m.Addr]+"\n" {
			t.Errorf("member %d is shown with the version %q, and runs %s", i, shown[m.Addr], want)
		}
	}
}

func gauge(t *testing.T, m *proctest.Master, name string) string {
	t.Helper()
	_, page, err := proctest.Fetch(http.MethodGet, m.URL+"/metrics", "")
	must(t, err)
	values := matches(`(?m)^`+name+` (.*)`, page)
	if len(values) != 1 {
		t.Fatalf("/metrics has the values %q for %s", values, name)
	}
	return values[0]
}
