package ctl

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/wire"
)

func (c *call) members() *cli.Command {
	var remove *string
	parse := func(address string) (*string, error) { return &address, nil }
	return &cli.Command{
		Name:  "members",
		Usage: "list the masters, or remove one from the group",
		Flags: c.flags(cliflag.Var("remove", "take the member at this `HOST:PORT` out of the group", &remove, parse,
			func(*string) string { return "" })),
		Action: c.action(0, 0, func(ctx context.Context, _ []string) error {
			if remove != nil {
				return c.removeMember(ctx, *remove)
			}
			link := c.link()
			defer link.Close()
			members, err := link.Members(ctx)
			if err != nil {
				return err
			}
			return c.print(members, func(w io.Writer) { printMembers(w, members) })
		}),
	}
}

func printMembers(w io.Writer, members []masterlink.Member) {
	fmt.Fprintln(w, "ADDRESS\tROLE\tID\tVERSION")
	for _, m := range members {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", word(m.Address), m.Role, word(m.ID), word(cmp.Or(m.Version, "-")))
	}
}

func (c *call) removeMember(ctx context.Context, address string) error {
	link := c.link()
	defer link.Close()
	_, leader, err := link.Leader(ctx)
	if err != nil {
		return err
	}
	if known := wire.Addresses(leader.Members); !slices.Contains(known, address) {
		return fmt.Errorf("%s is not a member; the members are %v", word(address), known)
	}
	err = link.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.RemoveMember(ctx, &wire.RemoveMemberRequest{Address: address})
		return err
	})
	if err != nil {
		return err
	}
	return c.print(map[string]string{"removed": address}, func(w io.Writer) {
		fmt.Fprintln(w, word(address), "has left the group; stop it")
	})
}
