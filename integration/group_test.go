package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/security"
)

func TestGroupIsReadyOnlyWhileAMemberCanBeSpared(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	proctest.StartHolder(t, g.addresses(), mib)
	c := g.connect(t)

	down := g.without(g.leader(t))[0]
	down.Kill()
	for _, m := range g.without(down) {
		must(t, m.notReady())
	}
	down.Restart()
	g.awaitReady()

	// A member that hears the leader's heartbeats, but lacks an entry.
	try := 0
	proctest.Eventually(t, "no member is ready while one is behind", func() error {
		defer g.heal()
		try++
		behind, key := g.without(g.leader(t))[0], fmt.Sprint("held back ", try)
		behind.holdRaft(key)
		must(t, c.Put(t.Context(), key, []byte("value")))
		err := errors.Join(g[0].notReady(), g[1].notReady(), g[2].notReady())
		if !behind.role(t).Following {
			return errors.New("it has lost the leader too")
		}
		return err
	})
	g.awaitReady()
}

// leaderFaults each take the leader away without ending it, and return how to bring it back.
var leaderFaults = []struct {
	name  string
	begin func(*testing.T, masterGroup, *groupMember) (end func())
}{
	{"freeze", func(_ *testing.T, _ masterGroup, m *groupMember) func() { m.Freeze(); return m.Thaw }},
	{"cut off", func(t *testing.T, g masterGroup, m *groupMember) func() { g.cutOff(t, m); return g.heal }},
}

func TestGroupsDeposedLeaderGivesNoStaleAnswer(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	proctest.StartHolder(t, g.addresses(), mib)
	c := g.connect(t)
	link := masterlink.New([]string{g[0].Addr}, proctest.Patience, socket.Dialer{})
	defer link.Close()
	var session *wire.Session
	must(t, link.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) (err error) {
		session, err = master.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: 1, Name: "witness"})
		return err
	}))

	for _, fault := range leaderFaults {
		key := fault.name
		must(t, c.Put(t.Context(), key, []byte("value")))
		question := &wire.Request{Session: session,
			Lookup: &wire.Lookup{Keys: wire.NewKeys(1, func(int) string { return key }), Purpose: wire.Lookup_PURPOSE_VERIFY}}
		isFound := func(lane *wire.Framer) bool {
			reply := &wire.Reply{}
			must(t, lane.Receive(reply))
			return slices.Equal(reply.Found.GetStatuses(), []byte{byte(wire.Status_STATUS_OK)})
		}
		// Many lanes, so that some question reaches a woken leader before the news does.
		var old *groupMember
		lanes := make([]*wire.Framer, 32)
		proctest.Eventually(t, "the leader finds the key", func() error {
			old = g.leader(t)
			for i := range lanes {
				lanes[i] = openLane(t, old.Addr)
			}
			if must(t, lanes[0].Send(question)); !isFound(lanes[0]) {
				return errors.New("it does not")
			}
			return nil
		})

		end := fault.begin(t, g, old)
		must(t, c.Remove(t.Context(), key, client.RemoveOptions{Force: true}))
		for _, lane := range lanes {
			must(t, lane.Send(question))
		}
		// A frozen one must wake to answer. It stays cut off, and has only its clock to go by.
		if fault.name == "freeze" {
			old.holdRaft("")
			end()
		}
		if slices.ContainsFunc(lanes, isFound) {
			t.Fatalf("%s: the old leader found a key that had been removed", fault.name)
		}
		g.heal()
		g.awaitReady()
	}
}

func openLane(t *testing.T, address string) *wire.Framer {
	t.Helper()
	conn, err := socket.Dial(t.Context(), address, socket.ProtoLane, security.Config{})
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(proctest.Patience)))
	return wire.NewFramer(conn)
}
