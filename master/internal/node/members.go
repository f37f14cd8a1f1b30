package node

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/wire"
)

// handOverTries allows for Raft picking a successor that is away.
const handOverTries = 3

// Member is this member's id.
func (n *Node) Member() string { return n.dir.Member() }

// Members lists the group as this member last heard, or nothing before it has one.
func (n *Node) Members() (members []*wire.Member) {
	for _, server := range n.GetConfiguration().Configuration().Servers {
		_, address, _ := strings.Cut(string(server.Address), "@")
		members = append(members, &wire.Member{Id: string(server.ID), Address: address, Voter: server.Suffrage == raft.Voter})
	}
	return members
}

// Following reports whether a leader has been heard from just now.
func (n *Node) Following() bool {
	leader, _ := n.LeaderWithID()
	return leader != "" && time.Since(n.LastContact()) < 2*electionTimeout
}

// LeaderAddress is where the leader that this member follows listens, or "" if it follows none.
func (n *Node) LeaderAddress() string {
	_, leader := n.LeaderWithID()
	for _, m := range n.Members() {
		if m.Id == string(leader) && m.Id != n.Member() {
			return m.Address
		}
	}
	return ""
}

// LeadingTerm is the term that this member has won and has not resigned, or 0.
func (n *Node) LeadingTerm() uint64 {
	if term := n.CurrentTerm(); n.State() == raft.Leader && n.CurrentTerm() == term && term > n.resigned.Load() {
		return term
	}
	return 0
}

// Resign gives up the leadership of a term without the help of Raft's main loop, which may be stuck
// in a write. The member sends nothing more in that term, so the others elect a successor as if it
// had died. Raft steps down once it can, since it has lost touch with them.
func (n *Node) Resign(term uint64) { n.resigned.Store(term) }

// Found starts a group of members that have never been in one.
func (n *Node) Found(ctx context.Context, members []*wire.Member) error {
	var founders raft.Configuration
	for _, m := range members {
		founders.Servers = append(founders.Servers, raft.Server{ID: raft.ServerID(m.Id), Address: raftAddress(m.Id, m.Address)})
	}
	return await(ctx, func() raft.Future { return n.BootstrapCluster(founders) })
}

// SetMember adds a member, or changes its address or gives it a vote. The leader
// first makes its log durable, since other members will count on that.
func (n *Node) SetMember(ctx context.Context, m *wire.Member) error {
	if err := n.startSyncing(); err != nil {
		return err
	}
	add := n.AddNonvoter
	if m.Voter {
		add = n.AddVoter
	}
	return await(ctx, func() raft.Future { return add(raft.ServerID(m.Id), raftAddress(m.Id, m.Address), 0, transportTimeout) })
}

// RemoveMember takes a member out of the group.
func (n *Node) RemoveMember(ctx context.Context, id string) error {
	return await(ctx, func() raft.Future { return n.RemoveServer(raft.ServerID(id), 0, transportTimeout) })
}

// HandOver passes the leadership on, if this member has it and another can take it.
func (n *Node) HandOver() {
	for try := 0; try < handOverTries && n.State() == raft.Leader; try++ {
		_ = n.LeadershipTransfer().Error()
	}
	// The successor may need this member's vote.
	for start := time.Now(); n.State() == raft.Follower && !n.Following() && time.Since(start) < electionTimeout; {
		time.Sleep(redialPause / 10)
	}
}

// await waits for a future, but not past ctx: Raft leaves some futures unanswered when it shuts down.
func await(ctx context.Context, start func() raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- start().Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
