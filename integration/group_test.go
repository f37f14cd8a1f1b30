package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/proctest"
	"github.com/mooncake/mooncake/security"
)

func TestGroupFormsInAnyOrder(t *testing.T) {
	t.Parallel()
	// The lowest address founds the group, so its place in the order is what varies.
	for place := range 3 {
		t.Run(fmt.Sprint("founder at ", place), func(t *testing.T) {
			t.Parallel()
			g := planGroup(t, 3)
			founder := slices.MinFunc(g, func(a, b *groupMember) int { return slices.Compare([]byte(a.proxy.Addr()), []byte(b.proxy.Addr())) })
			order := slices.Insert(g.without(founder), place, founder)
			for _, m := range order[:2] {
				m.launch(t, g)
				m.role(t)
				must(t, m.notReady())
			}
			order[2].launch(t, order)
			g.awaitReady()

			standbys := g.without(g.leader(t))
			proctest.StartHolder(t, standbys[:1].addresses(), mib)
			keys := numberedKeys("key", 10)
			putAll(t, standbys[1:].connect(t), keys, kib, client.PutOptions{})
			checkAll(t, g.connect(t), keys, kib)
		})
	}
}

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

// leaderFaults each take the leader away, and return how to bring it back.
var leaderFaults = []struct {
	name  string
	begin func(*testing.T, masterGroup, *groupMember) (end func())
}{
	{"kill", func(_ *testing.T, _ masterGroup, m *groupMember) func() { m.Kill(); return m.Restart }},
	{"freeze", func(_ *testing.T, _ masterGroup, m *groupMember) func() { m.Freeze(); return m.Thaw }},
	{"cut off", func(t *testing.T, g masterGroup, m *groupMember) func() { g.cutOff(t, m); return g.heal }},
}

func TestGroupLosesNothingWithItsLeader(t *testing.T) {
	t.Parallel()
	for name, full := range map[string]bool{"pool with room": false, "full pool": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const pool = 8 * mib
			g := startGroup(t)
			// Both know only the member that goes first.
			first := masterGroup{g.leader(t)}
			proctest.StartHolder(t, first.addresses(), pool)
			c := first.connect(t)
			if full {
				fillers := numberedKeys("filler", pool/groupFillerSize+1)
				for keys := range slices.Chunk(fillers, 16) {
					putAll(t, c, keys, groupFillerSize, client.PutOptions{})
				}
				if found, err := c.Peek(t.Context(), fillers...); !slices.Contains(found, false) {
					t.Fatalf("the pool is not full, since nothing was evicted; error: %v", err)
				}
			}
			load := startGroupLoad(t, c, full)
			for _, fault := range leaderFaults {
				t.Log(fault.name)
				leader := g.leader(t)
				end := fault.begin(t, g, leader)
				g.without(leader).leader(t)
				load.advance(t)
				end()
				g.awaitReady()
				load.advance(t)
			}
			load.finish(t)
		})
	}
}

func TestGroupsDeposedLeaderGivesNoStaleAnswer(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	proctest.StartHolder(t, g.addresses(), mib)
	c := g.connect(t)
	link := masterlink.New([]string{g[0].Addr}, proctest.Patience, security.Config{})
	defer link.Close()
	var session *pb.Session
	must(t, link.Control(t.Context(), func(ctx context.Context, master pb.ControlClient) (err error) {
		session, err = master.OpenSession(ctx, &pb.OpenSessionRequest{Nonce: 1, Name: "witness"})
		return err
	}))

	for _, fault := range leaderFaults[1:] {
		key := fault.name
		must(t, c.Put(t.Context(), key, []byte("value")))
		question := &pb.Request{Session: session,
			Lookup: &pb.Lookup{Keys: pb.NewKeys(1, func(int) string { return key }), Purpose: pb.Lookup_PURPOSE_VERIFY}}
		isFound := func(lane *pb.Framer) bool {
			reply := &pb.Reply{}
			must(t, lane.Receive(reply))
			return slices.Equal(reply.Found.GetStatuses(), []byte{byte(pb.Status_STATUS_OK)})
		}
		// Many lanes, so that some question reaches a woken leader before the news does.
		var old *groupMember
		lanes := make([]*pb.Framer, 32)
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

func openLane(t *testing.T, address string) *pb.Framer {
	t.Helper()
	conn, err := door.Dial(t.Context(), address, door.Lane, security.Config{})
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(proctest.Patience)))
	return pb.NewFramer(conn)
}

func TestGroupRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	g := startGroup(t, "--snapshot_after=16KiB")
	holder := proctest.StartHolder(t, g.addresses(), 8*mib)
	load := startGroupLoad(t, g.connect(t), false)

	// One by one, the leader first, and waiting only for the restarted member.
	leader := g.leader(t)
	for _, m := range append(masterGroup{leader}, g.without(leader)...) {
		m.Terminate()
		m.Restart()
		m.AwaitReady()
		load.advance(t)
	}

	for _, m := range g {
		m.Kill()
	}
	for _, m := range g {
		m.Restart()
	}
	g.awaitReady()
	load.finish(t)
	checkSegments(t, g.leader(t).Master, holder.Name)
}

func TestGroupExpiresNoHolderForTimeWithoutALeader(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	g := startGroup(t, "--client_ttl="+ttl.String())
	holder := proctest.StartHolder(t, g.addresses(), mib)
	c, keys := g.connect(t), numberedKeys("key", 10)
	putAll(t, c, keys, kib, client.PutOptions{})

	standbys := g.without(g.leader(t))
	standbys[0].Kill()
	standbys[1].Kill()
	// Frozen, it cannot save itself by reaching the next leader ahead of its first upkeep.
	holder.Freeze()
	time.Sleep(ttl + time.Second)
	standbys[0].Restart()
	g.without(standbys[1]).leader(t)
	time.Sleep(300 * time.Millisecond) // a few rounds of upkeep
	holder.Thaw()

	proctest.Eventually(t, "the holder is heard again", func() error {
		_, err := c.Get(t.Context(), keys[0])
		if !errors.Is(err, client.ErrUnreachable) {
			must(t, err)
		}
		return err
	})
	checkAll(t, c, keys, kib)
}
