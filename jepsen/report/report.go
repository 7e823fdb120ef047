// Package report writes a run's verdicts, plots and faults as one HTML file.
package report

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"os"
	"slices"
	"time"

	"keelmq/jepsen/check"
	"keelmq/jepsen/history"
)

// samplingLag is how late the history may show a new leader.
const samplingLag = 200 * time.Millisecond

//go:embed report.html
var source string

var page = template.Must(template.New("report").Funcs(template.FuncMap{
	"seconds": func(duration time.Duration) string { return fmt.Sprintf("%.2f", duration.Seconds()) },
}).Parse(source))

// Omission is a fault that was asked for and not injected.
type Omission struct {
	Name, Reason string
}

type Page struct {
	Settings string
	History  *history.History
	Verdicts []check.Verdict
	Omitted  []Omission
}

func (p Page) Passed() bool {
	return !slices.ContainsFunc(p.Verdicts, func(verdict check.Verdict) bool { return len(verdict.Anomalies) > 0 })
}

func (p Page) Write(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(page.Execute(file, p), file.Close())
}

// Impact is what clients felt of one fault, or the worst of all faults of a kind.
type Impact struct {
	history.Fault
	Turns, Bites, Elections int
	// The longest times in which no node acknowledged a send, and in which none served a message.
	SendGap, ReadGap time.Duration
	// CatchUp runs from the healing until every node had caught up and served again.
	CatchUp time.Duration
}

func (p Page) Turns() (turns []Impact) {
	var sends, reads, elections []time.Duration
	var term int64
	for _, op := range p.History.Ops {
		if op.Outcome == history.OK && op.Kind == history.Send {
			sends = append(sends, op.Completed)
		} else if op.Outcome == history.OK && op.Batch != nil && len(op.Batch.Messages) > 0 && op.Batch.Next >= op.Batch.Max {
			reads = append(reads, op.Completed)
		} else if op.Status != nil && op.Status.Leader != "" && op.Status.Term > term {
			term, elections = op.Status.Term, append(elections, op.Completed)
		}
	}
	for _, fault := range p.History.Faults {
		before, _ := slices.BinarySearch(elections, fault.Start)
		after, _ := slices.BinarySearch(elections, fault.Recovered+samplingLag)
		turns = append(turns, Impact{
			Elections: after - before,
			Fault:     fault,
			SendGap:   longestGap(sends, fault.Start, fault.Recovered),
			ReadGap:   longestGap(reads, fault.Start, fault.Recovered),
			CatchUp:   fault.Recovered - fault.End,
		})
	}
	return turns
}

func (p Page) Kinds() (kinds []Impact) {
	turns := p.Turns()
	slices.SortStableFunc(turns, func(a, b Impact) int { return cmp.Compare(a.Name, b.Name) })
	for _, turn := range turns {
		if len(kinds) == 0 || kinds[len(kinds)-1].Name != turn.Name {
			kinds = append(kinds, Impact{Fault: turn.Fault})
		}
		kind := &kinds[len(kinds)-1]
		kind.Turns++
		kind.Elections += turn.Elections
		if turn.Bit {
			kind.Bites++
		}
		kind.SendGap, kind.ReadGap = max(kind.SendGap, turn.SendGap), max(kind.ReadGap, turn.ReadGap)
		kind.CatchUp = max(kind.CatchUp, turn.CatchUp)
	}
	return kinds
}

// longestGap measures between the sorted times from start to end.
func longestGap(times []time.Duration, start, end time.Duration) (longest time.Duration) {
	first, _ := slices.BinarySearch(times, start)
	for _, at := range times[first:] {
		if at > end {
			break
		}
		longest, start = max(longest, at-start), at
	}
	return max(longest, end-start)
}
