// This file takes the policy file into the log. The log has the quotas that count, so that all members agree on them
// and a change through the routes outlasts the leader. A line of the file takes effect when it changes.

package service

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// policyInterval is how often the file is read, and how often the leader compares it with the log.
const policyInterval = 500 * time.Millisecond

// policy is what a member keeps of its file.
type policy struct {
	file atomic.Pointer[reading]
	// triedIn is the last term in which this member has tried to take the file in.
	triedIn atomic.Uint64

	mu    sys.Mutex // held while it tries
	fault string    // the last that was logged
}

type reading struct {
	quotas map[string]uint64
	err    error
}

// followPolicy reads the file in a goroutine that nothing waits for, since its file system may hang.
func (s *Service) followPolicy() {
	read := func() {
		quotas, err := s.config.ReadPolicy()
		s.policy.file.Store(&reading{quotas, err})
	}
	read()
	go every(s.life, policyInterval, read)
	s.running.Go(func() { every(s.life, policyInterval, func() { s.takePolicyIn(true) }) })
}

// awaitPolicy returns once this leader has tried to take its file in. A new cluster's first clients would otherwise get past their quotas.
func (s *Service) awaitPolicy() {
	if s.config.ReadPolicy != nil && s.policy.triedIn.Load() != s.servingTerm() {
		s.takePolicyIn(false)
	}
}

func (s *Service) takePolicyIn(again bool) {
	s.policy.mu.Lock()
	defer s.policy.mu.Unlock()
	term := s.servingTerm()
	first := term != s.policy.triedIn.Load()
	if term == 0 || !first && !again {
		return
	}
	file := s.policy.file.Load()
	err := file.err
	if err == nil {
		err = s.applyPolicy(file.quotas, first)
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
	s.policy.triedIn.Store(term)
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
