package trace

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The picture and the frame of its plot, in pixels.
const (
	width, height            = 760, 460
	left, right, top, bottom = 64.0, 730.0, 84.0, 384.0
	// inset keeps the first and last points off the frame, and labelGap the labels of sizes apart.
	inset, labelGap = 28, 64
)

// The lines differ in more than colour.
var strokes = []struct{ colour, dashes string }{{"#0072b2", "none"}, {"#d55e00", "7 4"}}

type plot struct {
	strings.Builder
	smallest, largest float64 // logarithms of pools
	highest           float64
}

func (p *plot) add(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *plot) text(x, y float64, anchor, style, text string) {
	p.add(`<text x="%.1f" y="%.1f" text-anchor="%s" %s>%s</text>`, x, y, anchor, style, html.EscapeString(text))
}

func (p *plot) line(x1, y1, x2, y2 float64, style string) {
	p.add(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`, x1, y1, x2, y2, style)
}

func (p *plot) x(blocks int64) float64 {
	if p.largest == p.smallest {
		return (left + right) / 2
	}
	return left + inset + (right-left-2*inset)*(math.Log(float64(blocks))-p.smallest)/(p.largest-p.smallest)
}

func (p *plot) y(ratio float64) float64 { return bottom - (bottom-top)*ratio/p.highest }

// WriteSVG plots hit ratio against pool size. The title names the trace.
func (r *Report) WriteSVG(w io.Writer, title string) error {
	p := &plot{smallest: math.Log(float64(r.Points[0].Blocks)), largest: math.Log(float64(r.Points[len(r.Points)-1].Blocks))}
	p.add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" `+
		`font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#222">`, width, height)
	p.add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	// Quoting leaves no character that XML forbids.
	p.text(left, 26, "start", `font-size="16" font-weight="bold"`, fmt.Sprintf("Prefix hit ratio of %.48q", title))
	p.text(left, 45, "start", `fill="#555"`, r.summary())
	p.axes(r)
	legend := left
	entry := func(style, name string) {
		p.line(legend, 66, legend+28, 66, style)
		p.text(legend+34, 70, "start", "", name)
		legend += 60 + 7*float64(len(name))
	}
	for i, policy := range r.policies() {
		entry(p.curve(r, policy, i), policy)
	}
	const dotted = `stroke="#555" stroke-dasharray="2 3"`
	p.line(left, p.y(r.Ceiling), right, p.y(r.Ceiling), dotted)
	entry(dotted, fmt.Sprintf("never evicting: %.3f", r.Ceiling))
	p.add(`</svg>`)
	_, err := io.WriteString(w, p.String())
	return err
}

func (p *plot) axes(r *Report) {
	const grid = `stroke="#e4e4e4"`
	var step float64
	for thousandths := range roundNumbers(r.Ceiling * 1000 / 8) {
		step = thousandths / 1000
		break
	}
	steps := max(1, math.Ceil(r.Ceiling/step))
	p.highest = steps * step
	for i := 0.0; i <= steps; i++ {
		p.line(left, p.y(i*step), right, p.y(i*step), grid)
		p.text(left-8, p.y(i*step)+4, "end", "", fmt.Sprintf("%.3g", i*step))
	}
	labelled := math.Inf(-1)
	for _, point := range r.Points {
		if x := p.x(point.Blocks); x >= labelled+labelGap {
			labelled = x
			p.line(x, top, x, bottom, grid)
			p.text(x, bottom+18, "middle", "", roughSize(float64(point.Blocks*r.BlockSize)))
			p.text(x, bottom+34, "middle", `fill="#555"`, fmt.Sprint(point.Blocks))
		}
	}
	p.line(left, bottom, right, bottom, `stroke="#222"`)
	p.text((left+right)/2, bottom+60, "middle", "", "Size of the pool, in bytes and in blocks (logarithmic)")
}

// curve draws one policy's points, and returns the style of its line.
func (p *plot) curve(r *Report, policy string, number int) (style string) {
	stroke := strokes[number%len(strokes)]
	var corners []string
	for _, point := range r.Points {
		if point.Policy == policy {
			x, y := p.x(point.Blocks), p.y(point.HitRatio)
			corners = append(corners, fmt.Sprintf("%.1f,%.1f", x, y))
			p.add(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"><title>%.3f</title></circle>`, x, y, stroke.colour, point.HitRatio)
		}
	}
	style = fmt.Sprintf(`stroke="%s" stroke-width="2" stroke-dasharray="%s"`, stroke.colour, stroke.dashes)
	p.add(`<polyline points="%s" fill="none" %s/>`, strings.Join(corners, " "), style)
	return style
}
