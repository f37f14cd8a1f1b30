// Package service joins the state machine to Raft and answers clients from it.
//
// Every request passes one of two gates. A change is planned into a log entry
// and answered once that has applied (propose). A question is answered from
// memory, under the leader's lease (read).
package service

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/group"
	"github.com/mooncake/mooncake/master/internal/node"
	"github.com/mooncake/mooncake/master/internal/state"
	"github.com/mooncake/mooncake/security"
)

// ErrNotLeader reports a request that only the leader can answer.
var ErrNotLeader = errors.New("this master is not the leader")

// Config configures a Service.
type Config struct {
	State state.Config
	// Node is started by the service, which sets its FSM.
	Node node.Config
	// Peers is sorted.
	Peers []string
	// SnapshotAfter is the least size of log, in bytes, that is worth a snapshot.
	SnapshotAfter int64
}

// Service is one master's share of the cluster.
type Service struct {
	config Config
	log    *slog.Logger
	node   *node.Node
	group  *group.Group

	// turn is held, by sending to it, while an entry is planned and in flight.
	turn    chan struct{}
	renew   chan struct{} // asks for the lease to be extended ahead of its end
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	// closed ends after life, once Raft has stopped, and takes the lanes with it.
	closed     context.Context
	markClosed context.CancelFunc

	answering atomic.Int32 // calls on lanes
	ledger    ledger
	history   history

	mu       sync.Mutex
	planDone sync.Cond // on mu
	state    *state.State
	broken   error // why the state is unusable
	queue    []*proposal
	// term is that of this member's reign, or 0 while it does not serve.
	term     uint64
	leaseEnd clock.Time
	// The sizes of the last snapshot and of the log since.
	snapshotBytes, logBytes int64
}

// Start starts Raft. The service answers once it has been elected.
func Start(config Config) (*Service, error) {
	s := &Service{config: config, log: config.Node.Logger, state: state.New(config.State),
		turn: make(chan struct{}, 1), renew: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancel(context.Background())
	s.closed, s.markClosed = context.WithCancel(context.Background())
	s.planDone.L = &s.mu
	config.Node.FSM, config.Node.Alone = fsm{s}, len(config.Peers) == 0
	var err error
	if s.node, err = node.Start(config.Node); err != nil {
		// Raft reports a failed restore without its cause.
		return nil, errors.Join(s.broken, err)
	}
	s.group = &group.Group{Node: s.node, Peers: config.Peers, Role: s.Role, Fail: config.Node.Fail, Logger: s.log}
	s.running.Go(func() { s.group.Run(s.life) })
	s.running.Go(s.lead)
	s.running.Go(s.compact)
	s.running.Go(s.keepHistory)
	return s, nil
}

// Close stops serving, hands the leadership on, and stops Raft.
func (s *Service) Close() error {
	defer s.markClosed()
	s.end()
	s.running.Wait()
	// One more entry shows Raft which followers are there to take over.
	_ = s.propose(nothing)
	// Raft never answers an entry that is in flight when it shuts down.
	s.turn <- struct{}{}
	s.abdicate()
	<-s.turn
	if len(s.node.Members()) > 1 {
		s.node.HandOver()
	}
	return s.node.Close()
}

// ServeRaft is the handler of door.Raft.
func (s *Service) ServeRaft(conn net.Conn) { s.node.ServeRaft(conn) }

// Security is what this member shows the others.
func (s *Service) Security() security.Config { return s.node.Security() }

// Role describes this member, as far as it knows.
func (s *Service) Role() *pb.Role {
	role := &pb.Role{Member: s.node.Member(), Peers: s.config.Peers, Members: s.node.Members(), Term: s.node.CurrentTerm(),
		Following: s.node.Following(), LastIndex: s.node.LastIndex(), CommitIndex: s.node.CommitIndex()}
	s.mu.Lock()
	defer s.mu.Unlock()
	role.Serving, role.Applied = s.term != 0 && s.term == role.Term, s.state.Applied()
	return role
}

// Ready reports whether another member may now be stopped; see group.Group.Ready.
func (s *Service) Ready(ctx context.Context) bool { return s.group.Ready(ctx) }

// Stats summarises this member's copy of the state, which may lag the leader's.
func (s *Service) Stats() state.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Stats()
}
