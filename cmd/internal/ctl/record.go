package ctl

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// recordPause is the time between two questions for recorded checks.
const recordPause = 50 * time.Millisecond

func (c *call) record() *cli.Command {
	duration := time.Minute
	return &cli.Command{
		Name:  "record",
		Usage: "write the existence checks, with their keys hashed, as a trace for `mooncake_bench trace`",
		Flags: []cli.Flag{c.mastersFlag(), cliflag.Duration("duration", "`TIME` to record for; Ctrl-C ends it sooner", time.Second, &duration)},
		Action: c.action(0, 0, func(ctx context.Context, _ []string) error {
			if duration <= 0 {
				return usage("--duration must be above 0")
			}
			link := c.link()
			defer link.Close()
			if _, err := fullStatus(ctx, link, &wire.StatusRequest{}); err != nil {
				return err
			}
			r := recorder{link: link, request: &wire.RecordRequest{Salt: []byte(rand.Text())}, out: bufio.NewWriter(c.Out)}
			err := r.fetch(ctx)
			if err == nil {
				c.note("recording for %v", duration)
			}
			for end := time.Now().Add(duration); err == nil && time.Now().Before(end); {
				if err = sys.Sleep(ctx, recordPause); err == nil {
					err = r.fetch(ctx)
				}
			}
			if c.note("recorded %d checks", r.checks); r.dropped > 0 {
				c.note("%d more came too fast, and are missing; hit ratios from this trace will be too low", r.dropped)
			}
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		}),
	}
}

type recorder struct {
	link            *masterlink.Caller
	request         *wire.RecordRequest
	out             *bufio.Writer
	checks, dropped uint64
}

// fetch writes the hashes as strings, since tools for JSON round large numbers.
func (r *recorder) fetch(ctx context.Context) error {
	var recorded *wire.Recorded
	err := r.link.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
		recorded, err = master.Record(ctx, r.request)
		return err
	})
	if err != nil {
		return err
	}
	hashes := recorded.Hashes
	for _, count := range recorded.Counts {
		ids := make([]string, min(int(count), len(hashes)))
		for i := range ids {
			ids[i] = fmt.Sprintf(`"%016x"`, hashes[i])
		}
		hashes = hashes[len(ids):]
		fmt.Fprintf(r.out, "{\"hash_ids\": [%s]}\n", strings.Join(ids, ", "))
	}
	r.checks, r.dropped = r.checks+uint64(len(recorded.Counts)), r.dropped+recorded.Dropped
	return r.out.Flush()
}
