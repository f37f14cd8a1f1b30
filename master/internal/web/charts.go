package web

import (
	"time"

	"github.com/mooncake/mooncake/master/internal/service"
)

// chart is drawn in a box of 100 by 100, with the present at its right edge.
type chart struct {
	Title, Headline string
	// Top is the value at the upper edge.
	Top    string
	Legend []string
	Bars   []bar
}

type bar struct {
	X, Y, Width, Height float64
	Series              int
	Tip                 string
}

// series is one quantity in a chart. Its value is worked out from what was counted over a number of seconds.
type series struct {
	name  string
	value func(gain service.Sample, seconds float64) float64
}

func charts(f *service.Figures) []chart {
	ratio := func(x float64) string { return decimal(100*x) + "%" }
	rate := func(x float64) string { return size(uint64(x)) + "/s" }
	values := func(x float64) string { return decimal(x) + "/s" }
	hits := draw("Gets that found their key", f.History, 1, ratio,
		series{"hits", func(g service.Sample, _ float64) float64 { return share(g.Hits, g.Gets) }})
	prefixes := draw("Prefix hit ratio", f.History, 1, ratio,
		series{"prefix hits", func(g service.Sample, _ float64) float64 { return share(g.Leading, g.Checked) }})
	if f.Recent().Gets == 0 {
		hits.Headline = "no gets"
	}
	if f.Recent().Checked == 0 {
		prefixes.Headline = "no checks"
	}
	// The first leads the page. An engine gets only what it has just found, so nearly all its gets hit.
	return []chart{prefixes, hits,
		draw("Throughput", f.History, 1<<10, rate,
			series{"read", func(g service.Sample, seconds float64) float64 { return float64(g.Read) / seconds }},
			series{"written", func(g service.Sample, seconds float64) float64 { return float64(g.Written) / seconds }}),
		draw("Evictions", f.History, 1, values,
			series{"evicted", func(g service.Sample, seconds float64) float64 { return float64(g.Evicted) / seconds }}),
	}
}

// draw makes a chart with a bar for each step of the history, in which the series are stacked. The scale goes
// up to top, or to the highest bar if that is higher.
func draw(title string, history []service.Sample, top float64, format func(float64) string, stack ...series) chart {
	c, now := chart{Title: title}, history[len(history)-1]
	x := func(at time.Time) float64 {
		return max(0, 100-100*now.At.Sub(at).Seconds()/service.HistorySpan.Seconds())
	}
	// The last step has only just begun. Clients report in bursts, so dividing by its short length would show
	// a spike; it counts as a whole step.
	between := func(s series, from, to service.Sample) float64 {
		return s.value(to.Since(from), max(to.At.Sub(from.At), service.SampleEvery).Seconds())
	}
	for i := 1; i < len(history); i++ {
		from, to, height := history[i-1], history[i], 0.0
		for n, s := range stack {
			if value := between(s, from, to); value > 0 {
				height += value
				c.Bars = append(c.Bars, bar{X: x(from.At), Width: 0.85 * (x(to.At) - x(from.At)), Y: height, Height: value, Series: n,
					Tip: format(value) + " " + s.name + ", " + now.At.Sub(to.At).Round(time.Second).String() + " ago"})
			}
		}
		top = max(top, height)
	}
	for i := range c.Bars {
		c.Bars[i].Y, c.Bars[i].Height = 100-100*c.Bars[i].Y/top, 100*c.Bars[i].Height/top
	}
	var mean float64
	for _, s := range stack {
		mean += between(s, history[0], now)
		if len(stack) > 1 {
			c.Legend = append(c.Legend, s.name)
		}
	}
	c.Headline, c.Top = format(mean), format(top)
	return c
}
