package capture

import (
	"bufio"
	"cmp"
	"fmt"
	"html"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/uet-go/uet/wire"
)

const (
	maxTraces = 256
	maxPoints = 2048 // of one kind in one flow
	maxPanels = 8

	plotWidth, titleHeight, panelHeight   = 1000, 64, 300
	areaLeft, areaTop, areaWide, areaTall = 80, 28, 890, 220
)

// The kinds of mark, in the order in which they are drawn.
const (
	markRequest = iota
	markAck
	markResend
	markTrim
	markNack
	markKinds
)

// marks gives each kind a colour and a shape, as a path from its point. The
// colours stay apart for colour-blind readers.
var marks = [markKinds]struct{ name, colour, shape string }{
	markRequest: {"request", "#0072b2", "m0-2v4"},
	markAck:     {"cumulative ACK", "#009e73", "m-2 0h4"},
	markResend:  {"retransmission", "#d55e00", "m-3-3l6 6m0-6l-6 6"},
	markTrim:    {"trimmed", "#cc79a7", "m-3-3h6v6h-6z"},
	markNack:    {"NACK", "#000", "m0-4l4 7h-8z"},
}

type point struct{ x, y float64 }

// A series keeps every so-manieth point, halving the rate whenever it is full.
type series struct {
	points []point
	count  int
	shift  int // one point in 1<<shift is kept
}

func (s *series) add(p point) {
	if s.count++; (s.count-1)&(1<<s.shift-1) != 0 {
		return
	}
	if len(s.points) == maxPoints {
		for i := range maxPoints / 2 {
			s.points[i] = s.points[2*i]
		}
		s.points, s.shift = s.points[:maxPoints/2], s.shift+1
	}
	s.points = append(s.points, p)
}

// A trace is what is drawn of one flow.
type trace struct {
	flow      Flow
	first     wire.PSN
	last      wire.PSN
	height    int64 // of last above first, however often the PSN wrapped
	packets   int
	closed    bool
	low, high point
	series    [markKinds]series
}

// A Plot draws PSN against time for the busiest flows. Its memory is bounded:
// it thins the marks of a long flow.
type Plot struct {
	origin  time.Time
	current map[Flow]*trace
	earlier []*trace // whose PDCID has since been used again
	skipped int      // packets of flows beyond maxTraces
}

// Add plots a packet, if it has a PSN.
func (pl *Plot) Add(p *Packet) {
	flow, onPDC := p.Flow()
	kind, psn, ok := markOf(p)
	if !onPDC || !ok || p.Integrity == Bad {
		return
	}
	if pl.current == nil {
		pl.current, pl.origin = map[Flow]*trace{}, p.Time
	}
	t := pl.current[flow]
	// A reused PDCID starts at least this far from where it stopped.
	const reuseGap = 1 << 16
	if t == nil || math.Abs(float64(psn.Sub(t.last))) >= reuseGap {
		if kind == markNack { // perhaps of a probe, whose PSN means nothing
			return
		}
		if len(pl.current)+len(pl.earlier) == maxTraces {
			pl.skipped++
			return
		}
		if t != nil {
			pl.earlier = append(pl.earlier, t)
		}
		t = &trace{flow: flow, first: psn, last: psn}
		pl.current[flow] = t
	}
	// A PDC closes long after its last data, which would be squeezed aside.
	t.closed = t.closed || p.Type == wire.TypeControl && p.Control.ControlType == wire.ControlCloseCommand
	if t.closed && t.packets > 0 {
		return
	}
	x := float64(p.Frame)
	if !pl.origin.IsZero() {
		x = p.Time.Sub(pl.origin).Seconds() * 1000
	}
	t.add(kind, x, psn)
}

func markOf(p *Packet) (kind int, psn wire.PSN, ok bool) {
	var retx bool
	switch {
	case p.Type.IsAck():
		return markAck, p.Ack.CackPSN, true
	case p.Type.IsNack():
		return markNack, p.Nack.PSN, true
	case p.Type.IsRequest():
		psn, retx = p.Request.PSN, p.Request.Retx
	case p.Type == wire.TypeControl && p.Control.ControlType.TakesPSN():
		psn, retx = p.Control.PSN, p.Control.Retx
	default:
		return 0, 0, false
	}
	if p.Trimmed {
		return markTrim, psn, true
	}
	if retx {
		return markResend, psn, true
	}
	return markRequest, psn, true
}

func (t *trace) add(kind int, x float64, psn wire.PSN) {
	t.height, t.last = t.height+int64(psn.Sub(t.last)), psn
	at := point{x, float64(t.height)}
	if t.packets++; t.packets == 1 {
		t.low, t.high = at, at
	}
	t.low = point{min(t.low.x, at.x), min(t.low.y, at.y)}
	t.high = point{max(t.high.x, at.x), max(t.high.y, at.y)}
	t.series[kind].add(at)
}

// WriteSVG draws the plot, with a panel for each flow.
func (pl *Plot) WriteSVG(out io.Writer, title string) error {
	traces := slices.AppendSeq(slices.Clone(pl.earlier), maps.Values(pl.current))
	slices.SortFunc(traces, func(a, b *trace) int {
		return cmp.Or(b.packets-a.packets, cmp.Compare(a.low.x, b.low.x), strings.Compare(a.flow.String(), b.flow.String()))
	})
	shown := traces[:min(len(traces), maxPanels)]
	note := fmt.Sprintf("%d of %d flows", len(shown), len(traces))
	if pl.skipped > 0 {
		note += fmt.Sprintf("; %d packets of later flows are left out", pl.skipped)
	}
	w := bufio.NewWriter(out)
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="24" font-size="16">%s: PSN against time (%s)</text>
`, plotWidth, titleHeight+panelHeight*len(shown), areaLeft, escape(title), note)
	for i, m := range marks {
		x := areaLeft + 4 + 140*i
		fmt.Fprintf(w, `<path d="M%d 44%s" stroke="%s" fill="none"/><text x="%d" y="48">%s</text>`+"\n", x, m.shape, m.colour, x+10, m.name)
	}
	unit := "milliseconds"
	if pl.origin.IsZero() {
		unit = "frame number"
	}
	for i, t := range shown {
		fmt.Fprintf(w, `<g transform="translate(%d %d)">`+"\n", areaLeft, titleHeight+panelHeight*i+areaTop)
		t.draw(w, unit)
		fmt.Fprintln(w, "</g>")
	}
	fmt.Fprintln(w, "</svg>")
	return w.Flush()
}

// escape keeps s text in XML, which cannot hold control characters at all.
func escape(s string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s))
}

func (t *trace) draw(w io.Writer, unit string) {
	across, up := newAxis(t.low.x, t.high.x, 1e-6), newAxis(t.low.y, t.high.y, 1)
	thinned := ""
	if slices.ContainsFunc(t.series[:], func(s series) bool { return s.shift > 0 }) {
		thinned = "; marks thinned"
	}
	fmt.Fprintf(w, `<text y="-8"><tspan font-weight="bold">%s</tspan> — requests: %d, retransmissions: %d, trimmed: %d, NACKs: %d%s</text>`+"\n",
		escape(t.flow.String()), t.series[markRequest].count, t.series[markResend].count, t.series[markTrim].count, t.series[markNack].count, thinned)
	for _, v := range across.ticks() {
		fmt.Fprintf(w, `<path d="M%.1f 0v%d" stroke="#e4e4e4"/><text x="%.1[1]f" y="%[3]d" text-anchor="middle">%.10[4]g</text>`+"\n",
			across.place(v)*areaWide, areaTall, areaTall+16, v)
	}
	for _, v := range up.ticks() {
		fmt.Fprintf(w, `<path d="M0 %.1f h%d" stroke="#e4e4e4"/><text x="-6" y="%.1[1]f" dy="4" text-anchor="end">%.0[3]f</text>`+"\n",
			(1-up.place(v))*areaTall, areaWide, v)
	}
	fmt.Fprintf(w, `<rect width="%d" height="%d" fill="none" stroke="#888"/>
<text x="%d" y="%d" text-anchor="middle">%s</text>
<text transform="translate(-64 %d) rotate(-90)" text-anchor="middle">PSN − %d</text>
`, areaWide, areaTall, areaWide/2, areaTall+34, unit, areaTall/2, t.first)
	for kind, m := range marks {
		if points := t.series[kind].points; len(points) > 0 {
			fmt.Fprintf(w, `<path class="%s" stroke="%s" fill="none" d="`, m.name, m.colour)
			for _, p := range points {
				fmt.Fprintf(w, "M%.1f %.1f%s", across.place(p.x)*areaWide, (1-up.place(p.y))*areaTall, m.shape)
			}
			fmt.Fprintln(w, `"/>`)
		}
	}
}

// An axis covers a range with a margin, and has ticks at round numbers.
type axis struct{ low, high, step float64 }

func newAxis(low, high, finest float64) axis {
	const margin, tickCount = 0.03, 8
	extent := max(high-low, finest, math.Abs(high)*1e-9)
	a := axis{low - margin*extent, low + (1+margin)*extent, math.Pow(10, math.Floor(math.Log10(extent/tickCount)))}
	for _, factor := range []float64{1, 2, 5, 10} {
		if a.step*factor*tickCount >= extent || factor == 10 {
			a.step = max(a.step*factor, finest)
			break
		}
	}
	return a
}

func (a axis) place(v float64) float64 { return (v - a.low) / (a.high - a.low) }

func (a axis) ticks() (ticks []float64) {
	for i := int64(math.Ceil(a.low / a.step)); float64(i)*a.step <= a.high; i++ {
		ticks = append(ticks, float64(i)*a.step)
	}
	return ticks
}
