package node

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/security"
)

// member is a node whose log's syncs can be held up.
type member struct {
	*Node
	listed *wire.Member
	held   atomic.Pointer[chan struct{}]
	broken atomic.Bool // makes the last step of each write fail
}

func (m *member) holdSyncs(t *testing.T) (release func()) {
	held := make(chan struct{})
	m.held.Store(&held)
	release = sync.OnceFunc(func() { close(held) })
	t.Cleanup(release)
	return release
}

// startGroup returns the members of a new group, the leader first. The first few of them vote.
func startGroup(t *testing.T, network *testutil.Network, size, voters int) []*member {
	members, log := make([]*member, size), slog.New(slog.DiscardHandler)
	for i := range members {
		m, ip := &member{}, fmt.Sprint("127.0.0.", i+1)
		disk := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if held := m.held.Load(); held != nil && op.Kind == errorfs.OpFileSyncData && filepath.Ext(op.Path) == ".log" {
				<-*held
			}
			if m.broken.Load() && filepath.Base(op.Path) == "last-index" && op.Kind == errorfs.OpFileWriteAt {
				return errorfs.ErrInjected
			}
			return nil
		}))
		listener, err := network.Host(ip).Listen("tcp", ip+":50051")
		must(t, err)
		fail := func(err error) {
			if !m.broken.Load() {
				t.Error(err)
			}
		}
		m.Node, err = Start(Config{Dir: t.TempDir(), Alone: i == 0, FSM: emptyFSM{}, Fail: fail,
			Network: network.Host(ip), LogFS: disk, Logger: log})
		must(t, err)
		server := socket.Serve(listener, socket.Handlers{socket.ProtoRaft: m.ServeRaft}, security.Config{}, log)
		t.Cleanup(func() {
			must(t, m.Close())
			server.Close()
		})
		m.listed, members[i] = &wire.Member{Id: m.Member(), Address: ip + ":50051", Voter: i < voters}, m
	}
	time.Sleep(10 * electionTimeout)
	for _, m := range members {
		must(t, members[0].SetMember(t.Context(), m.listed))
	}
	time.Sleep(electionTimeout)
	return members
}

func TestAnEntryIsSentDuringTheLeadersWriteAndCommittedAfterIt(t *testing.T) {
	for voters := 1; voters <= 3; voters++ {
		testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
			members := startGroup(t, network, 3, voters)
			leader := members[0]
			before, release := leader.LastIndex(), leader.holdSyncs(t)
			applied := leader.Apply([]byte("entry"), 0)
			time.Sleep(electionTimeout)
			for i, m := range members {
				if m.CommitIndex() > before {
					t.Errorf("with %d voters, member %d counts the entry as committed", voters, i)
				}
				if has := m.LastIndex() > before; i > 0 && has != (voters > 1) {
					t.Errorf("with %d voters, that member %d has the entry is %v", voters, i, has)
				}
			}
			release()
			must(t, applied.Error())
		})
	}
}

func TestAMemberTakesNoNewTermDuringItsWrite(t *testing.T) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		members := startGroup(t, network, 3, 3)
		old := members[0]
		term, release := old.CurrentTerm(), old.holdSyncs(t)
		old.Apply([]byte("entry"), 0)
		time.Sleep(electionTimeout)
		old.Resign(term)
		time.Sleep(10 * electionTimeout)
		if !slices.ContainsFunc(members[1:], func(m *member) bool { return m.State() == raft.Leader }) {
			t.Fatal("the others have elected nobody")
		}
		if old.CurrentTerm() != term {
			t.Fatal("it follows the new leader with an entry that is not on its disk")
		}
		release()
		if time.Sleep(10 * electionTimeout); old.CurrentTerm() == term || old.CommitIndex() != members[1].CommitIndex() {
			t.Fatal("it has not caught up")
		}
	})
}

func TestALeaderThatBecomesTheOnlyVoterCommitsNothingUnwritten(t *testing.T) {
	for _, behindAnEntry := range []bool{false, true} {
		testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
			members := startGroup(t, network, 2, 2)
			leader := members[0]
			before, release := leader.LastIndex(), leader.holdSyncs(t)
			if behindAnEntry {
				leader.Apply([]byte("entry"), 0)
				time.Sleep(electionTimeout / 4)
			}
			removed := make(chan error)
			go func() { removed <- leader.RemoveMember(t.Context(), members[1].Member()) }()
			if time.Sleep(electionTimeout / 4); leader.CommitIndex() > before {
				t.Errorf("an entry counts as committed; behindAnEntry is %v", behindAnEntry)
			}
			release()
			must(t, <-removed)
		})
	}
}

func TestAnEntryWhoseWriteFailsIsNotCommittedByItsLeader(t *testing.T) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		members := startGroup(t, network, 2, 2)
		leader := members[0]
		before, release := leader.LastIndex(), leader.holdSyncs(t)
		leader.broken.Store(true)
		leader.Apply([]byte("entry"), 0)
		time.Sleep(electionTimeout / 4) // The follower has answered by now.
		release()
		if time.Sleep(electionTimeout / 4); leader.CommitIndex() > before || !leader.failed.Load() {
			t.Errorf("it has committed up to %d of %d, and failed is %v", leader.CommitIndex(), before, leader.failed.Load())
		}
	})
}
