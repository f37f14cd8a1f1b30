package ctl

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/wire"
)

// status has its own types so that the JSON does not change with the wire protocol.
type status struct {
	Masters   []masterlink.Member `json:"masters"`
	Keys      uint64              `json:"keys"`
	Clients   uint64              `json:"clients"`
	Capacity  uint64              `json:"capacity"`
	Used      uint64              `json:"used"`
	SetAside  uint64              `json:"set_aside"`
	Hits      uint64              `json:"hits"`
	Misses    uint64              `json:"misses"`
	GetErrors uint64              `json:"get_errors"`
	Evictions uint64              `json:"evictions"`
	Segments  []holding           `json:"segments"`
	Disks     []holding           `json:"disks"`
	// Versions counts the clients by their release.
	Versions map[string]uint64 `json:"client_versions"`
	Tenants  []tenant          `json:"tenants"`
}

type holding struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Capacity uint64 `json:"capacity"`
	Used     uint64 `json:"used"`
	Version  string `json:"version"`
}

func (c *call) status() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show the masters, the pool and its segments",
		Flags: c.flags(),
		Action: c.action(0, 0, func(ctx context.Context, _ []string) error {
			link := c.link()
			defer link.Close()
			pool, err := link.Pool(ctx)
			if err != nil {
				return err
			}
			s := status{Keys: pool.Keys, Clients: pool.Sessions, Capacity: pool.Capacity, Used: pool.Used, SetAside: pool.SetAside,
				Hits: pool.Hits, Misses: pool.Misses, GetErrors: pool.GetErrors, Evictions: pool.Evictions,
				Segments: holdings(pool.Segments), Disks: holdings(pool.Disks), Versions: pool.Versions, Tenants: tenantsOf(pool)}
			if s.Masters, err = link.Members(ctx); err != nil {
				return err
			}
			return c.print(s, s.write)
		}),
	}
}

func holdings(segments []*wire.SegmentStatus) []holding {
	all := make([]holding, len(segments))
	for i, s := range segments {
		all[i] = holding{s.Name, "ok", s.Capacity, s.Used, s.Version}
		if s.Silent {
			all[i].State = "silent"
		} else if s.Draining {
			all[i].State = "draining"
		}
	}
	slices.SortStableFunc(all, func(a, b holding) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (s *status) write(w io.Writer) {
	fmt.Fprintf(w, "Keys\t%d\n", s.Keys)
	fmt.Fprintf(w, "Memory\t%s of %s (%s), %s set aside\n", size(s.Used), size(s.Capacity), percent(s.Used, s.Capacity), size(s.SetAside))
	fmt.Fprintf(w, "Gets\t%d hits (%s), %d misses, %d errors\n", s.Hits, percent(s.Hits, s.Hits+s.Misses+s.GetErrors), s.Misses, s.GetErrors)
	fmt.Fprintf(w, "Evictions\t%d\nClients\t%d", s.Evictions, s.Clients)
	for _, version := range slices.Sorted(maps.Keys(s.Versions)) {
		fmt.Fprintf(w, ", %d of release %s", s.Versions[version], word(version))
	}
	fmt.Fprint(w, "\n\n")
	printMembers(w, s.Masters)
	if len(s.Segments) == 0 {
		fmt.Fprintln(w, "\nNo segment is mounted, so every put fails. Start a mooncake_client.")
	}
	if slices.ContainsFunc(s.Tenants, func(t tenant) bool { return t.ID != wire.DefaultTenant || t.Quota > 0 }) {
		fmt.Fprintln(w)
		printTenants(w, s.Tenants)
	}
	printHoldings(w, "SEGMENT", s.Segments)
	printHoldings(w, "DISK", s.Disks)
}

func printHoldings(w io.Writer, title string, all []holding) {
	if len(all) > 0 {
		fmt.Fprintf(w, "\n%s\tSTATE\tUSED\tSIZE\tFILL\tVERSION\n", title)
	}
	for _, h := range all {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", word(h.Name), h.State, size(h.Used), size(h.Capacity), percent(h.Used, h.Capacity),
			word(cmp.Or(h.Version, "-")))
	}
}
