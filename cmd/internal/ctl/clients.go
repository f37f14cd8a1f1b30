package ctl

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/wire"
)

type listedClient struct {
	Name    string `json:"name"`
	Tenant  string `json:"tenant_id"`
	State   string `json:"state"`
	Memory  uint64 `json:"memory"`
	Disk    uint64 `json:"disk"`
	Version string `json:"version"`
}

func (c *call) clients() *cli.Command {
	return &cli.Command{
		Name:  "clients",
		Usage: "list the clients, holders included",
		Flags: c.flags(),
		Action: c.report(&wire.StatusRequest{Clients: true}, func(pool *wire.PoolStatus) error {
			all := make([]listedClient, len(pool.Clients))
			for i, m := range pool.Clients {
				if all[i] = (listedClient{m.Name, m.TenantId, "ok", m.Memory, m.Disk, m.Version}); m.Silent {
					all[i].State = "silent"
				}
			}
			slices.SortStableFunc(all, func(a, b listedClient) int { return strings.Compare(a.Name, b.Name) })
			return c.print(all, func(w io.Writer) {
				fmt.Fprintln(w, "CLIENT\tTENANT\tSTATE\tMEMORY\tDISK\tVERSION")
				for _, m := range all {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", word(m.Name), word(m.Tenant), m.State, size(m.Memory), size(m.Disk), word(cmp.Or(m.Version, "-")))
				}
			})
		}),
	}
}
