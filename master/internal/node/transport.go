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

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/security"
)

// Behind door.Raft the caller names itself and the member that it wants, each in
// idSize bytes, padded with spaces. The byte 1 then admits it. Its own name is
// only for tools that watch the connection.
const (
	idSize               = 32
	connectionsPerMember = 3
	transportTimeout     = 2 * time.Second
	redialPause          = 50 * time.Millisecond
)

// raftAddress is "member@host:port", where a lone master leaves out host and port.
//
// Invariant: Raft talks only to the member that it means. It does not check that
// itself, and would count a master that lost its folder, and so its votes and
// its log, as the one that had the address before.
func raftAddress(member, address string) raft.ServerAddress {
	return raft.ServerAddress(member + "@" + address)
}

// streams carries Raft through its door on the master's one port.
type streams struct {
	*door.Listener
	member   string
	security security.Config
}

// ownAddress is what Raft calls this member in its messages. It tells the
// candidates of a term apart by that, so it must be unique.
type ownAddress string

func (ownAddress) Network() string  { return "raft" }
func (a ownAddress) String() string { return string(a) }

func (s streams) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	member, address, _ := strings.Cut(string(target), "@")
	conn, err := door.Dial(ctx, address, door.Raft, s.security)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err = fmt.Fprintf(conn, "%-*s%-*s", idSize, s.member, idSize, member); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the master at %s is not the member that was there; it has another data folder", address)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, conn.SetDeadline(time.Time{})
}

// ServeRaft is the handler of door.Raft.
func (n *Node) ServeRaft(conn net.Conn) {
	var hello [2 * idSize]byte
	_ = conn.SetDeadline(time.Now().Add(transportTimeout))
	_, err := io.ReadFull(conn, hello[:])
	if wanted := strings.TrimSpace(string(hello[idSize:])); err != nil || wanted != n.Member() {
		_ = conn.Close()
		return
	}
	_, _ = conn.Write([]byte{1})
	_ = conn.SetDeadline(time.Time{})
	n.streams.Handle(conn)
}

// transport is Raft's own, less the ways in which that delays a failover or endangers the log.
type transport struct {
	*raft.NetworkTransport
	node *Node
}

func (n *Node) newTransport(logger hclog.Logger) transport {
	n.streams = streams{door.NewListener(ownAddress(raftAddress(n.Member(), ""))), n.Member(), n.config.Security}
	return transport{raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, MaxPool: connectionsPerMember, Timeout: transportTimeout, Logger: logger,
		// Only one entry is ever in flight, and Raft's pipeline can deadlock when a follower rejects one.
		MaxRPCsInFlight: 1,
	}), n}
}

// SetHeartbeatHandler keeps from Raft the heartbeats that would change its term or
// state, and leaves that to the leader's other messages. Heartbeats bypass Raft's
// main loop: a deposed leader could take the new term from one and still append an
// entry, which no one could then tell from the new leader's own at that index.
func (t transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		term := rpc.Command.(*raft.AppendEntriesRequest).Term
		if r := t.node.running.Load(); r != nil && r.CurrentTerm() == term && r.State() == raft.Follower {
			handle(rpc)
		} else {
			rpc.Respond(&raft.AppendEntriesResponse{Term: term}, nil)
		}
	})
}

func (t transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest,
	response *raft.RequestPreVoteResponse,
) error {
	return pastDeadConnections(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

func (t transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest,
	response *raft.RequestVoteResponse,
) error {
	return pastDeadConnections(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

// pastDeadConnections repeats a call that fails at once. The pool may hold
// connections from before a member's restart, and each would cost an election.
func pastDeadConnections(call func() error) error {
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
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest,
	response *raft.AppendEntriesResponse,
) error {
	// Each follower has one stream of heartbeats, which carry nothing but the term.
	log, isHeartbeat := t.node.config.Logger, request.PrevLogEntry == 0 && request.LeaderCommitIndex == 0
	for failed := false; ; failed = true {
		if t.node.failed.Load() {
			// Raft may be stuck in a write, and its heartbeats would keep the others from electing a successor.
			return raft.ErrTransportShutdown
		}
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		switch {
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
