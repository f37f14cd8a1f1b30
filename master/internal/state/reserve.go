package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// stashShare keeps all stashes together under 0.5% of the pool.
	stashShare = 201
	// maxReservations bounds what one session can make the master remember.
	maxReservations = 1 << 20
	// usualGrant is about the encoded size of one replica in one extent.
	usualGrant = 20
)

// reserve plans space for each size, and returns their statuses and the encoded
// replicas of those that it granted.
func (p *Plan) reserve(c *session, request *wire.Reserve) (statuses, grants []byte) {
	p.thaw()
	statuses, grants = make([]byte, len(request.Sizes)), make([]byte, 0, usualGrant*(len(request.Sizes)+2))
	keys := p.findEach(c.Identity().Tenant, request.Keys)
	for i := range request.Keys.Len() {
		id, _, _ := keys.next()
		o, exists := p.standing(id)
		if exists && !request.Replace && !p.objects.Extra(id).Changing && p.keepReachable(&o, request.Avoid) {
			statuses[i] = byte(wire.Status_STATUS_EXISTS)
		} else if id == index.None && p.outOfKeys() {
			statuses[i] = byte(wire.Status_STATUS_TOO_MANY_KEYS)
		}
	}
	pl := p.newPlacer(c, request)
	defer pl.putBack(&pl.unspilled)
	// Once a size has failed, larger ones would too, at the same cost each.
	failedSize, failure := uint64(wire.MaxSize+1), wire.Status_STATUS_NO_SPACE
	pl.smallest = noSize
	for i, size := range request.Sizes {
		if statuses[i] == byte(wire.Status_STATUS_OK) {
			pl.need, pl.smallest = pl.need+size, min(pl.smallest, size)
		}
	}
	if p.Enforcing() {
		pl.owner, pl.tenant, pl.incoming = c.Tenant(), c.Tenant(), pl.need
		pl.chooseGiver() // Its cold values count as room when the host is chosen.
	}
	if pl.tenant != nil && pl.tenant.Quota().Bytes == 0 {
		failedSize, failure = 0, wire.Status_STATUS_NO_QUOTA
	} else if c.ReservationCount() >= maxReservations || pl.need > 0 && !pl.chooseHost(keys) {
		failedSize = 0
	}
	for i, size := range request.Sizes {
		switch {
		case statuses[i] != byte(wire.Status_STATUS_OK):
		case request.Claim && p.claimed(keys.key(i), p.now.Time):
			statuses[i] = byte(wire.Status_STATUS_EXISTS)
		case size >= failedSize:
			statuses[i] = byte(failure)
		case pl.stash && p.stashed+size*uint64(pl.wanted) > pl.capacity/stashShare:
			statuses[i] = byte(wire.Status_STATUS_NO_SPACE)
		default:
			replicas, status := pl.place(size)
			statuses[i] = byte(status)
			if status != wire.Status_STATUS_OK {
				failedSize, failure = size, status
				continue
			}
			grants = wire.AppendReplicas(grants, replicas)
			if request.Claim {
				p.claims.add(keys.key(i), claim{c, replicas[0].ID, p.now.Time})
			}
		}
	}
	pl.countRefusals(statuses)
	return statuses, grants
}

// place reserves as many replicas as it can, up to the wanted number. It succeeds if it gets at least one.
func (pl *placer) place(size uint64) ([]wire.Replica, wire.Status) {
	pl.replicas, pl.extents, pl.taken = pl.replicas[:0], pl.extents[:0], pl.taken[:0]
	for len(pl.replicas) < pl.wanted {
		first := len(pl.extents)
		if status := pl.placeWithinQuota(size); status != wire.Status_STATUS_OK {
			if len(pl.replicas) == 0 {
				return nil, status
			}
			pl.counts.Partial++
			break
		}
		replica := wire.Replica{ID: pl.nextID, Extents: slices.Clip(pl.extents[first:])}
		pl.nextID++
		pl.replicas, pl.anyReserve = append(pl.replicas, replica), true
		pl.free -= size
		if pl.stash {
			pl.stashed, pl.stashedNow = pl.stashed+size, pl.stashedNow+size
		}
		for _, e := range replica.Extents {
			pl.taken = append(pl.taken, pl.Segment(e.Segment))
		}
		pl.notePlaced(replica)
		pl.entry.Reserve(pl.session, pl.stash, replica)
	}
	pl.need -= min(pl.need, size)
	return pl.replicas, wire.Status_STATUS_OK
}

// placeSomewhere is placeReplica, with ever fewer restrictions until it succeeds.
func (pl *placer) placeSomewhere(size uint64) wire.Status {
	pl.sharing = false
	for pl.confined() {
		if status := pl.placeReplica(size); status != wire.Status_STATUS_NO_SPACE {
			pl.fruitless = 0
			return status
		}
		pl.moveOn()
	}
	pl.sharing = pl.newcomerSize > 0 && pl.only == nil && size <= (pl.capacity-pl.newcomerSize)/heldShare
	status := pl.placeReplica(size)
	if pl.sharing && status != wire.Status_STATUS_OK {
		pl.sharing = false
		status = pl.placeReplica(size)
	}
	return status
}

// placeReplica appends the extents of one replica to pl.extents, and evicts what
// it must. If no eviction would be enough, it evicts nothing.
func (pl *placer) placeReplica(size uint64) wire.Status {
	if !pl.chooseEligible(size) {
		if size <= pl.mounted && !pl.confined() {
			return wire.Status_STATUS_WAIT // a silent holder may be back soon
		}
		return wire.Status_STATUS_NO_SPACE
	}
	if pl.fitFree(size) {
		return wire.Status_STATUS_OK
	}
	if pl.confined() && pl.only == nil && !pl.full() {
		return wire.Status_STATUS_NO_SPACE
	}
	before := pl.checkpoint()
	pl.counts.EvictionTries++
	pl.noCold, pl.spent = false, pl.spent[:0]
	defer pl.putBack(&pl.passedOver)
	defer pl.countDropped()
	for retryAt := uint64(0); ; {
		if pl.freeInScope() >= max(size, retryAt) && pl.shouldSpan(size) {
			if pl.span(size) {
				return wire.Status_STATUS_OK
			}
			// A failed span costs more than an eviction, so a number of evictions come before the next try.
			retryAt = pl.freeInScope() + size/fewExtents
		}
		id, victim, status := pl.nextVictim()
		if id == index.None {
			if pl.span(size) {
				return wire.Status_STATUS_OK
			}
			// The evictions did not make room, so they are taken back. If the plan has only run out of effort
			// they stay, and the next plan goes on from them.
			if status != wire.Status_STATUS_AGAIN {
				pl.takeBack(before)
				pl.counts.EvictionFailures++
			}
			return status
		}
		pl.evictedAt = pl.now.Time
		pl.relieving = pl.relieving || pl.config.EvictionRatio > 0
		if pl.takePlaceOf(id, victim, size) {
			return wire.Status_STATUS_OK
		}
		pl.evict(id, victim)
		if pl.fitLoosened(size) {
			return wire.Status_STATUS_OK
		}
	}
}
