// This file has the tenants' quotas: who has which, and how they change. See shares.go for how puts obey them.

package state

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// What a put does when its tenant is at its quota.
const (
	// Evict makes room among the tenant's own values.
	Evict = "evict"
	// Refuse fails the put.
	Refuse = "refuse"
	// Borrow takes room that other tenants do not use, until they want it.
	Borrow = "borrow"
)

// Quotas is how a leader enforces quotas. With the zero value it does not.
type Quotas struct {
	AtQuota string
	// HighWatermark is the share of its quota above which a tenant's values are evicted in the background, or 0.
	HighWatermark float64
}

// On reports whether quotas count.
func (q Quotas) On() bool { return q.AtQuota != "" }

var (
	// ErrNoQuota reports a tenant that is not listed.
	ErrNoQuota = errors.New("that tenant has no quota")
	// ErrNotEmpty refuses to take the quota of a tenant that has values.
	ErrNotEmpty = errors.New("the tenant still has values; remove them first")
	// ErrNoQuotas reports a cluster that does not enforce quotas.
	ErrNoQuotas = errors.New("quotas are off; start every master, of this release or a later one, with --enable_multi_tenants " +
		"and --tenant_quota_connector_uri")
)

// Enforcing is false until the cluster's first policy has been read. Every tenant would be refused until then.
func (l *Leader) Enforcing() bool { return l.config.Quotas.On() && (l.policyRead || l.QuotaSum() > 0) }

// quotaOf is a tenant's quota in effect. If the quotas exceed the pool, each shrinks in proportion.
func (m *member) quotaOf(t *tenant) uint64 {
	if pool, _ := m.Space(); float64(pool) < m.QuotaSum() {
		return uint64(float64(t.Quota().Bytes) * float64(pool) / m.QuotaSum())
	}
	return t.Quota().Bytes
}

func (m *member) quotaNamed(name string) (quota replicated.Quota) {
	if t := m.TenantNamed(name); t != nil {
		quota = t.Quota()
	}
	return quota
}

// Differences compares a policy file with the log. It returns the tenants whose lines have changed since the
// file was last taken in, and those whose quotas have been changed through the routes since.
func (l *Leader) Differences(file map[string]uint64) (edited, overridden []string) {
	names := slices.Collect(maps.Keys(file))
	for _, t := range l.Tenants() {
		names = append(names, t.Name())
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if quota := l.quotaNamed(name); quota.Filed != file[name] {
			edited = append(edited, name)
		} else if quota.Bytes != quota.Filed {
			overridden = append(overridden, name)
		}
	}
	return edited, overridden
}

// ReadPolicy plans the changes that have been made to a policy file.
func (p *Plan) ReadPolicy(file map[string]uint64) error {
	if err := p.alone(); err != nil {
		return err
	}
	if p.Counters().Format < replicated.QuotaFormat {
		return ErrNoQuotas
	}
	edited, _ := p.Differences(file)
	for _, name := range edited {
		p.entry.SetQuota(name, replicated.Quota{Bytes: file[name], Filed: file[name]})
	}
	p.policyRead = true
	return nil
}

// SetQuota plans a tenant's quota, or with 0 the end of it.
func (p *Plan) SetQuota(name string, bytes uint64) error {
	if err := p.alone(); err != nil {
		return err
	}
	t, quota := p.TenantNamed(name), p.quotaNamed(name)
	listed := 0
	for _, other := range p.Tenants() {
		listed += int(wire.Flag(other.Quota().Bytes > 0))
	}
	switch {
	case !p.Enforcing():
		return ErrNoQuotas
	case bytes == 0 && quota.Bytes == 0:
		return ErrNoQuota
	case bytes == 0 && (t.Keys() > 0 || t.Charged() > 0):
		return ErrNotEmpty
	case quota.Bytes == 0 && listed >= wire.MaxQuotas:
		return fmt.Errorf("%w: %d tenants have a quota, which is the limit; delete some", ErrInvalid, listed)
	}
	p.entry.SetQuota(name, replicated.Quota{Bytes: bytes, Filed: quota.Filed})
	return nil
}

// forOldClients replaces the statuses about quotas, which release 0.1.0 does not know, with one that it takes for a lack of space.
func forOldClients(statuses []byte, instead wire.Status) {
	for i, status := range statuses {
		if s := wire.Status(status); s == wire.Status_STATUS_OVER_QUOTA || s == wire.Status_STATUS_NO_QUOTA {
			statuses[i] = byte(instead)
		}
	}
}
