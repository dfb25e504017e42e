package report

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/uet-go/uet/internal/sim"
	"github.com/uet-go/uet/internal/sim/fabric"
)

// palette is Okabe and Ito's, which colour-blind readers can tell apart.
var palette = []color.RGBA{
	{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{230, 159, 0, 255}, {86, 180, 233, 255}, {240, 228, 66, 255}, {0, 0, 0, 255},
}

type curve struct {
	label  string
	points plotter.XYs
	dashed bool
}

// Plots writes completion.svg, links.svg, queues.svg and windows.svg into dir.
// The results must have their Series. One result is shown in detail; several
// get a curve each.
func Plots(dir string, results []*sim.Result) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	const overTime = "Time (µs)"
	return errors.Join(
		save(filepath.Join(dir, "completion.svg"), "Flow completion time (µs)", "Flows completed (%)", completion(results)),
		save(filepath.Join(dir, "links.svg"), overTime, "Link use (%)", linkUse(results)),
		save(filepath.Join(dir, "queues.svg"), overTime, "Longest queue (kB)", queues(results)),
		save(filepath.Join(dir, "windows.svg"), overTime, "Congestion window (kB)", windows(results)),
	)
}

func save(path, x, y string, curves []curve) error {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = x, y
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font.Variant, axis.Tick.Label.Font.Variant = "Sans", "Sans"
		axis.Tick.Marker = roundTicks{}
	}
	p.Legend.TextStyle.Font.Variant, p.Legend.Top = "Sans", true
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	var legend vg.Length
	for i, c := range curves {
		line, err := plotter.NewLine(c.points)
		if err != nil {
			return err
		}
		line.Color, line.Width = palette[i%len(palette)], vg.Points(1.5)
		if c.dashed {
			line.Color, line.Dashes = color.Gray{Y: 100}, []vg.Length{4, 3}
		}
		p.Add(line)
		p.Legend.Add(printable(c.label), line)
		legend = max(legend, p.Legend.TextStyle.Width(c.label)*1.2+2*p.Legend.ThumbnailWidth)
	}
	// The legend gets a margin of its own, to the right of the curves.
	const width, height = 560, 300
	legend = min(legend, width/2)
	p.Legend.Left, p.Legend.XOffs = true, width-legend
	p.X.Min, p.Y.Min = 0, 0
	p.X.Max, p.Y.Max = max(p.X.Max, 1)*float64(width/(width-legend)), max(p.Y.Max, 1)
	return p.Save(width+40, height, path)
}

// roundTicks labels multiples of 1, 2 or 5 times a power of ten, from 0.
type roundTicks struct{}

func (roundTicks) Ticks(_, highest float64) []plot.Tick {
	const most = 8
	step := 0.1
	for i := 0; highest/step > most; i++ {
		step *= [...]float64{2, 2.5, 2}[i%3]
	}
	var ticks []plot.Tick
	for i := 0.0; i*step <= highest; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: fmt.Sprintf("%.9g", i*step)})
	}
	return ticks
}

// completion gives distributions, which end below 100% if flows did not complete.
func completion(results []*sim.Result) []curve {
	const mostPoints = 400
	var curves []curve
	for _, r := range results {
		var times []float64
		for _, f := range r.PerFlow {
			if f.Status == sim.Completed {
				times = append(times, f.Micros())
			}
		}
		slices.Sort(times)
		c, below := curve{label: r.Name}, 0.0
		for i, us := range times {
			if i%(len(times)/mostPoints+1) == 0 || i == len(times)-1 {
				share := 100 * float64(i+1) / float64(r.Flows)
				c.points, below = append(c.points, plotter.XY{X: us, Y: below}, plotter.XY{X: us, Y: share}), share
			}
		}
		curves = append(curves, c)
	}
	// The ideal bounds completion times only if all flows start together.
	ideal := results[0].IdealMicros
	if !slices.ContainsFunc(results, func(r *sim.Result) bool { return r.IdealMicros != ideal || r.FCT.Max != r.FinishMicros }) {
		curves = append(curves, curve{label: "ideal, last flow", points: plotter.XYs{{X: ideal}, {X: ideal, Y: 100}}, dashed: true})
	}
	return curves
}

func overTime(r *sim.Result, label string, value func(*sim.Sample) float64) curve {
	c := curve{label: label}
	for i := range r.Series.Samples {
		s := &r.Series.Samples[i]
		c.points = append(c.points, plotter.XY{X: s.Micros, Y: value(s)})
	}
	return c
}

func eachResult(results []*sim.Result, detail string, value func(*sim.Sample) float64) []curve {
	var curves []curve
	for _, r := range results {
		curves = append(curves, overTime(r, r.Name+detail, value))
	}
	return curves
}

// eachTier leaves out the tiers that carried nothing.
func eachTier(r *sim.Result, first fabric.Tier, value func(*sim.Sample, fabric.Tier) float64) []curve {
	var curves []curve
	for tier := first; tier <= fabric.CoreTier; tier++ {
		if slices.ContainsFunc(r.Series.Samples, func(s sim.Sample) bool { return s.Use[tier] > 0 }) {
			curves = append(curves, overTime(r, tier.String()+" ports", func(s *sim.Sample) float64 { return value(s, tier) }))
		}
	}
	return curves
}

func linkUse(results []*sim.Result) []curve {
	if len(results) > 1 {
		return eachResult(results, ", hosts", func(s *sim.Sample) float64 { return 100 * s.Use[fabric.HostTier] })
	}
	return eachTier(results[0], fabric.HostTier, func(s *sim.Sample, t fabric.Tier) float64 { return 100 * s.Use[t] })
}

func queues(results []*sim.Result) []curve {
	if len(results) > 1 {
		return eachResult(results, "", func(s *sim.Sample) float64 { return float64(slices.Max(s.Queue[:])) / 1000 })
	}
	return eachTier(results[0], fabric.LeafTier, func(s *sim.Sample, t fabric.Tier) float64 { return float64(s.Queue[t]) / 1000 })
}

func windows(results []*sim.Result) []curve {
	if len(results) > 1 {
		return eachResult(results, ", flow 0", func(s *sim.Sample) float64 { return float64(s.Windows[0]) / 1000 })
	}
	var curves []curve
	r := results[0]
	for i, flow := range r.Series.Flows {
		label := fmt.Sprintf("host %d to %d", r.PerFlow[flow].Src, r.PerFlow[flow].Dst)
		curves = append(curves, overTime(r, label, func(s *sim.Sample) float64 { return float64(s.Windows[i]) / 1000 }))
	}
	return curves
}
