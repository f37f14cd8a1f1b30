package state

import (
	"fmt"
	"testing"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/wire"
)

const sharedPool = 8 * 1600 * blockSize

// newTeams gives the site's engines to the default tenant, and returns a client of another.
func newTeams(t *testing.T, atQuota, policy string, file map[string]uint64) (v *serving, flood func(blocks int)) {
	v = newServing(t, site{engines: 8, ranks: 1, blocksPerHost: 1600, policy: policy, quotas: Quotas{AtQuota: atQuota}})
	v.readPolicy(file)
	c, next := v.openAs(&wire.OpenSessionRequest{Tenant: "flood", Name: "10.0.0.1:9"}), 0
	return v, func(blocks int) {
		names := make([]string, blocks)
		for i := range names {
			next++
			names[i] = fmt.Sprint(next)
		}
		v.client = c
		v.putAll(names)
	}
}

func TestAFloodTakesNothingFromATenantWithinItsQuota(t *testing.T) {
	for _, atQuota := range []string{Evict, Borrow} {
		v, flood := newTeams(t, atQuota, eviction.Learned, map[string]uint64{"": sharedPool / 2, "flood": sharedPool / 2})
		prompts := conversations(500, 40)
		for _, p := range prompts {
			v.serve(p)
			flood(64)
		}
		v.check()
		quiet, noisy := v.leader.TenantNamed(""), v.leader.TenantNamed("flood")
		wantHeld := map[string]uint64{Evict: sharedPool / 2, Borrow: sharedPool - quiet.Held()}[atQuota]
		if quiet.Notes.Evictions > 0 || noisy.Held() > wantHeld || noisy.Held() < wantHeld*95/100 {
			t.Errorf("%s: the quiet tenant lost %d values, and the other holds %d, want %d", atQuota, quiet.Notes.Evictions, noisy.Held(), wantHeld)
		}
	}
}

func TestTenantsAtTheirQuotasKeepTheirHitsAndTheirPrefixes(t *testing.T) {
	prompts := conversations(2000, 80)
	alone := newServing(t, site{engines: 8, ranks: 1, blocksPerHost: 400, policy: "lru"}).run(prompts)
	v, flood := newTeams(t, Evict, eviction.Learned, map[string]uint64{"": sharedPool / 4, "flood": sharedPool * 3 / 4})
	v.between = func() { flood(32) }
	got := v.run(prompts)
	t.Logf("%+v; alone in a pool of that size under LRU, %+v", got, alone)
	if got.hitRatio < 0.85*alone.hitRatio || got.kept < 0.7 || v.leader.TenantNamed("").Held() > sharedPool/4 {
		t.Error("that is not good enough")
	}
}

func TestALenderTakesItsRoomBack(t *testing.T) {
	v, flood := newTeams(t, Borrow, eviction.Learned, map[string]uint64{"": sharedPool / 2, "flood": sharedPool / 2})
	for range 250 {
		flood(64)
	}
	if held := v.leader.TenantNamed("flood").Held(); held < sharedPool*98/100 {
		t.Fatalf("the borrower holds only %d", held)
	}
	for i := range 250 {
		v.putOn(v.clients[i%8][0], 32)
		flood(32)
	}
	if held := v.leader.TenantNamed("").Held(); held < sharedPool*48/100 || held > sharedPool*52/100 {
		t.Errorf("the lender holds %d of %d", held, sharedPool)
	}
}

func TestTheColdListsOfATenantThatNeverGivesStayShort(t *testing.T) {
	// Under LRU the tenant's values keep coming up as victims, which the learned policy would soon stop.
	v, flood := newTeams(t, Evict, eviction.LRU, map[string]uint64{"": sharedPool / 2, "flood": 64 * blockSize})
	p := conversations(1, 1)[0]
	for range 300 {
		v.serve(p)
		v.now = v.now.Add(time.Second)
		flood(64)
		flood(64)
	}
	items := 0
	for _, list := range v.leader.ranking.sidings[v.leader.TenantNamed("")].cold.byHost {
		items += list.len()
	}
	if items == 0 || items > 4*len(p.blocks) {
		t.Errorf("%d values have %d items", len(p.blocks), items)
	}
}
