// This file takes the policy file into the log. The log has the quotas that count, so that all members agree on them
// and a change through the routes outlasts the leader. A line of the file takes effect when it changes.

package service

import (
	"errors"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// policyInterval is how often the leader reads the file.
const policyInterval = time.Second

// policy is what a member keeps of its file.
type policy struct {
	mu sys.Mutex
	// triedIn is the last term in which this member has tried to take the file in.
	triedIn uint64
	fault   string // the last that was logged
}

// awaitPolicy returns once this leader has tried to take its file in. A new cluster's first clients would otherwise get past their quotas.
func (s *Service) awaitPolicy() { s.takePolicyIn(false) }

func (s *Service) takePolicyIn(again bool) {
	if s.config.ReadPolicy == nil {
		return
	}
	s.policy.mu.Lock()
	defer s.policy.mu.Unlock()
	term := s.servingTerm()
	first := term != s.policy.triedIn
	if term == 0 || !first && !again {
		return
	}
	file, err := s.config.ReadPolicy()
	if err == nil {
		err = s.applyPolicy(file, first)
	}
	switch {
	case errors.Is(err, ErrNotLeader):
		return
	case err == nil:
		s.policy.fault = ""
	case err.Error() != s.policy.fault:
		s.policy.fault = err.Error()
		s.config.Logger.Warn("cannot take the quota file in, so the quotas stay as they are", "error", err)
	}
	s.policy.triedIn = term
}

func (s *Service) applyPolicy(file map[string]uint64, first bool) error {
	var edited, overridden []string
	enforcing := false
	err := s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
		edited, overridden = l.Differences(file)
		enforcing = l.Enforcing()
		return true, nil
	})
	if first && overridden != nil {
		s.config.Logger.Warn("some quotas were changed through /api/v1/tenant_quotas, which outranks the file until their lines change",
			"tenants", tenantIDs(overridden))
	}
	if err != nil || enforcing && edited == nil {
		return err
	}
	s.advanceFormat()
	if err = s.propose(func(p *state.Plan) error { return p.ReadPolicy(file) }); err == nil {
		s.config.Logger.Info("took the quota file in", "changed", tenantIDs(edited))
	}
	return err
}

func tenantIDs(names []string) (ids []string) {
	for _, name := range names {
		ids = append(ids, wire.TenantID(name))
	}
	return ids
}

// Quotas describes the tenants. It fails with state.ErrNoQuotas unless their quotas count.
func (s *Service) Quotas() (tenants []*wire.TenantStatus, err error) {
	s.awaitPolicy()
	err = s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
		if tenants = s.state.TenantStats(); !l.Enforcing() {
			return true, state.ErrNoQuotas
		}
		return true, nil
	})
	return tenants, err
}

// SetQuota gives a tenant a quota, or with 0 takes it away.
func (s *Service) SetQuota(tenant string, bytes uint64) error {
	s.awaitPolicy()
	return s.propose(func(p *state.Plan) error { return p.SetQuota(tenant, bytes) })
}
