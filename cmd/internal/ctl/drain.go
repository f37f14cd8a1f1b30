package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/wire"
)

func (c *call) drain() *cli.Command {
	var options client.DrainOptions
	return &cli.Command{
		Name:      "drain",
		Usage:     "move a segment's values to other holders, the most valuable first, and unmount it",
		ArgsUsage: "SEGMENT",
		Flags:     c.flags(cliflag.Switch("disk", "also move what is on the holder's disk, for a host that will not come back", &options.Disk)),
		Action: c.action(1, 1, func(ctx context.Context, words []string) error {
			link, segment := c.link(), words[0]
			defer link.Close()
			pool, err := link.Pool(ctx)
			if err != nil {
				return err
			}
			named := func(s *wire.SegmentStatus) bool { return s.Name == segment }
			hasDisk := slices.ContainsFunc(pool.Disks, named)
			if !slices.ContainsFunc(pool.Segments, named) && (!hasDisk || !options.Disk) {
				return fmt.Errorf("%s is not mounted; `%s status` lists the segments", word(segment), name)
			}
			return c.withStore(ctx, func(store *client.Client) error {
				report, err := store.DrainWith(ctx, segment, options)
				switch {
				case errors.Is(err, context.Canceled) && options.Disk:
					return errors.New("interrupted; the drain goes on, but run this again to be sure of the disk")
				case errors.Is(err, context.Canceled):
					return errors.New("interrupted; the drain goes on")
				case err != nil:
					return err
				}
				fields := map[string]any{"drained": segment}
				if report != nil {
					fields["moved"], fields["moved_bytes"], fields["lost"], fields["lost_bytes"] = report.Moved, report.MovedBytes, report.Lost, report.LostBytes
				}
				return c.print(fields, func(w io.Writer) {
					fmt.Fprintf(w, "%s is drained and unmounted; %v\n", word(segment), report)
					if hasDisk && !options.Disk {
						fmt.Fprintln(w, "Its disk keeps its values. If the host will not come back, run this again with --disk.")
					}
				})
			})
		}),
	}
}
