package ctl

import (
	"context"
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
