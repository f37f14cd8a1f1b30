package ctl

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/wire"
)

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
