package state

import (
	"cmp"

	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// overWatermark reports whether relieve has work.
func (s *State) overWatermark() bool {
	if s.config.EvictionHighWatermark == 0 || s.relieving {
		return s.relieving
	}
	var capacity, free uint64
	for _, seg := range s.ring {
		if seg.open(nil) {
			capacity, free = capacity+seg.Size, free+seg.space.Available()
		}
	}
	return float64(capacity-free) > s.config.EvictionHighWatermark*float64(capacity)
}

// relieve evicts ahead of need, if the settings ask for that: once use is above
// the watermark, or a put has had to evict, until it is the ratio below the
// watermark. It leaves soft-pinned objects alone, and puts never wait for it.
func (p *Plan) relieve() {
	if !p.overWatermark() {
		return
	}
	pl := p.newPlacer(nil, &pb.Reserve{})
	defer pl.putBack(&pl.unspilled)
	defer pl.putBack(&pl.passedOver)
	target := (cmp.Or(p.config.EvictionHighWatermark, 1) - p.config.EvictionRatio) * float64(pl.capacity)
	p.relieving = false
	for float64(pl.capacity-pl.free) > target {
		id, victim, status := pl.nextVictim()
		if id == index.None {
			p.relieving = status == pb.Status_STATUS_AGAIN
			return
		}
		pl.evict(id, victim)
	}
}
