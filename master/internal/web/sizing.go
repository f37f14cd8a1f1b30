// This file shows the estimate of other sizes of the pool, in the metrics and on the page.

package web

import (
	"fmt"
	"strconv"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
)

type missCause struct {
	Label, Name string
	Keys        uint64
}

func missCauses(s *wire.Sizing) []missCause {
	return []missCause{{"never_stored", "Never stored", s.GetNeverStored()}, {"evicted", "Evicted", s.GetEvicted()},
		{"lost", "Lost with a holder", s.GetLost()}, {"removed", "Removed", s.GetRemoved()}}
}

func sizingMetrics(s observe.Sink, sizing *wire.Sizing) {
	for _, p := range sizing.GetPoints() {
		s.Gauge("mooncake_sizing_prefix_hit_ratio", "The estimated prefix hit ratio of a pool that is so many times as large.", p.HitRatio,
			"scale", strconv.FormatFloat(p.Scale, 'f', -1, 64), "policy", sizing.Policy)
	}
	for _, cause := range missCauses(sizing) {
		s.Counter("mooncake_misses_total", "Keys that existence checks did not find, estimated from a sample.", cause.Keys, "cause", cause.Label)
	}
}

// curve is drawn in a box of 100 by 100. Each size has a column, and the top is a ratio of 1.
type curve struct {
	Policy, Line string
	Dots         []dot
	Measured     dot
	Causes       []missCause
	Misses       uint64
}

type dot struct {
	X, Y               float64
	Scale, Size, Ratio string
}

func drawCurve(s *wire.Sizing) curve {
	c := curve{Policy: s.Policy, Causes: missCauses(s)}
	for _, cause := range c.Causes {
		c.Misses += cause.Keys
	}
	for i, p := range s.Points {
		d := dot{100 * (float64(i) + 0.5) / float64(len(s.Points)), 100 - 100*p.HitRatio, fmt.Sprint(p.Scale, "×"), size(p.Bytes), decimal(100*p.HitRatio) + "%"}
		c.Dots, c.Line = append(c.Dots, d), c.Line+fmt.Sprintf("%.2f,%.2f ", d.X, d.Y)
		if p.Scale == 1 {
			c.Measured = dot{X: d.X, Y: 100 - 100*s.Measured, Ratio: decimal(100*s.Measured) + "%"}
		}
	}
	return c
}
