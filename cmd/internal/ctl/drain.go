package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/wire"
)

func (c *call) drain() *cli.Command {
	return &cli.Command{
		Name:      "drain",
		Usage:     "move a segment's values to other holders, as far as they have room, and unmount it",
		ArgsUsage: "SEGMENT",
		Flags:     c.flags(),
		Action: c.action(1, 1, func(ctx context.Context, words []string) error {
			link, segment := c.link(), words[0]
			defer link.Close()
			pool, err := link.Pool(ctx)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(pool.Segments, func(s *wire.SegmentStatus) bool { return s.Name == segment }) {
				return fmt.Errorf("%s is not mounted; `%s status` lists the segments", word(segment), name)
			}
			return c.withStore(ctx, func(store *client.Client) error {
				if err := store.Drain(ctx, segment); errors.Is(err, context.Canceled) {
					return errors.New("interrupted; the drain goes on")
				} else if err != nil {
					return err
				}
				return c.print(map[string]string{"drained": segment}, func(w io.Writer) {
					fmt.Fprintln(w, word(segment), "is drained and unmounted")
				})
			})
		}),
	}
}
