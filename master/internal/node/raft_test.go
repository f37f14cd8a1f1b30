package node

import (
	"bytes"
	"errors"
	"log/slog"
	"net"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/security"
)

// leaderStub plays the leader to a member that has never been in a group.
type leaderStub struct {
	*raft.NetworkTransport
	t        *testing.T
	follower *Node
	address  raft.ServerAddress
	header   raft.RPCHeader
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLeaderStub(t *testing.T) *leaderStub {
	log := slog.New(slog.DiscardHandler)
	n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Logger: log})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := socket.Serve(listener, socket.Handlers{socket.ProtoRaft: n.ServeRaft}, security.Config{}, log)
	own := raft.NewNetworkTransportWithLogger(streams{socket.NewListener(ownAddress("leader@")), "leader", socket.Dialer{}, t.Context(), newOutgoings()}, 1,
		proctest.Patience, hclog.NewNullLogger())
	t.Cleanup(func() {
		must(t, errors.Join(own.Close(), n.Close()))
		server.Close()
	})
	return &leaderStub{own, t, n, raftAddress(n.Member(), listener.Addr().String()),
		raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte("leader@")}}
}

func (l *leaderStub) send(request raft.AppendEntriesRequest) (accepted bool) {
	var response raft.AppendEntriesResponse
	request.RPCHeader = l.header
	must(l.t, l.AppendEntries("", l.address, &request, &response))
	return response.Success
}

func TestEntriesAfterASnapshotCanBeSentTwice(t *testing.T) {
	l := newLeaderStub(t)
	members := raft.Configuration{Servers: []raft.Server{{ID: "leader", Address: "leader@"}}}
	var installed raft.InstallSnapshotResponse
	must(t, l.InstallSnapshot("", l.address, &raft.InstallSnapshotRequest{RPCHeader: l.header, SnapshotVersion: 1, Term: 3,
		LastLogIndex: 5000, LastLogTerm: 2, Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: 1,
	}, &installed, &bytes.Buffer{}))
	for try := range 2 {
		entries := []*raft.Log{{Index: 5001, Term: 3}, {Index: 5002, Term: 3}}
		if !l.send(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 5000, PrevLogTerm: 2, Entries: entries}) {
			t.Fatalf("try %d is refused", try+1)
		}
	}
}

func TestOnlyRaftsMainLoopTakesANewTerm(t *testing.T) {
	l := newLeaderStub(t)
	heartbeat := raft.AppendEntriesRequest{Term: 7}
	if l.send(heartbeat); l.follower.CurrentTerm() != 0 {
		t.Fatal("a heartbeat changed the term")
	}
	if !l.send(raft.AppendEntriesRequest{Term: 7, Entries: []*raft.Log{{Index: 1, Term: 7}}}) || !l.send(heartbeat) {
		t.Fatal("an entry of the new term, or the heartbeat after it, is refused")
	}
}

func TestRaftTalksOnlyToTheMemberThatItMeans(t *testing.T) {
	l := newLeaderStub(t)
	former := "A-FORMER-MEMBER" + l.address[len(l.follower.Member()):]
	request := &raft.AppendEntriesRequest{RPCHeader: l.header, Term: 1, Entries: []*raft.Log{{Index: 1, Term: 1}}}
	if err := l.AppendEntries("", former, request, &raft.AppendEntriesResponse{}); err == nil || l.follower.LastIndex() != 0 {
		t.Fatalf("it took an entry for the member that had its address; the error is %v", err)
	}
}
