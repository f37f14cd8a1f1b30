package service

import (
	"math/rand/v2"
	"time"

	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// takeoverWait is the leader lease, with room for clocks whose rates differ by 5%.
	takeoverWait = leaderLease + leaderLease/20
	// formatInterval is how often a leader that could write a newer format asks whether all members can follow.
	formatInterval = time.Second
)

// lead takes over and steps down as elections go, and does the leader's own work.
func (s *Service) lead() {
	ticks, busy := time.Tick(state.TickInterval), make(chan struct{}, 1)
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.renew:
			_ = s.propose(nothing) // After a failure this member turns calls away.
			continue
		case <-s.log.LeaderCh():
		case <-ticks:
		case <-busy:
		}
		switch term := s.log.ElectedTerm(); term {
		case 0:
			s.stepDown()
		case s.servingTerm():
			if s.upkeep() && len(busy) == 0 {
				busy <- struct{}{}
			}
		default:
			s.takeOver(term)
			s.takeovers.announce()
		}
	}
}

// servingTerm is 0 while this member does not serve.
func (s *Service) servingTerm() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Leader().Term()
}

// takeOver starts to serve, once every earlier entry has applied and no earlier
// leader can still answer.
func (s *Service) takeOver(term uint64) {
	elected := s.config.Now()
	s.stepDown()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if s.log.CatchUp() != nil {
		return
	}
	time.Sleep(takeoverWait - s.config.Now().Sub(elected))
	s.resetIfAsked()

	s.mu.Lock()
	if s.broken == nil {
		s.state.TakeOver(term, s.config.Now())
		s.beganEmpty.Store(s.state.Counters().Cluster == 0)
		found := newProposal(func(p *state.Plan) error { return p.Found(rand.Uint64() | 1) })
		s.queue = append([]*proposal{found}, s.queue...)
		s.config.Logger.Info("serving as the leader", "term", term, "keys", s.state.Objects().Len())
	}
	s.mu.Unlock()
	s.runQueue()
}

func (s *Service) stepDown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepDownLocked()
}

func (s *Service) stepDownLocked() {
	if leader := s.state.Leader(); leader != nil {
		s.config.Logger.Info("no longer the leader", "term", leader.Term())
	}
	s.state.StepDown()
	s.leaderLeaseEnd = 0
	for sub := range s.subscriptions {
		sub.end(ErrNotLeader)
	}
}

// upkeep does one step of the state's upkeep, and reports whether more is due.
func (s *Service) upkeep() (more bool) {
	s.mu.Lock()
	leader, now, due := s.state.Leader(), s.config.Now(), false
	if s.unavailable() == nil { // While clients are turned away, their silence does not count.
		s.gathering.hearAll(leader)
		more = leader.Scan(now)
		due = leader.Tick(now)
	}
	s.mu.Unlock()
	if !due {
		return more
	}
	var expired []string
	err := s.propose(func(p *state.Plan) (err error) {
		expired, err = p.Upkeep()
		more = more || p.Unfinished()
		return err
	})
	if err != nil {
		return false
	}
	for _, name := range expired {
		s.ledger.note(&s.ledger.Expired, nil)
		s.config.Logger.Warn("a client fell silent and was expired, with any segment it held", "client", name,
			"client_ttl", s.config.State.ClientTTL)
	}
	return more
}

// advanceFormat moves the log to a newer format, once every member has been upgraded.
//
// Invariant: no entry has a format that a member has not said it applies. That member would
// stop at the entry. See TestTheFormatAdvancesOnlyOnceEveryMemberCanFollow.
func (s *Service) advanceFormat() {
	role := s.Role()
	if !role.Serving || role.Format >= role.NewestFormat {
		return
	}
	s.log.Agree(s.life, func(format uint64) {
		advance := func(p *state.Plan) error {
			if p.Term() != role.Term {
				return ErrNotLeader // Another leader may have admitted an older member since they were asked.
			}
			return p.AdvanceFormat(format)
		}
		if format > role.Format && s.propose(advance) == nil && !s.beganEmpty.Load() {
			s.config.Logger.Info("every member has been upgraded, so the log has moved to a newer format, which earlier "+
				"releases do not read", "format", format)
		}
	})
}
