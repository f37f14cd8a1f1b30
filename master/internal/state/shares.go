// This file keeps each tenant to its share of the pool.
//
// Under quotas, victims come from one tenant at a time, the giver. One policy still ranks the whole pool. The
// candidates of other tenants wait in their sidings (cold.go), where they are the first to go once their tenant gives.
//
// Invariant: a tenant within its quota gives to another only if no host has usable space, and that other
// has used less of its own. See TestAFloodTakesNothingFromATenantWithinItsQuota.

package state

import (
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// quotaStashShare keeps a tenant's stashes under 2% of its quota.
const quotaStashShare = 50

// share is the part of a placer that obeys quotas.
type share struct {
	// tenant is charged for the replica being placed, which has the size incoming. It is nil for
	// copies and the leader's own evictions, and without quotas.
	tenant     *tenant
	incoming   uint64
	stashedNow uint64 // by this request
	// giver is nil without quotas. spent has the tenants that had nothing to give for this replica.
	giver  *tenant
	siding *siding // the giver's
	spent  []*tenant
	// shedding is set while a tenant's values go for its quota's sake, not for their space.
	shedding *tenant
}

// held is what a tenant has once the plan so far has applied, with the replica being placed.
func (pl *placer) held(t *tenant) uint64 {
	return t.Held() + t.Notes.PlannedHeld + wire.Flag(t == pl.tenant)*pl.incoming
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
		giver = pl.shedding
	case pl.atQuota():
		giver = pl.tenant
	case giver == nil || pl.fill(giver) <= 1 || slices.Contains(pl.spent, giver):
		giver = pl.fullest()
	}
	if giver == nil || slices.Contains(pl.spent, giver) {
		return false
	}
	if giver != pl.giver {
		pl.giver, pl.siding, pl.lastCold, pl.noCold = giver, pl.ranking.sidingOf(giver), nil, false
	}
	return true
}

// fullest returns the fullest tenant that may give, or nil. A call would sooner leave its host than take from one within its quota.
func (pl *placer) fullest() (fullest *tenant) {
	var most float64
	if pl.tenant != nil {
		most = pl.fill(pl.tenant)
	}
	for _, t := range pl.Tenants() {
		if fill := pl.fill(t); fill >= most && t.Held() > 0 && (fill > 1 || !pl.confined()) && !slices.Contains(pl.spent, t) {
			fullest, most = t, fill
		}
	}
	return fullest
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
	host, taken, sharing := pl.host, pl.taken, pl.sharing
	defer func() { pl.shedding, pl.host, pl.taken, pl.sharing = nil, host, taken, sharing }()
	defer pl.putBack(&pl.passedOver)
	defer pl.countDropped()
	pl.shedding, pl.host, pl.taken, pl.sharing, pl.spent, pl.noCold = t, nil, nil, false, pl.spent[:0], false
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
