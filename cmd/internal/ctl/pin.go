package ctl

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func (c *call) pin() *cli.Command {
	term := 30 * time.Minute
	return &cli.Command{
		Name:      "pin",
		Usage:     "have stored values evicted last, for a term",
		ArgsUsage: "KEY...",
		Flags:     c.keyFlags(cliflag.Duration("ttl", "the term, from now; a bare number is seconds", time.Second, &term)),
		Action: c.action(1, anyNumber, func(ctx context.Context, keys []string) error {
			return c.forEachKey(ctx, "pinned", keys, func(store *client.Client) []error { return store.Pin(ctx, keys, term) })
		}),
	}
}

func (c *call) unpin() *cli.Command {
	return &cli.Command{
		Name:      "unpin",
		Usage:     "end the soft pins of values",
		ArgsUsage: "KEY...",
		Flags:     c.keyFlags(),
		Action: c.action(1, anyNumber, func(ctx context.Context, keys []string) error {
			return c.forEachKey(ctx, "unpinned", keys, func(store *client.Client) []error { return store.Pin(ctx, keys, 0) })
		}),
	}
}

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
