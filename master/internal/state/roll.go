// This file describes the tenants and the clients, for operators.

package state

import (
	"github.com/mooncake/mooncake/internal/wire"
)

// TenantStats describes each tenant, oldest first.
func (s *State) TenantStats() (all []*wire.TenantStatus) {
	for _, t := range s.Tenants() {
		n := &t.Notes
		status := &wire.TenantStatus{Id: wire.TenantID(t.Name()), Keys: uint64(t.Keys()), Clients: uint64(t.Sessions()), Bytes: t.Charged(),
			Hits: n.Hits, Misses: n.Misses, Checked: n.Checked, PrefixHits: n.Leading,
			Evictions: n.Evictions, EvictedBytes: n.EvictedBytes, Rejects: n.Rejects}
		if s.config.Quotas.On() {
			status.Quota, status.EffectiveQuota = t.Quota().Bytes, s.quotaOf(t)
		}
		if status.Keys+status.Clients+status.Quota > 0 {
			all = append(all, status)
		}
	}
	return all
}

// ClientStats describes each client, in the order in which they joined.
func (s *State) ClientStats() (all []*wire.ClientStatus) {
	for _, c := range s.SessionsInOrder(func(c *session) bool { return c.EndedIn() == 0 }) {
		status := &wire.ClientStatus{Name: c.Identity().Name, TenantId: wire.TenantID(c.Tenant().Name()), Version: s.versionOf(c),
			Silent: s.leader.silent(c)}
		for _, seg := range c.Segments() {
			status.Memory += seg.Size
		}
		if c.Disk() != nil {
			status.Disk = c.Disk().Size
		}
		all = append(all, status)
	}
	return all
}

// Sizing estimates the prefix hit ratio of other sizes of the pool.
func (s *State) Sizing() *wire.Sizing {
	pool, _ := s.Space()
	return s.sample.Estimate(pool)
}
