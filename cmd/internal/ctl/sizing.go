package ctl

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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

type estimate struct {
	Policy     string            `json:"policy"`
	Points     []point           `json:"points"`
	Measured   float64           `json:"measured"`
	SampleRate float64           `json:"sample_rate"`
	Misses     map[string]uint64 `json:"misses"`
}

type point struct {
	Scale    float64 `json:"scale"`
	Bytes    uint64  `json:"bytes"`
	HitRatio float64 `json:"hit_ratio"`
}

func (c *call) sizing() *cli.Command {
	return &cli.Command{
		Name:  "sizing",
		Usage: "estimate the prefix hit ratio of smaller and larger pools, and say why checks miss",
		Flags: c.flags(),
		Action: c.report(&wire.StatusRequest{}, func(pool *wire.PoolStatus) error {
			s := pool.Sizing
			e := estimate{s.Policy, []point{}, s.Measured, s.SampleRate,
				map[string]uint64{"never_stored": s.NeverStored, "evicted": s.Evicted, "lost": s.Lost, "removed": s.Removed}}
			for _, p := range s.Points {
				e.Points = append(e.Points, point{p.Scale, p.Bytes, p.HitRatio})
			}
			return c.print(e, func(w io.Writer) { printSizing(w, s) })
		}),
	}
}

func printSizing(w io.Writer, s *wire.Sizing) {
	if len(s.Points) == 0 {
		fmt.Fprintln(w, "The leader has sampled too few existence checks for an estimate.")
		return
	}
	fmt.Fprintf(w, "TIMES THE POOL\tSIZE\tPREFIX HITS UNDER %s\n", strings.ToUpper(word(s.Policy)))
	for _, p := range s.Points {
		fmt.Fprintf(w, "%v\t%s\t%.1f%%\n", p.Scale, size(p.Bytes), 100*p.HitRatio)
	}
	misses := s.NeverStored + s.Evicted + s.Lost + s.Removed
	fmt.Fprintf(w, "\nThe pool itself reached %.1f%%. The sample has one key in %.0f.\n", 100*s.Measured, 1/s.SampleRate)
	fmt.Fprintf(w, "Of the keys that were missing, %s were never stored, %s evicted, %s lost with a holder, and %s removed.\n",
		percent(s.NeverStored, misses), percent(s.Evicted, misses), percent(s.Lost, misses), percent(s.Removed, misses))
}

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
			r := recorder{link: link, request: &wire.RecordRequest{Salt: []byte(rand.Text())}, out: bufio.NewWriter(c.Out)}
			if pool, err := link.Pool(ctx); err != nil {
				return err
			} else if pool.Sizing == nil {
				return errOldLeader
			}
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
