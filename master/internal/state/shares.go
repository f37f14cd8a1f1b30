// This file keeps each tenant to its share of the pool.
//
// Under quotas, victims come from one tenant at a time, the giver. One policy still ranks the whole pool. The
// candidates of other tenants wait in their sidings (cold.go), where they are the first to go once their tenant gives.
//
// Invariant: a tenant within its quota gives to another only if no host has usable space, and that other
// has used less of its own. See TestAFloodTakesNothingFromATenantWithinItsQuota and testdata/quotas_and_copies.txt.

package state

import (
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// quotaStashShare keeps a tenant's stashes under 2% of its quota.
	quotaStashShare = 50
	// A giver is chosen anew once it holds this much of what it did. To choose takes a pass over the tenants.
	giveDownTo = 0.95
	// maxGivers bounds the other tenants that one replica tries in vain.
	maxGivers = 16
)

// share is the part of a placer that obeys quotas.
type share struct {
	// owner is the tenant of the replica being placed, which has the size incoming. It is nil for the leader's
	// own evictions, and without quotas. tenant is the same if its quota binds the replica, which it does not for a copy.
	owner, tenant *tenant
	incoming      uint64
	stashedNow    uint64 // by this request
	// giver is nil without quotas, and goes on giving while its fill is above floor. spent has the tenants that
	// had nothing to give for this replica.
	giver  *tenant
	floor  float64
	siding *siding // the giver's
	spent  []*tenant
	// shedding is set while a tenant's values go for its quota's sake, not for their space.
	shedding *tenant
}

// copyGrant is space in which a holder copies a value. The log has it as that holder's, though the value may be any tenant's.
type copyGrant struct {
	holder *tenant
	size   uint64
}

func (p *Plan) noteCopyGrant(holder *tenant, replica wire.Replica) {
	if p.config.Quotas.On() {
		p.copyGrants[replica.ID] = copyGrant{holder, replica.Size()}
		p.copyBytes[holder] += replica.Size()
		holder.Notes.PlannedHeld += replica.Size()
	}
}

func (l *Leader) dropCopyGrant(reservation uint64) {
	if grant, is := l.copyGrants[reservation]; is {
		delete(l.copyGrants, reservation)
		if l.copyBytes[grant.holder] -= grant.size; l.copyBytes[grant.holder] == 0 {
			delete(l.copyBytes, grant.holder)
		}
	}
}

// withoutCopies takes a tenant's grants for copies off what it holds.
func (l *Leader) withoutCopies(t *tenant, held uint64) uint64 {
	return held - min(held, l.copyBytes[t])
}

// held is what a tenant has once the plan so far has applied, with the replica being placed.
func (pl *placer) held(t *tenant) uint64 {
	return pl.withoutCopies(t, t.Held()+t.Notes.PlannedHeld) + wire.Flag(t == pl.owner)*pl.incoming
}

// fill is the share of its quota that a tenant holds. One without a quota is fullest of all.
func (pl *placer) fill(t *tenant) float64 {
	return float64(pl.held(t)) / max(float64(pl.quotaOf(t)), math.SmallestNonzeroFloat32)
}

// atQuota reports whether the replica being placed would take its tenant past a quota that it may not pass.
func (pl *placer) atQuota() bool {
	return pl.tenant != nil && pl.config.Quotas.AtQuota != Borrow && pl.held(pl.tenant) > pl.quotaOf(pl.tenant)
}

// chooseGiver reports false if no tenant is left that may give.
func (pl *placer) chooseGiver() bool {
	giver := pl.giver
	switch {
	case pl.shedding != nil:
		giver, pl.floor = pl.shedding, math.Inf(1)
	case pl.atQuota() || len(pl.spent) >= maxGivers:
		giver, pl.floor = pl.owner, math.Inf(1)
	case giver == nil || pl.fill(giver) <= pl.floor || pl.floor < 1 && pl.confined() || slices.Contains(pl.spent, giver):
		giver, pl.floor = pl.fullest()
	}
	if giver == nil || slices.Contains(pl.spent, giver) {
		return false
	}
	if giver != pl.giver {
		pl.giver, pl.siding, pl.lastCold, pl.noCold = giver, pl.ranking.sidingOf(giver), nil, false
	}
	return true
}

// fullest returns the fullest tenant that may give, or nil, and the fill down to which it may.
func (pl *placer) fullest() (fullest *tenant, floor float64) {
	if pl.owner != nil {
		floor = pl.fill(pl.owner)
	}
	most, anyOver := floor, false
	for _, t := range pl.Tenants() {
		fill := pl.fill(t)
		if anyOver = anyOver || fill > 1; fill >= most && t.Held() > 0 && !slices.Contains(pl.spent, t) {
			fullest, most = t, fill
		}
	}
	switch {
	case most > 1:
		return fullest, max(1, giveDownTo*most)
	case pl.confined() || anyOver && pl.owner == nil:
		// A call would sooner leave its host than take from a tenant within its quota, and the watermark can wait.
		return nil, math.Inf(1)
	}
	return fullest, max(floor, giveDownTo*most)
}

// nextVictim is nextOfGiver, from one giver after another.
func (pl *placer) nextVictim() (index.ID, *wire.Object, wire.Status) {
	if !pl.config.Quotas.On() {
		return pl.nextOfGiver()
	}
	outlook := wire.Status_STATUS_NO_SPACE
	for ; pl.chooseGiver(); pl.spent = append(pl.spent, pl.giver) {
		id, victim, status := pl.nextOfGiver()
		if status == wire.Status_STATUS_WAIT {
			outlook = status
		} else if status != wire.Status_STATUS_NO_SPACE || pl.confined() {
			return id, victim, status
		}
	}
	return index.None, nil, outlook
}

// gives reports whether an object is the giver's.
func (pl *placer) gives(id index.ID) bool {
	return pl.giver == nil || pl.TenantOf(pl.objects.Key(id)) == pl.giver
}

// placeWithinQuota is placeSomewhere, and charges the tenant.
func (pl *placer) placeWithinQuota(size uint64) (status wire.Status) {
	t := pl.tenant
	if t == nil || size > pl.capacity {
		return pl.placeSomewhere(size)
	}
	pl.incoming = size
	quota, stashed := pl.quotaOf(t), t.Held()-t.Charged()
	switch {
	case pl.stash && stashed+pl.stashedNow+size > quota/quotaStashShare:
		return wire.Status_STATUS_NO_SPACE
	case !pl.atQuota():
		status = pl.placeSomewhere(size)
	case pl.config.Quotas.AtQuota == Evict && size <= quota:
		status = pl.placeAndShed(size, quota)
	case pl.held(t) <= quota+stashed:
		status = wire.Status_STATUS_WAIT // Stashes go back within half a second.
	default:
		status = wire.Status_STATUS_NO_SPACE
	}
	if status == wire.Status_STATUS_OK {
		t.Notes.PlannedHeld += size
	} else if pl.ends(status) && pl.atQuota() {
		status = wire.Status_STATUS_OVER_QUOTA
	}
	return status
}

// placeAndShed places first, so that in a full pool the tenant's victims come from the host where it wants space.
func (pl *placer) placeAndShed(size, quota uint64) wire.Status {
	before, first := pl.checkpoint(), len(pl.extents)
	status := pl.placeSomewhere(size)
	if status != wire.Status_STATUS_OK {
		return status
	}
	if status = pl.shed(pl.tenant, quota); status != wire.Status_STATUS_OK {
		// If the evictions stay, so does the trial's allocation. That only hides some space from the rest of this plan.
		if pl.extents = pl.extents[:first]; status != wire.Status_STATUS_AGAIN {
			pl.takeBack(before)
		}
	}
	return status
}

// shed evicts a tenant's values, on whatever hosts, until it holds no more than limit.
func (pl *placer) shed(t *tenant, limit uint64) wire.Status {
	if pl.held(t) <= limit {
		return wire.Status_STATUS_OK
	}
	defer func(h *host) { pl.shedding, pl.host = nil, h }(pl.host)
	pl.shedding, pl.host, pl.spent, pl.noCold = t, nil, pl.spent[:0], false
	for pl.held(t) > limit {
		id, victim, status := pl.nextVictim()
		if id == index.None {
			return status
		}
		pl.evict(id, victim)
	}
	return wire.Status_STATUS_OK
}

// admitCommit refuses a value whose tenant has lost its quota since the space was reserved. It also keeps a
// borrower's hard pins within its own quota, since borrowed room must be given back.
func (p *Plan) admitCommit(t *tenant, pinned uint64) wire.Status {
	switch {
	case !p.Enforcing():
	case t.Quota().Bytes == 0:
		return wire.Status_STATUS_NO_QUOTA
	case pinned > 0 && p.config.Quotas.AtQuota == Borrow && t.HardPinned()+t.Notes.PlannedPins+pinned > p.quotaOf(t):
		t.Notes.Rejects++
		return wire.Status_STATUS_OVER_QUOTA
	default:
		t.Notes.PlannedPins += pinned
	}
	return wire.Status_STATUS_OK
}
