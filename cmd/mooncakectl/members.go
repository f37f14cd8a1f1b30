package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/security"
)

const askTimeout = time.Second

func members(c *cli.Context, config client.Config) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected word %q; to remove a member, write --remove=HOST:PORT", c.Args().First())
	}
	link := masterlink.New(config.Masters, config.Timeout, config.Engine.Security)
	defer link.Close()
	leaderAddress, leader, err := link.Leader(c.Context)
	if err != nil {
		return err
	}
	if address := c.String("remove"); address != "" {
		if !slices.Contains(pb.Addresses(leader.Members), address) {
			return fmt.Errorf("%s is not a member; the members are %v", address, pb.Addresses(leader.Members))
		}
		return link.Control(c.Context, func(ctx context.Context, master pb.ControlClient) error {
			_, err := master.RemoveMember(ctx, &pb.RemoveMemberRequest{Address: address})
			return err
		})
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ADDRESS\tROLE\tID")
	for _, m := range leader.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\n", cmp.Or(m.Address, leaderAddress), roleOf(c.Context, m, leader, config.Engine.Security), m.Id)
	}
	return table.Flush()
}

func roleOf(ctx context.Context, m *pb.Member, leader *pb.Role, sec security.Config) string {
	if m.Id == leader.Member {
		return "leader"
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch role, _, _ := masterlink.AskRole(ctx, m.Address, sec); {
	case role.GetMember() != m.Id:
		return "unreachable"
	case !m.Voter:
		return "joining"
	case !role.Following:
		return "cut off"
	}
	return "standby"
}
