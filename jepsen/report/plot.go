package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/history"
)

// In pixels. A long run's plot grows wider and scrolls, so that each fault stays legible.
const (
	minWidth       = 1040
	widthPerSecond = 6
	bucketWidth    = 4
	panelHeight    = 200
)

type Plot struct {
	Width  float64
	Bands  []Band
	Times  []Tick
	Panels []Panel
}

// Band is the shading for a fault.
type Band struct {
	history.Fault
	X, Width float64
}

type Tick struct {
	At    float64
	Label string
}

type Panel struct {
	Title  string
	Levels []Tick
	Lines  []Line
}

type Line struct {
	Label, Colour, Path string
}

type bucket struct {
	latencies []time.Duration
	outcomes  map[history.Outcome]int
}

// Plot shows the sends: how long the acknowledged ones took, and how many ended in each way.
func (p Page) Plot() Plot {
	end := time.Second
	if ops := p.History.Ops; len(ops) > 0 {
		end = max(end, ops[len(ops)-1].Completed)
	}
	plot := Plot{Width: math.Round(max(minWidth, widthPerSecond*end.Seconds()))}
	x := func(at time.Duration) float64 { return math.Round(plot.Width * float64(at) / float64(end)) }
	for _, fault := range p.History.Faults {
		plot.Bands = append(plot.Bands, Band{fault, x(fault.Start), max(1, x(fault.End)-x(fault.Start))})
	}
	step := time.Duration(roundUp(end.Seconds()*80/plot.Width) * float64(time.Second))
	for at := time.Duration(0); at <= end; at += step {
		plot.Times = append(plot.Times, Tick{x(at), fmt.Sprintf("%g s", at.Seconds())})
	}

	span := max(200*time.Millisecond, time.Duration(float64(end)*bucketWidth/plot.Width))
	buckets := make([]bucket, end/span+1)
	for i := range buckets {
		buckets[i].outcomes = map[history.Outcome]int{}
	}
	for _, op := range p.History.Ops {
		if op.Kind == history.Send {
			b := &buckets[op.Completed/span]
			b.outcomes[op.Outcome]++
			if op.Outcome == history.OK {
				b.latencies = append(b.latencies, op.Completed-op.Invoked)
			}
		}
	}
	// trace breaks the line where height gives NaN.
	trace := func(height func(bucket) float64) string {
		var path strings.Builder
		drawing := false
		for i, b := range buckets {
			at, y := x(time.Duration(i)*span+span/2), panelHeight*(1-height(b))
			if drawing && !math.IsNaN(y) {
				fmt.Fprintf(&path, "L%g %.1f", at, y)
			} else if !math.IsNaN(y) {
				fmt.Fprintf(&path, "M%g %.1fh0.1", at, y)
			}
			drawing = !math.IsNaN(y)
		}
		return path.String()
	}
	plot.Panels = []Panel{latencyPanel(trace), throughputPanel(buckets, span, trace)}
	return plot
}

type tracer func(height func(bucket) float64) string

// latencyPanel runs from 0.1 ms to 10 s, on a logarithmic scale.
func latencyPanel(trace tracer) Panel {
	panel := Panel{Title: "Latency of acknowledged sends"}
	for i, label := range []string{"0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"} {
		panel.Levels = append(panel.Levels, Tick{float64(panelHeight - i*panelHeight/5), label})
	}
	quantile := func(share float64) string {
		return trace(func(b bucket) float64 {
			if len(b.latencies) == 0 {
				return math.NaN()
			}
			slices.Sort(b.latencies)
			latency := b.latencies[int(math.Ceil(share*float64(len(b.latencies))))-1]
			return min(1, max(0, (math.Log10(latency.Seconds())+4)/5))
		})
	}
	panel.Lines = []Line{{"99th percentile", "#8e44ad", quantile(0.99)}, {"median", "#1565c0", quantile(0.5)}}
	return panel
}

func throughputPanel(buckets []bucket, span time.Duration, trace tracer) Panel {
	most := 1
	for _, b := range buckets {
		for _, count := range b.outcomes {
			most = max(most, count)
		}
	}
	step := roundUp(float64(most) / span.Seconds() / 5)
	panel := Panel{Title: "Sends a second"}
	for i := range 6 {
		panel.Levels = append(panel.Levels, Tick{float64(panelHeight - i*panelHeight/5), fmt.Sprintf("%g", float64(i)*step)})
	}
	rate := func(outcome history.Outcome) string {
		return trace(func(b bucket) float64 { return float64(b.outcomes[outcome]) / span.Seconds() / (5 * step) })
	}
	panel.Lines = []Line{
		{"refused", "#c62828", rate(history.Failed)},
		{"unknown", "#ef8f00", rate(history.Unknown)},
		{"acknowledged", "#2e7d32", rate(history.OK)},
	}
	return panel
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(value float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 5} {
			if digit*power >= value {
				return digit * power
			}
		}
	}
}
