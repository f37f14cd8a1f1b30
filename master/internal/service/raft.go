package service

import (
	"context"
	"errors"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/group"
	"github.com/mooncake/mooncake/master/internal/node"
)

// Server is a Service whose log is kept by a Raft group.
type Server struct {
	*Service
	node  *node.Node
	group *group.Group
}

// Start starts Raft, and sets the node's FSM. The server answers once it has been
// elected. The peers are sorted, and empty for a lone master.
func Start(config Config, member node.Config, peers []string) (*Server, error) {
	s := &Server{Service: newService(config)}
	member.FSM, member.Alone = fsm{s.Service}, len(peers) == 0
	var err error
	if s.node, err = node.Start(member); err != nil {
		// Raft reports a failed restore without its cause.
		return nil, errors.Join(s.broken, err)
	}
	s.group = &group.Group{Node: s.node, Peers: peers, StartsEmpty: member.StartEmpty, Role: s.Role, Fail: member.Fail, Logger: config.Logger}
	s.start(raftLog{s.node, s.group})
	s.running.Go(func() { s.group.Run(s.life) })
	go s.group.ResignWhenStalled(s.closed) // It outlasts s.life, since Close too may wait for the disk.
	return s, nil
}

// Dialer connects this member to the others.
func (s *Server) Dialer() socket.Dialer { return s.node.Dialer() }

// Ready reports whether another member may now be stopped; see group.Group.Ready.
func (s *Server) Ready(ctx context.Context) bool { return s.group.Ready(ctx) }

// Lag is the number of committed entries that Raft has yet to hand to this member's state.
func (s *Server) Lag() uint64 {
	applied := s.node.AppliedIndex()
	return max(applied, s.node.CommitIndex()) - applied
}

// raftLog implements replicatedLog.
type raftLog struct {
	*node.Node
	*group.Group
}

func (l raftLog) Append(entry []byte) (applied bool) {
	future := l.Apply(entry, 0)
	return future.Error() == nil && future.Response() == nil
}

func (l raftLog) CatchUp() error { return l.Barrier(0).Error() }

// Compact ignores errors. If the disk has failed, the node stops by itself. Other causes, such as a change of
// members under way, go away, and the service tries again.
func (l raftLog) Compact() { _ = l.Snapshot().Error() }

func (l raftLog) ElectedTerm() uint64 {
	if term := l.LeadingTerm(); term != 0 && l.MayServe() {
		return term
	}
	return 0
}

func (l raftLog) Describe() *wire.Role {
	return &wire.Role{Member: l.Member(), Peers: l.Peers, Members: l.Members(), Term: l.CurrentTerm(),
		Following: l.Following(), LastIndex: l.LastIndex(), CommitIndex: l.CommitIndex(), Disk: l.DiskHealth()}
}

func (l raftLog) Close() error {
	if len(l.Members()) > 1 {
		l.HandOver()
	}
	return l.Node.Close()
}
