package ctl

import (
	"context"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
)

func (c *call) prefix() *cli.Command {
	return &cli.Command{
		Name:      "prefix",
		Usage:     "show how many leading keys of a chain each host has, without leasing them",
		ArgsUsage: "KEY...",
		Flags:     c.keyFlags(),
		Action: c.action(1, anyNumber, func(ctx context.Context, keys []string) error {
			return c.withKeys(ctx, keys, func(store *client.Client) error {
				blocks, hosts, err := store.Prefix(ctx, keys...)
				if err != nil {
					return err
				}
				listed := []map[string]any{}
				for _, h := range hosts {
					listed = append(listed, map[string]any{"host": h.Host, "blocks": h.Blocks, "memory": h.Memory, "disk": h.Disk})
				}
				return c.print(map[string]any{"blocks": blocks, "hosts": listed}, func(w io.Writer) {
					fmt.Fprintf(w, "The first %d of %d keys can be read.\n\nHOST\tBLOCKS\tMEMORY\tDISK\n", blocks, len(keys))
					for _, h := range hosts {
						fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", word(h.Host), h.Blocks, h.Memory, h.Disk)
					}
				})
			})
		}),
	}
}
