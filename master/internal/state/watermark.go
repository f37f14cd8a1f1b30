package state

import (
	"cmp"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// overWatermark reports whether relieve has work.
func (l *Leader) overWatermark() bool {
	if l.config.EvictionHighWatermark == 0 || l.relieving {
		return l.relieving
	}
	_, capacity, free := l.openSpace(nil)
	return float64(capacity-free) > l.config.EvictionHighWatermark*float64(capacity)
}

// tenantsOverWatermark lists the tenants for which relieveTenants has work.
func (l *Leader) tenantsOverWatermark() (over []*tenant) {
	if watermark := l.config.Quotas.HighWatermark; watermark > 0 && l.Enforcing() {
		for _, t := range l.Tenants() {
			if t.Quota().Bytes > 0 && float64(l.withoutCopies(t, t.Held())) > watermark*float64(l.quotaOf(t)) {
				over = append(over, t)
			}
		}
	}
	return over
}

// relieveTenants is relieve for each tenant, with its quota in place of the pool.
func (p *Plan) relieveTenants() {
	for _, t := range p.tenantsOverWatermark() {
		pl := p.newPlacer(nil, &wire.Reserve{})
		pl.shed(t, uint64(max(0, p.config.Quotas.HighWatermark-p.config.EvictionRatio)*float64(p.quotaOf(t))))
		pl.putBack(&pl.unspilled)
	}
}

// relieve evicts before a put needs the space, if the settings ask for that. It starts when use is above
// EvictionHighWatermark or a put has had to evict, and stops when use is EvictionRatio below the watermark. It
// leaves soft-pinned objects alone, and puts never wait for it.
func (p *Plan) relieve() {
	if !p.overWatermark() {
		return
	}
	pl := p.newPlacer(nil, &wire.Reserve{})
	defer pl.putBack(&pl.unspilled)
	defer pl.putBack(&pl.passedOver)
	defer pl.countDropped()
	target := (cmp.Or(p.config.EvictionHighWatermark, 1) - p.config.EvictionRatio) * float64(pl.capacity)
	p.relieving = false
	for float64(pl.capacity-pl.free) > target {
		id, victim, status := pl.nextVictim()
		if id == index.None {
			p.relieving = status == wire.Status_STATUS_AGAIN
			return
		}
		pl.evict(id, victim)
	}
}
