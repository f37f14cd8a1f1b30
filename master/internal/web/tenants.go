// This file has the routes and the metrics of tenants.

package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/quotafile"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// Past maxUnlisted tenants without a quota, the metrics and the page sum the rest under otherTenants, which no quota can name.
	maxUnlisted  = 64
	otherTenants = "_other"
)

func quotaFailure(err error) error {
	switch {
	case errors.Is(err, state.ErrNoQuotas):
		return failure{http.StatusConflict, -1011, "UNAVAILABLE_IN_CURRENT_MODE", err.Error()}
	case errors.Is(err, state.ErrNoQuota):
		return failure{http.StatusNotFound, -704, "OBJECT_NOT_FOUND", err.Error()}
	case errors.Is(err, state.ErrNotEmpty):
		return failure{http.StatusConflict, -1702, "TENANT_NOT_EMPTY", err.Error()}
	}
	return err
}

// accounted leaves out a tenant that only has clients, such as the default one of the holders.
func accounted(t *wire.TenantStatus) bool { return t.Quota > 0 || t.Keys > 0 }

func (h routes) getQuotas(_ http.ResponseWriter, r *http.Request) (fields, error) {
	tenants, err := h.Quotas()
	if err != nil {
		return nil, quotaFailure(err)
	}
	slices.SortFunc(tenants, func(a, b *wire.TenantStatus) int { return cmp.Compare(a.Id, b.Id) })
	id, all := r.URL.Query().Get("tenant_id"), []fields{}
	for _, t := range tenants {
		if !accounted(t) {
			continue
		}
		one := fields{"tenant_id": t.Id, "requested_quota_bytes": t.Quota, "effective_quota_bytes": t.EffectiveQuota, "charged_bytes": t.Bytes,
			"admission_closed": t.Quota == 0, "over_quota": t.Bytes > t.EffectiveQuota, "has_explicit_policy": t.Quota > 0}
		if all = append(all, one); t.Id == id {
			return fields{"data": one}, nil
		}
	}
	if id != "" {
		return nil, quotaFailure(state.ErrNoQuota)
	}
	return fields{"data": all}, nil
}

func (h routes) putQuota(w http.ResponseWriter, r *http.Request) (fields, error) {
	var request struct {
		Bytes int64 `json:"requested_quota_bytes"`
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&request); err != nil || request.Bytes <= 0 {
		return nil, invalid(`the body has no quota of 1 to %d bytes; send {"requested_quota_bytes": 1073741824}`, math.MaxInt64)
	}
	if err := h.setQuota(r, uint64(request.Bytes)); err != nil {
		return nil, err
	}
	return h.getQuotas(w, r)
}

func (h routes) deleteQuota(_ http.ResponseWriter, r *http.Request) (fields, error) {
	return fields{"data": nil}, h.setQuota(r, 0)
}

func (h routes) setQuota(r *http.Request, bytes uint64) error {
	if err := quotafile.CheckID(r.URL.Query().Get("tenant_id")); err != nil {
		return invalid("tenant_id: %v", err)
	}
	return quotaFailure(h.SetQuota(tenantOf(r), bytes))
}

// bounded returns the tenants with a quota and the oldest others, each under a name of its own, and the sum of the rest.
func bounded(tenants []*wire.TenantStatus) (shown []*wire.TenantStatus) {
	other, named, unlisted := &wire.TenantStatus{Id: otherTenants}, map[string]bool{otherTenants: true}, 0
	for _, t := range tenants {
		if !named[t.Id] && (t.Quota > 0 || unlisted < maxUnlisted) {
			shown, named[t.Id], unlisted = append(shown, t), true, unlisted+int(wire.Flag(t.Quota == 0))
			continue
		}
		other.Keys, other.Clients, other.Bytes = other.Keys+t.Keys, other.Clients+t.Clients, other.Bytes+t.Bytes
		other.Hits, other.Misses, other.Rejects = other.Hits+t.Hits, other.Misses+t.Misses, other.Rejects+t.Rejects
		other.Checked, other.PrefixHits = other.Checked+t.Checked, other.PrefixHits+t.PrefixHits
		other.Evictions, other.EvictedBytes = other.Evictions+t.Evictions, other.EvictedBytes+t.EvictedBytes
	}
	if len(shown) < len(tenants) {
		shown = append(shown, other)
	}
	return shown
}

func tenantMetrics(s observe.Sink, f *service.Figures) {
	var requested, effective float64
	for _, t := range bounded(f.Tenants) {
		id := []string{"tenant_id", t.Id}
		s.Gauge("mooncake_tenant_bytes", "The tenant's memory, in all replicas.", float64(t.Bytes), id...)
		s.Gauge("mooncake_tenant_keys", "The tenant's keys.", float64(t.Keys), id...)
		s.Gauge("mooncake_tenant_clients", "The tenant's clients.", float64(t.Clients), id...)
		for result, n := range map[string]uint64{"hit": t.Hits, "miss": t.Misses} {
			s.Counter("mooncake_tenant_gets_total", "Keys of the tenant's gets.", n, "tenant_id", t.Id, "result", result)
		}
		s.Counter("mooncake_tenant_exists_total", "Keys of the tenant's existence checks.", t.Checked, id...)
		s.Counter("mooncake_tenant_prefix_hits_total", "Those that came before their check's first miss.", t.PrefixHits, id...)
		s.Counter("mooncake_tenant_evictions_total", "The tenant's values that were evicted from memory.", t.Evictions, id...)
		s.Counter("mooncake_tenant_evict_bytes_total", "The size of those values.", t.EvictedBytes, id...)
		if !f.Settings.Quotas.On() {
			continue
		}
		reason := "quota_exceeded"
		if t.Quota == 0 {
			reason = "tenant_not_registered"
		}
		s.Counter("mooncake_tenant_quota_reject_total", "Values whose puts were refused for the quota.", t.Rejects, "tenant_id", t.Id, "reason", reason)
		if !accounted(t) {
			continue
		}
		requested, effective = requested+float64(t.Quota), effective+float64(t.EffectiveQuota)
		s.Gauge("mooncake_tenant_quota_requested_bytes", "The tenant's quota.", float64(t.Quota), id...)
		s.Gauge("mooncake_tenant_quota_effective_bytes", "The same, shrunk if the quotas exceed the pool.", float64(t.EffectiveQuota), id...)
		s.Gauge("mooncake_tenant_quota_charged_bytes", "The memory that counts against it.", float64(t.Bytes), id...)
		s.Flag("mooncake_tenant_quota_over_quota", "1 while the tenant has more than that.", t.Bytes > t.EffectiveQuota, id...)
		s.Flag("mooncake_tenant_quota_explicit_policy", "1 if the tenant has a quota.", t.Quota > 0, id...)
		s.Flag("mooncake_tenant_quota_admission_closed", "1 if it has none, and so cannot put.", t.Quota == 0, id...)
	}
	if f.Settings.Quotas.On() {
		s.Gauge("mooncake_tenant_quota_allocatable_capacity_bytes", "The memory that the quotas share.", float64(f.Capacity))
		s.Gauge("mooncake_tenant_quota_requested_bytes_sum", "The sum of the quotas.", requested)
		s.Gauge("mooncake_tenant_quota_effective_bytes_sum", "The sum of the quotas in effect.", effective)
	}
}
