// Package service joins the state machine to the log, and answers clients from it.
//
// Every request takes one of two ways, both in gate.go. A change is planned into a log
// entry, and answered once that has applied (propose). A question is answered from
// memory, under the leader lease (read).
package service

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
	"github.com/mooncake/mooncake/master/internal/state"
)

// ErrNotLeader reports a request that only the leader can answer.
var ErrNotLeader = errors.New("this master is not the leader")

// Config configures a Service.
type Config struct {
	State state.Config
	// SnapshotAfter is the least size of log, in bytes, that is worth a snapshot.
	SnapshotAfter int64
	// ResetAtEntry is the index of an entry that may fail to apply; see reset.go.
	ResetAtEntry uint64
	// ReadPolicy reads the quota file. It is nil without quotas.
	ReadPolicy func() (map[string]uint64, error)
	// Now reads the clock that times the leader lease, value leases and read windows.
	Now func() sys.Time
	// Fail is told when the member must stop.
	Fail   func(error)
	Logger *slog.Logger
}

// replicatedLog is what a service needs of the log that its group agrees on. The log
// in turn gives entries and snapshots to the service's fsm.
type replicatedLog interface {
	// Append returns once an entry has taken effect on this member. If it reports
	// false, the entry may yet do so, on any member.
	Append(entry []byte) (applied bool)
	// CatchUp returns once every entry so far has applied here. It fails unless this member leads.
	CatchUp() error
	// Compact takes a snapshot, and drops the entries that it covers.
	Compact()
	// ElectedTerm is the term that this member has won and may serve in, or 0.
	ElectedTerm() uint64
	// LeaderCh receives a value when ElectedTerm may have changed.
	LeaderCh() <-chan bool
	// Describe fills in the part of this member's role that the log knows. Members gives only the members.
	Describe() *wire.Role
	Members() []*wire.Member
	// Agree calls step with the highest format that every member says it applies, unless one
	// does not answer. No member joins meanwhile.
	Agree(ctx context.Context, step func(format uint64))
	// Close hands the leadership on and stops. No Append may be in flight.
	Close() error
}

// Service is one master's share of the cluster.
type Service struct {
	config Config
	log    replicatedLog

	// turn is held, by sending to it, while an entry is planned and in flight.
	turn    chan struct{}
	renew   chan struct{} // asks for the leader lease to be extended ahead of its end
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	// life ends when Close begins. closed ends once the log has stopped too, and that closes the lanes.
	closed     context.Context
	markClosed context.CancelFunc

	answering atomic.Int32 // the number of calls on lanes that are being answered
	ledger    ledger
	history   history

	firstLanes firstLanes
	takeovers  takeovers
	gathering  gathering
	policy     policy
	recording  atomic.Pointer[recording] // nil as a rule

	// mu is taken for reading only by lookups, queries for a prefix and State.Rank.
	mu sys.RWMutex
	// Both are signalled when a plan is finished. The lock of alone is mu, and that of sideBySide is mu for reading.
	alone, sideBySide sync.Cond
	// state has a Leader exactly while this member serves.
	state          *state.State
	broken         error // why the state is unusable
	queue          []*proposal
	subscriptions  map[*Subscription]struct{}
	leaderLeaseEnd sys.Time
	// beganEmpty is set while this member leads a cluster that it founded, in which a newer format is no news.
	beganEmpty atomic.Bool
	// inFlight has the proposals that wait for the entry in flight, and inFlightFor is that entry's age; see watchEntry.
	inFlight    []*proposal
	inFlightFor int
	// persisting is the snapshot of state that is being written, if any.
	persisting *replicated.Snapshot
	// The sizes of the last snapshot and of the log since.
	snapshotBytes, logBytes int64
}

// newService returns a service whose fsm can be used. It does nothing else until start.
func newService(config Config) *Service {
	s := &Service{config: config, state: state.New(config.State), turn: make(chan struct{}, 1), renew: make(chan struct{}, 1),
		subscriptions: map[*Subscription]struct{}{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.closed, s.markClosed = context.WithCancel(context.Background())
	s.alone.L, s.sideBySide.L = &s.mu, s.mu.RLocker()
	return s
}

func (s *Service) start(log replicatedLog) {
	s.log = log
	s.running.Go(s.lead)
	s.running.Go(func() { every(s.life, compactInterval, s.compact) })
	s.running.Go(func() { every(s.life, formatInterval, s.advanceFormat) })
	if s.config.ReadPolicy != nil {
		s.followPolicy()
	}
	s.running.Go(func() {
		s.takeSample()
		every(s.life, SampleEvery, s.takeSample)
	})
	go every(s.closed, watchInterval, s.watchEntry) // It outlasts s.life, since Close too waits for entries.
}

// every repeats work until ctx ends.
func every(ctx context.Context, interval time.Duration, work func()) {
	for ticks := time.Tick(interval); ; work() {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// Close stops serving, hands the leadership on, and stops the log.
func (s *Service) Close() error {
	defer s.markClosed()
	s.end()
	s.running.Wait()
	// One more entry shows Raft which followers are there to take over.
	_ = s.propose(nothing)
	// Raft never answers an entry that is in flight when it shuts down.
	s.turn <- struct{}{}
	s.stepDown()
	<-s.turn
	return s.log.Close()
}

// Role describes this member, as far as it knows.
func (s *Service) Role() *wire.Role {
	role := s.log.Describe()
	role.Version, role.Features = sys.Version, wire.Features
	s.mu.Lock()
	defer s.mu.Unlock()
	role.Serving = s.unavailable() == nil && s.state.Leader().Term() == role.Term
	role.Applied, role.Format, role.NewestFormat = s.state.Counters().Applied, s.state.Counters().Format, s.state.NewestFormat()
	return role
}

// Stats summarises this member's copy of the state, which may lag the leader's.
func (s *Service) Stats() state.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Stats()
}
