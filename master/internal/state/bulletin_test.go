package state

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/wire"
)

// hear sends a heartbeat that takes news, and fails unless the client then knows just what the leader does.
func (r *rig) hear(m *actor) *wire.HeartbeatReply {
	r.t.Helper()
	sent, err := r.lead().Heartbeat(&wire.HeartbeatRequest{Session: m.Session, TakesNews: true,
		Topology: m.topology.GetVersion(), Roster: m.roster.GetVersion()}, r.now)
	if errors.Is(err, ErrNoSession) {
		return nil
	}
	reply := proto.CloneOf(sent)
	r.must(errors.Join(err, reply.Unfold(m.topology, m.roster)))
	if reply.Topology != nil {
		m.topology = reply.Topology
	}
	if want := r.leader.topology(); !proto.Equal(m.topology, want) {
		r.t.Fatalf("the client has the topology %v, want %v", m.topology, want)
	}
	want := r.leader.roster()
	if got := reply.Roster; got != nil {
		// Reservations take ids too, so Next need only be above every session that there has been.
		if m.roster = got; !slices.Equal(got.Live, want.Live) || got.Next > want.Next || got.Next <= r.lastSession {
			r.t.Fatalf("the client has the roster %v, want %v; the last session was %d", got, want, r.lastSession)
		}
	}
	if m.roster.GetVersion() != want.Version {
		r.t.Fatalf("the client has version %d of the roster, want %d", m.roster.GetVersion(), want.Version)
	}
	return sent
}

// crash ends a session that has space reserved, which makes a new version of the roster.
func (r *rig) crash(m *actor) {
	_, err := r.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: keys("k"), Sizes: []uint64{1}}})
	r.must(errors.Join(err, r.propose(func(p *Plan) error { return p.CloseSession(m.Session) })))
}

func (r *rig) restoreLeader() {
	var err error
	r.follower, err = Restore(r.config, finishSnapshot(r.leader.Snapshot(), new(bytes.Buffer)))
	r.must(err)
	r.failover()
}

func TestTheNewsOfARestartDoesNotGrowWithTheFleet(t *testing.T) {
	for _, members := range []int{4, 2048} {
		r := newRig(t)
		crowd := r.joinCrowd(members, 1024)
		r.crash(crowd[1])
		r.hear(crowd[0])
		r.crash(crowd[2])
		r.joinCrowd(1, 1024)
		r.failover()
		if size := proto.Size(r.hear(crowd[0])); size > 100 {
			t.Errorf("among %d members the reply has %d bytes", members, size)
		}
	}
}

func TestNewsIsWholeForAClientThatIsFarBehind(t *testing.T) {
	r := newRig(t)
	crowd := r.joinCrowd(5, 1024)
	behind, follows := crowd[0], crowd[1]
	r.crash(crowd[2])
	r.hear(behind)
	r.hear(follows)
	r.crash(crowd[3])
	for range 5 {
		r.closeCrowd(r.joinCrowd(keptChanges/4, 1024))
		r.crash(r.open(""))
		if reply := r.hear(follows); reply.TopologyNews.Whole || reply.RosterNews.Whole {
			t.Fatal("a client that has kept up is sent the whole")
		}
	}
	if reply := r.hear(behind); !reply.TopologyNews.Whole || !reply.RosterNews.Whole {
		t.Fatal("the leader has kept every change")
	}
}

func TestARestoredLeaderTellsOfSessionsThatOpenedBeforeItsSnapshot(t *testing.T) {
	r := newRig(t)
	crowd := r.joinCrowd(3, 1024)
	r.crash(crowd[1])
	r.hear(crowd[0])
	r.open("")
	r.restoreLeader()
	r.crash(crowd[2])
	if reply := r.hear(crowd[0]); reply.TopologyNews.Whole {
		t.Fatal("the topology is sent whole, though no change of it is missing")
	}
}

// Two sessions open under each version, so a trim falls between two versions or within one.
func TestNewsIsCompleteOnBothSidesOfATrim(t *testing.T) {
	for _, first := range []uint64{2, 3} {
		var live []uint64
		b := bulletin[*wire.Roster]{oldest: 1, build: func() *wire.Roster { return &wire.Roster{Live: slices.Clone(live)} }}
		for id := first; len(live) <= 2*keptChanges; id++ {
			live = append(live, id)
			if b.post(id/2, &wire.Roster{Live: []uint64{id}}); id == keptChanges-100 {
				b.news(0, id/2) // This encodes a whole, which the trim must discard.
			}
		}
		latest := live[len(live)-1]/2 + 1
		for has := uint64(keptChanges/2 - 2); has < keptChanges/2+5; has++ {
			reply := &wire.HeartbeatReply{RosterNews: b.news(has, latest)}
			if err := reply.Unfold(nil, &wire.Roster{Live: live[:2*has-first]}); err != nil || !slices.Equal(reply.Roster.Live, live) {
				t.Fatalf("from version %d the client knows %d of %d sessions: %v", has, len(reply.Roster.GetLive()), len(live), err)
			}
		}
	}
}

func TestNewsOfSessionsThatEndOutOfOrder(t *testing.T) {
	r := newRig(t)
	crowd := r.joinCrowd(8, 1024)
	r.crash(crowd[1])
	r.hear(crowd[0])
	for _, m := range slices.Backward(crowd[2:]) {
		r.crash(m)
	}
	r.hear(crowd[0])
}

func TestNewsThatIsRepeatedLeavesEachSessionOnce(t *testing.T) {
	r := newRig(t)
	crowd := r.joinCrowd(3, 1024)
	r.crash(crowd[1])
	r.joinCrowd(2, 1024)
	r.hear(crowd[0])
	r.crash(crowd[2])
	r.hear(crowd[0])
}

func TestARestoredLeaderTellsOfTheLastMountBeforeItsSnapshot(t *testing.T) {
	r := newRig(t)
	m := r.joinCrowd(1, 1024)[0]
	r.hear(m)
	r.joinCrowd(1, 1024)
	r.restoreLeader()
	r.hear(m)
}

func TestAClientThatTakesNoNewsGetsTheWholeAsItIsNow(t *testing.T) {
	r := newRig(t)
	crowd := r.joinCrowd(2, 1024)
	r.crash(crowd[1])
	for _, step := range []func(){func() {}, func() { r.open("") }, func() { _ = r.propose(func(p *Plan) error { return p.Drain("member-1") }) }} {
		step()
		reply, err := r.lead().Heartbeat(&wire.HeartbeatRequest{Session: crowd[0].Session}, r.now)
		if r.must(err); !proto.Equal(reply.Topology, r.leader.topology()) || !proto.Equal(reply.Roster, r.leader.roster()) {
			t.Fatalf("the reply is %v", reply)
		}
	}
}

func TestNewsWithoutANewSessionKeepsTheRostersNext(t *testing.T) {
	r := newRig(t)
	holder, first, second := r.open(""), r.open(""), r.open("")
	r.mount(holder, "a", "", 1024)
	r.crash(first)
	r.hear(holder)
	r.crash(second)
	r.hear(holder)
}
