package service

import (
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/master/internal/state"
)

// takeoverWait is the leader's lease, with room for clocks whose rates differ by 5%.
const takeoverWait = leaderLease + leaderLease/20

// lead starts and ends this member's reigns, and does the leader's own work.
func (s *Service) lead() {
	ticker := time.NewTicker(state.TickInterval)
	defer ticker.Stop()
	busy := make(chan struct{}, 1)
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.renew:
			_ = s.propose(nothing) // A failure ends the reign.
			continue
		case <-s.node.LeaderCh():
		case <-ticker.C:
		case <-busy:
		}
		switch term := s.electedTerm(); term {
		case 0:
			s.abdicate()
		case s.reigning():
			if s.upkeep() && len(busy) == 0 {
				busy <- struct{}{}
			}
		default:
			s.takeOver(term)
		}
	}
}

func (s *Service) reigning() (term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term
}

// electedTerm is the term that this member has won and may serve in, or 0.
func (s *Service) electedTerm() uint64 {
	if term := s.node.CurrentTerm(); s.node.State() == raft.Leader && s.node.CurrentTerm() == term && s.group.MayServe() {
		return term
	}
	return 0
}

// takeOver starts a reign, once every earlier entry has applied and no earlier
// leader can still answer.
func (s *Service) takeOver(term uint64) {
	elected := clock.Now()
	s.abdicate()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if s.node.Barrier(0).Error() != nil {
		return
	}
	time.Sleep(takeoverWait - clock.Since(elected))

	s.mu.Lock()
	if s.broken == nil {
		s.state.TakeOver(clock.Now())
		s.term = term
		found := newProposal(func(p *state.Plan) error { return p.Found(rand.Uint64() | 1) })
		s.queue = append([]*proposal{found}, s.queue...)
		s.log.Info("serving as the leader", "term", term, "keys", s.state.Stats().Keys)
	}
	s.mu.Unlock()
	s.runQueue()
}

func (s *Service) abdicate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endReign()
}

func (s *Service) endReign() {
	if s.term != 0 {
		s.log.Info("no longer the leader", "term", s.term)
	}
	s.term, s.leaseEnd = 0, 0
}

// upkeep does one step of the state's upkeep, and reports whether more is due.
func (s *Service) upkeep() (more bool) {
	s.mu.Lock()
	now := clock.Now()
	more = s.state.Scan(now)
	due := s.state.Tick(now)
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
		s.log.Warn("a client fell silent and was expired, with any segment it held", "client", name,
			"client_ttl", s.config.State.ClientTTL)
	}
	return more
}
