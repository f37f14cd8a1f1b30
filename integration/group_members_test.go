package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// members runs `mooncakectl members`.
func (g masterGroup) members(t *testing.T, flags ...string) (code int, output string) {
	t.Helper()
	args := append([]string{"members", "--master_server_address=" + g.addresses()}, flags...)
	p := proctest.Start(t, proctest.Binary(t, "mooncakectl"), args...)
	return p.Wait(), p.Log()
}

// awaitMembers waits until g is ready and mooncakectl lists just its members.
func (g masterGroup) awaitMembers(t *testing.T) {
	t.Helper()
	g.awaitReady()
	proctest.Eventually(t, "mooncakectl lists the members", func() error {
		code, table := g.members(t)
		unlisted := func(m *groupMember) bool {
			return !strings.Contains(table, m.proxy.Addr()) || !strings.Contains(table, m.role(t).Member)
		}
		if code != 0 || slices.ContainsFunc(g, unlisted) || strings.Count(table, "\n") != 1+len(g) ||
			strings.Count(table, "leader") != 1 || strings.Count(table, "standby") != len(g)-1 {
			return fmt.Errorf("it exits with %d and says:\n%s", code, table)
		}
		return nil
	})
}

func (g masterGroup) remove(t *testing.T, m *groupMember) masterGroup {
	t.Helper()
	// It is refused while the others do not look up to date, as they may not under load.
	proctest.Eventually(t, "the member is removed", func() error {
		if code, output := g.members(t, "--remove="+m.proxy.Addr()); code != 0 && !strings.Contains(output, "is not a member") {
			return fmt.Errorf("mooncakectl says %s", output)
		}
		return nil
	})
	g.without(m).awaitMembers(t)
	return g.without(m)
}

// snapshotIndex is the last entry in the member's snapshot, or 0.
func (m *groupMember) snapshotIndex() (index int) {
	found, _ := filepath.Glob(filepath.Join(m.folder(), "raft", "snapshots", "*[0-9]"))
	for _, path := range found {
		_, _ = fmt.Sscanf(filepath.Base(path), "%d-%d-", new(int), &index)
	}
	return index
}

func TestGroupGrowsFromALoneMasterAndOutlivesIt(t *testing.T) {
	t.Parallel()
	all := planGroup(t, 4)
	lone := all[0]
	lone.launch(t, nil, "--snapshot_after=16KiB")
	lone.AwaitReady()
	proctest.StartHolder(t, all[:1].addresses(), 8*mib)
	c, keys := all[:1].connect(t), numberedKeys("before", 100)
	putAll(t, c, keys, kib, client.PutOptions{})
	// The log keeps 2,048 entries behind a snapshot. Beyond that, its start is gone.
	for lone.snapshotIndex() < 2200 {
		for _, key := range numberedKeys("passing", 50) {
			must(t, c.Put(t.Context(), key, []byte("value")))
			must(t, c.Remove(t.Context(), key, client.RemoveOptions{}))
		}
	}
	load := startGroupLoad(t, c)
	join := func(m *groupMember, g masterGroup) {
		t.Helper()
		m.launch(t, g)
		g.awaitMembers(t)
		// With the default --snapshot_after, it has taken none of its own.
		if m.snapshotIndex() == 0 {
			t.Fatal("a new member has no snapshot")
		}
		load.advance(t)
	}

	g := all[:2]
	join(all[1], g)
	// One of two cannot begin an election by itself, so a later term shows that it was handed the lead.
	leader := g.leader(t)
	term := leader.role(t).Term
	leader.Terminate()
	proctest.Eventually(t, "the other member takes over", func() error {
		if now := g.without(leader)[0].role(t).Term; now <= term {
			return fmt.Errorf("its term is still %d", now)
		}
		return nil
	})
	leader.Restart()

	g = all[:3]
	join(all[2], g)

	t.Log("a member loses its folder")
	all[1].Kill()
	join(all[1], g)

	t.Log("a fourth joins, and the first leaves")
	join(all[3], all)
	g = all.remove(t, lone)
	lone.Terminate()
	load.advance(t)

	t.Log("the leader is removed")
	g.remove(t, g.leader(t))
	load.finish(t)
	checkAll(t, c, keys, kib)
}

func TestGroupRefusesARemovalThatWouldStopIt(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	standbys := g.without(g.leader(t))
	standbys[0].Kill()
	for address, want := range map[string]string{standbys[1].proxy.Addr(): "no majority", "127.0.0.1:1": "is not a member"} {
		if code, output := g.members(t, "--remove="+address); code != 1 || !strings.Contains(output, want) {
			t.Errorf("removing %s gave %d and %q, want 1 and %q", address, code, output, want)
		}
	}
	if _, table := g.members(t); strings.Count(table, "unreachable") != 1 {
		t.Errorf("one member is down, and mooncakectl says:\n%s", table)
	}
	g.remove(t, standbys[0])
}

func TestClientsAreToldThatANewGroupLacksAMember(t *testing.T) {
	t.Parallel()
	g := planGroup(t, 3)
	for _, m := range g[:2] {
		m.launch(t, g)
		m.role(t)
	}
	proctest.Eventually(t, "a client is told", func() error {
		_, err := client.Open(t.Context(), client.Config{Masters: []string{g.addresses()}, Timeout: time.Second, Engine: engine.Config{Host: "127.0.0.1:0"}})
		if !errors.Is(err, client.ErrUnavailable) || !strings.Contains(err.Error(), "only once all of its members run") {
			return fmt.Errorf("it gets %w", err)
		}
		return nil
	})
}
