package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/socket"
)

// After the greeting for socket.ProtoRaft, the caller sends its own id and that of the
// member that it wants, each in idSize bytes, padded with spaces. The listener answers
// with one byte. The caller's own id is only for tools that watch the connection.
const (
	admitted, diskHung   = 1, 2
	idSize               = 32
	connectionsPerMember = 3
	transportTimeout     = 2 * time.Second
	redialPause          = 50 * time.Millisecond
	// standBackFor is how long a member that has stalled or resigned leaves an election to the
	// others. It then stands after all, since it may be the only one left whose log is long enough to win.
	standBackFor = 3 * time.Second
)

var errStalled = errors.New("the member has stalled")

// raftAddress is "member@host:port", where a lone master leaves out host and port.
//
// Invariant: Raft talks only to the member that it means. It does not check that
// itself, and would count a master that lost its folder, and so its votes and
// its log, as the one that had the address before. See TestRaftTalksOnlyToTheMemberThatItMeans.
func raftAddress(member, address string) raft.ServerAddress {
	return raft.ServerAddress(member + "@" + address)
}

// streams carries Raft as one of the protocols on the master's port.
type streams struct {
	*socket.Listener
	member string
	dialer socket.Dialer
	// life ends the connections that Dial has made.
	life context.Context
	open *outgoings
}

// ownAddress is what Raft calls this member in its messages. It tells the
// candidates of a term apart by that, so it must be unique.
type ownAddress string

func (ownAddress) Network() string  { return "raft" }
func (a ownAddress) String() string { return string(a) }

func (s streams) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.life, timeout)
	defer cancel()
	member, address, _ := strings.Cut(string(target), "@")
	conn, err := s.dialer.Dial(ctx, address, socket.ProtoRaft)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	var verdict [1]byte
	if _, err = fmt.Fprintf(conn, "%-*s%-*s", idSize, s.member, idSize, member); err == nil {
		_, err = io.ReadFull(conn, verdict[:])
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the master at %s is not the member that was there; it has another data folder", address)
	} else if err == nil && verdict[0] != admitted {
		err = errStalled
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s.open.add(s.life, conn), nil
}

// ServeRaft is the handler of socket.ProtoRaft.
func (n *Node) ServeRaft(conn net.Conn) {
	var hello [2 * idSize]byte
	_ = conn.SetDeadline(time.Now().Add(transportTimeout))
	_, err := io.ReadFull(conn, hello[:])
	if wanted := strings.TrimSpace(string(hello[idSize:])); err != nil || wanted != n.Member() {
		_ = conn.Close()
		return
	}
	if n.watch.hung.Load() {
		// Each request that the leader repeats would hold a goroutine and its entries until the disk came back.
		_, _ = conn.Write([]byte{diskHung})
		_ = conn.Close()
		return
	}
	_, _ = conn.Write([]byte{admitted})
	_ = conn.SetDeadline(time.Time{})
	n.streams.Handle(&incoming{Conn: conn})
}

// transport wraps Raft's own, and overrides the calls in which that would delay a failover or endanger the log.
type transport struct {
	*raft.NetworkTransport
	node *Node
	// hangUp breaks off this member's requests, and fails all further ones.
	hangUp func()
}

func (n *Node) newTransport(logger hclog.Logger) transport {
	life, hangUp := context.WithCancel(context.Background())
	n.streams = streams{socket.NewListener(ownAddress(raftAddress(n.Member(), ""))), n.Member(), n.Dialer(), life, newOutgoings()}
	return transport{raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, MaxPool: connectionsPerMember, Timeout: transportTimeout, Logger: logger,
		// Raft's pipeline must stay off. It would bypass our AppendEntries, on which safety rests, and
		// it can deadlock when a follower rejects an entry.
		MaxRPCsInFlight: 1,
	}), n, hangUp}
}

// SetHeartbeatHandler keeps from Raft the heartbeats that would change its term or
// state, and leaves that to the leader's other messages. Heartbeats bypass Raft's
// main loop: a deposed leader could take the new term from one and still append an
// entry, which no one could then tell from the new leader's own at that index.
//
// A member whose disk has hung refuses heartbeats, so that a leader whose entries can
// no longer be committed steps down.
func (t transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		term := rpc.Command.(*raft.AppendEntriesRequest).Term
		switch r := t.node.running.Load(); {
		case t.node.watch.hung.Load():
			rpc.Respond(&raft.AppendEntriesResponse{Term: term}, errStalled)
		case r != nil && r.CurrentTerm() == term && r.State() == raft.Follower:
			handle(rpc)
		default:
			rpc.Respond(&raft.AppendEntriesResponse{Term: term}, nil)
		}
	})
}

func (t transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest,
	response *raft.RequestPreVoteResponse,
) error {
	return t.canvass(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

func (t transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest,
	response *raft.RequestVoteResponse,
) error {
	return t.canvass(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

// canvass makes a call that asks for a vote, and repeats it if it fails at once. The pool may
// hold connections from before a member's restart, and each would cost an election.
func (t transport) canvass(call func() error) error {
	r := t.node.running.Load()
	if r != nil && (t.node.stalled() || t.node.resigned.Load() == r.CurrentTerm()) && time.Since(r.LastContact()) < standBackFor {
		return errStalled
	}
	start := time.Now()
	err := call()
	for try := 0; err != nil && try < connectionsPerMember && time.Since(start) < electionTimeout; try++ {
		err = call()
	}
	return err
}

// AppendEntries keeps trying a member that is away, where Raft would back off for
// up to ten seconds. The member could then be back and look well, yet get no entry
// for that long, and stopping the next one would stall the group.
//
// It returns only once the entries are on this member's disk too; see overlap.go.
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest,
	response *raft.AppendEntriesResponse,
) error {
	// Each follower has one stream of heartbeats, which carry nothing but the term.
	log, isHeartbeat := t.node.config.Logger, request.PrevLogEntry == 0 && request.LeaderCommitIndex == 0
	for failed := false; ; failed = true {
		if t.node.failed.Load() || request.Term <= t.node.resigned.Load() {
			// Raft may be stuck in a write, and its heartbeats would keep the others from electing a successor.
			return raft.ErrTransportShutdown
		}
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		switch {
		case err == nil && response.Success && len(request.Entries) > 0:
			return t.node.overlapped.await(t.node.streams.life, request.Entries[len(request.Entries)-1].Index)
		case err == nil && failed && isHeartbeat:
			log.Info("a member answers again", "member", target)
			return nil
		case err == nil || !t.leads(request.Term, target):
			return err
		case !failed && isHeartbeat:
			log.Warn("a member does not answer", "member", target, "error", err)
		}
		time.Sleep(redialPause)
	}
}

func (t transport) leads(term uint64, follower raft.ServerAddress) bool {
	r := t.node.running.Load()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Address == follower })
}
