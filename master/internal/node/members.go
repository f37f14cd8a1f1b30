package node

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/pb"
)

// handOverTries allows for Raft picking a successor that is away.
const handOverTries = 3

// Member is this member's id.
func (n *Node) Member() string { return n.dir.Member() }

// Members lists the group as this member last heard, or nothing before it has one.
func (n *Node) Members() (members []*pb.Member) {
	for _, server := range n.GetConfiguration().Configuration().Servers {
		_, address, _ := strings.Cut(string(server.Address), "@")
		members = append(members, &pb.Member{Id: string(server.ID), Address: address, Voter: server.Suffrage == raft.Voter})
	}
	return members
}

// Following reports whether a leader has been heard from just now.
func (n *Node) Following() bool {
	leader, _ := n.LeaderWithID()
	return leader != "" && time.Since(n.LastContact()) < 2*electionTimeout
}

// Found starts a group of members that have never been in one.
func (n *Node) Found(ctx context.Context, members []*pb.Member) error {
	var founders raft.Configuration
	for _, m := range members {
		founders.Servers = append(founders.Servers, raft.Server{ID: raft.ServerID(m.Id), Address: raftAddress(m.Id, m.Address)})
	}
	return await(ctx, func() raft.Future { return n.BootstrapCluster(founders) })
}

// SetMember adds a member, or changes its address or gives it a vote. The leader
// first makes its log durable, since other members will count on that.
func (n *Node) SetMember(ctx context.Context, m *pb.Member) error {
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

// await does not wait past ctx: Raft leaves some futures unanswered when it shuts down.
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
