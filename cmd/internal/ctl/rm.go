package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

type removal struct {
	Removed int64     `json:"removed"`
	Failed  []failure `json:"failed"`
}

type failure struct {
	jsonKey
	Error string `json:"error"`
}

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
				return c.removeKeys(ctx, words, options)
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
		return c.print(removal{removed, []failure{}}, func(w io.Writer) {
			if options.Force {
				fmt.Fprintln(w, removed, "removed")
			} else {
				fmt.Fprintln(w, removed, "removed; any that are leased stay, unless --force is given")
			}
		})
	})
}

func (c *call) removeKeys(ctx context.Context, keys []string, options client.RemoveOptions) (err error) {
	for i := range keys {
		if keys[i], err = c.key(keys[i]); err != nil {
			return err
		}
	}
	return c.withStore(ctx, func(store *client.Client) error {
		result := removal{Failed: []failure{}}
		// The last error is returned, and a miss is last only if nothing worse has happened.
		var last error
		for i, err := range store.RemoveBatch(ctx, keys, options) {
			if err == nil {
				result.Removed++
				continue
			}
			result.Failed = append(result.Failed, failure{keyOf(keys[i]), err.Error()})
			if err = fmt.Errorf("%s: %w", word(keys[i]), err); last == nil || errors.Is(last, client.ErrNotFound) {
				last, err = err, last
			}
			if err != nil {
				c.note("%v", err)
			}
		}
		return errors.Join(c.print(result, func(io.Writer) {}), last)
	})
}
