// This file keeps what each tenant has in the pool, and its quota. Only the quota is stored; the rest is derived.

package replicated

import (
	"cmp"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
)

// QuotaFormat is the format that brought quotas.
const QuotaFormat = 2

// Tenant is a key space. It exists while it has a key, a session or a quota.
type Tenant struct {
	name           string
	quota          Quota
	keys, sessions int
	// held is its bytes on the mounted segments, in objects and reservations. stashed is the part that awaits no particular put.
	held, stashed uint64
	hardPinned    uint64
	// Notes are one member's own. They are not replicated, and anyone may write them.
	Notes TenantNotes
}

// Quota is a tenant's policy, in bytes. With the zero value the tenant is not listed.
type Quota struct {
	Bytes uint64
	// Filed is what the policy file said last. Bytes differs from it after a change through the routes, and so
	// outlasts each new reading of the same file.
	Filed uint64
}

// TenantNotes are counted while a member leads.
type TenantNotes struct {
	// Lookups run side by side, so they add to these two atomically.
	Checked, Leading uint64

	Hits, Misses, Evictions, EvictedBytes, Rejects uint64
	// These are what the entry being planned adds to Held and HardPinned. To subtract, they wrap around.
	PlannedHeld, PlannedPins uint64
}

// Name is empty for the default tenant.
func (t *Tenant) Name() string { return t.name }

// Quota returns the tenant's policy.
func (t *Tenant) Quota() Quota { return t.quota }

// Keys is the number of its keys, those only on disk included.
func (t *Tenant) Keys() int { return t.keys }

// Sessions is the number of its sessions.
func (t *Tenant) Sessions() int { return t.sessions }

// Held is the memory that it has, in replicas and reservations.
func (t *Tenant) Held() uint64 { return t.held }

// Charged is Held without the stashes, which go back by themselves.
func (t *Tenant) Charged() uint64 { return t.held - min(t.held, t.stashed) }

// HardPinned is the size of the replicas that cannot be evicted.
func (t *Tenant) HardPinned() uint64 { return t.hardPinned }

// Tenant returns the session's key space.
func (c *Session) Tenant() *Tenant { return c.tenant }

type tenants struct {
	byName map[string]*Tenant
	all    []*Tenant // oldest first
	last   *Tenant   // the last answer of TenantOf
	// quotaSum is a float, since quotas may add up to more than an integer holds.
	quotaSum float64
}

// Tenants lists the tenants, oldest first. That order may differ between members.
func (v *View) Tenants() []*Tenant { return v.tenants.all }

// TenantNamed returns nil if there is none.
func (v *View) TenantNamed(name string) *Tenant { return v.tenants.byName[name] }

// QuotaSum is the sum of all quotas.
func (v *View) QuotaSum() float64 { return v.tenants.quotaSum }

// TenantOf returns the tenant of an object's scoped key. It is not for lookups, since it notes its answer.
func (v *View) TenantOf(key []byte) *Tenant {
	r := wire.NewReader(key)
	if name, last := r.Bytes(), v.tenants.last; last == nil || last.name != string(name) {
		v.tenants.last = v.tenants.byName[string(name)]
	}
	return v.tenants.last
}

func (ts *tenants) obtain(name string) *Tenant {
	t := ts.byName[name]
	if t == nil {
		t = &Tenant{name: name}
		ts.byName[name], ts.all = t, append(ts.all, t)
	}
	return t
}

// obtainTenantOf is TenantOf for a key that may be its tenant's first.
func (s *State) obtainTenantOf(key []byte) *Tenant {
	if t := s.TenantOf(key); t != nil {
		return t
	}
	r := wire.NewReader(key)
	return s.tenants.obtain(string(r.Bytes()))
}

func (ts *tenants) dropIfUnused(t *Tenant) {
	if t.keys == 0 && t.sessions == 0 && t.quota == (Quota{}) {
		delete(ts.byName, t.name)
		ts.all, ts.last = without(ts.all, t), nil
	}
}

func (s *State) addSession(c *Session) {
	s.sessions[c.ID()], c.tenant = c, s.tenants.obtain(c.identity.Tenant)
	c.tenant.sessions++
}

func (s *State) deleteSession(c *Session) {
	delete(s.sessions, c.ID())
	c.tenant.sessions--
	s.tenants.dropIfUnused(c.tenant)
}

// count adds an object, or with a sign of -1 takes it away. The zero object counts for nothing.
func (t *Tenant) count(o *wire.Object, sign int) {
	if len(o.Replicas) > 0 || o.Spilled() {
		t.keys += sign
	}
	if o.HardPin {
		t.hardPinned += uint64(sign*len(o.Replicas)) * o.Size()
	}
}

// charge is the bytes that a tenant has on one segment. With these, the loss of a segment
// lowers what each tenant holds at once, long before the sweep has reached its objects.
type charge struct {
	tenant *Tenant
	bytes  uint64
}

// charge adds to a tenant's bytes on the segment, which may be away. To subtract, pass the negated size.
func (seg *Segment) charge(t *Tenant, bytes uint64) {
	if seg.holder != nil {
		t.held += bytes
	}
	i := slices.IndexFunc(seg.charges, func(c charge) bool { return c.tenant == t })
	if i < 0 {
		i, seg.charges = len(seg.charges), append(seg.charges, charge{tenant: t})
	}
	if seg.charges[i].bytes += bytes; seg.charges[i].bytes == 0 {
		seg.charges = slices.Delete(seg.charges, i, i+1)
	} else if i > 0 {
		seg.charges[0], seg.charges[i] = seg.charges[i], seg.charges[0] // The next key is most likely the same tenant's.
	}
}

// charge adds extents to a tenant's bytes, or with a sign of -1 takes them away.
func (s *State) charge(t *Tenant, extents []wire.Extent, sign int) {
	for _, e := range extents {
		if seg := s.mountedOrAway(e.Segment); seg != nil {
			seg.charge(t, uint64(sign)*e.Length)
		}
	}
}

// countCharges is for a segment that enters the pool, or with a sign of -1 leaves it.
func (seg *Segment) countCharges(sign int) {
	for _, c := range seg.charges {
		c.tenant.held += uint64(sign) * c.bytes
	}
}

// SetQuota gives a tenant a policy. It needs QuotaFormat.
func (e *Entry) SetQuota(tenant string, quota Quota) {
	*e = appendQuota(append(*e, opQuota), tenant, quota)
}

func appendQuota(b []byte, tenant string, quota Quota) []byte {
	return wire.AppendUints(wire.AppendBytes(b, tenant), quota.Bytes, quota.Filed)
}

func (s *State) readQuota(r *wire.Reader) {
	name, quota := string(r.Bytes()), Quota{r.Uint(), r.Uint()}
	if s.counters.Format < QuotaFormat {
		r.Fail()
	}
	if r.Err() != nil {
		return
	}
	t := s.tenants.obtain(name)
	t.quota, s.tenants.quotaSum = quota, 0
	s.tenants.dropIfUnused(t)
	for _, t := range s.tenants.all {
		s.tenants.quotaSum += float64(t.quota.Bytes)
	}
}

// appendQuotas writes the quotas, which fill the rest of a snapshot's first frame.
func (v *View) appendQuotas(b []byte) []byte {
	listed := slices.DeleteFunc(slices.Clone(v.tenants.all), func(t *Tenant) bool { return t.quota == Quota{} })
	slices.SortFunc(listed, func(a, b *Tenant) int { return cmp.Compare(a.name, b.name) })
	for _, t := range listed {
		b = appendQuota(b, t.name, t.quota)
	}
	return b
}
