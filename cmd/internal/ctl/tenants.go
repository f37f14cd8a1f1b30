package ctl

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/wire"
)

type tenant struct {
	ID             string `json:"tenant_id"`
	Keys           uint64 `json:"keys"`
	Clients        uint64 `json:"clients"`
	Bytes          uint64 `json:"bytes"`
	Quota          uint64 `json:"quota"`
	EffectiveQuota uint64 `json:"effective_quota"`
	Hits           uint64 `json:"hits"`
	Misses         uint64 `json:"misses"`
	Checked        uint64 `json:"checked"`
	PrefixHits     uint64 `json:"prefix_hits"`
	Evictions      uint64 `json:"evictions"`
	Rejects        uint64 `json:"rejects"`
}

func (c *call) tenants() *cli.Command {
	return &cli.Command{
		Name:  "tenants",
		Usage: "show what each tenant has and does, and its quota",
		Flags: c.flags(),
		Action: c.report(&wire.StatusRequest{}, func(pool *wire.PoolStatus) error {
			all := tenantsOf(pool)
			return c.print(all, func(w io.Writer) { printTenants(w, all) })
		}),
	}
}

func tenantsOf(pool *wire.PoolStatus) []tenant {
	all := make([]tenant, len(pool.Tenants))
	for i, t := range pool.Tenants {
		all[i] = tenant{t.Id, t.Keys, t.Clients, t.Bytes, t.Quota, t.EffectiveQuota, t.Hits, t.Misses, t.Checked, t.PrefixHits, t.Evictions, t.Rejects}
	}
	slices.SortFunc(all, func(a, b tenant) int { return strings.Compare(a.ID, b.ID) })
	return all
}

func printTenants(w io.Writer, all []tenant) {
	fmt.Fprintln(w, "TENANT\tKEYS\tMEMORY\tQUOTA\tPREFIX HITS\tGETS THAT HIT\tEVICTED\tREFUSED\tCLIENTS")
	for _, t := range all {
		quota := "-"
		if t.Quota > t.EffectiveQuota {
			quota = fmt.Sprintf("%s, cut to %s", size(t.Quota), size(t.EffectiveQuota))
		} else if t.Quota > 0 {
			quota = size(t.Quota)
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%d\t%d\t%d\t%d\n", word(t.ID), t.Keys, size(t.Bytes), quota, percent(t.PrefixHits, t.Checked),
			t.Hits, t.Evictions, t.Rejects, t.Clients)
	}
}

// noteOtherTenants explains an empty listing of a pool that is not empty.
func (c *call) noteOtherTenants(ctx context.Context) {
	link := c.link()
	defer link.Close()
	pool, _ := link.Pool(ctx) // Without an answer there is no note.
	others := uint64(0)
	for _, t := range pool.GetTenants() {
		others += wire.Flag(t.Id != wire.TenantID(c.config.Tenant)) * t.Keys
	}
	if others > 0 {
		c.note("other tenants have %d keys; see `%s tenants`, and name one with --tenant_id", others, name)
	}
}
