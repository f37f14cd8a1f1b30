package ctl

import (
	"context"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func (c *call) rm() *cli.Command {
	var options client.RemoveOptions
	var regex, all bool
	return &cli.Command{
		Name:      "rm",
		Usage:     "remove values",
		ArgsUsage: "KEY... | --regex PATTERN | --all",
		Flags: c.keyFlags(
			cliflag.Switch("force", "remove leased values too", &options.Force),
			cliflag.Switch("regex", "remove the keys in which PATTERN finds a match", &regex),
			cliflag.Switch("all", "remove all of the tenant's keys", &all)),
		Action: c.action(0, anyNumber, func(ctx context.Context, words []string) error {
			switch {
			case all && !regex && len(words) == 0:
				return c.removeMatching(ctx, "", options)
			case regex && !all && len(words) == 1 && words[0] != "": // An unset shell variable must not empty the pool.
				return c.removeMatching(ctx, words[0], options)
			case !all && !regex && len(words) > 0:
				return c.forEachKey(ctx, "removed", words, func(store *client.Client) []error { return store.RemoveBatch(ctx, words, options) })
			}
			return usage("give either keys, or --regex and one pattern that is not empty, or --all")
		}),
	}
}

func (c *call) removeMatching(ctx context.Context, pattern string, options client.RemoveOptions) error {
	return c.withStore(ctx, func(store *client.Client) error {
		removed, err := store.RemoveMatching(ctx, pattern, options)
		if err != nil {
			return fmt.Errorf("%w (%d removed)", err, removed)
		}
		return c.print(tally("removed", removed, []failure{}), func(w io.Writer) {
			if options.Force {
				fmt.Fprintln(w, removed, "removed")
			} else {
				fmt.Fprintln(w, removed, "removed; any that are leased stay, unless --force is given")
			}
		})
	})
}
