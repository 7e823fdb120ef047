package check

import (
	"fmt"
	"time"

	"keelmq/jepsen/history"
)

// Several times what the broker needs under the suite's load, so only growth reaches them.
const (
	maxMemoryBytes = 512 << 20
	maxFiles       = 2000
	// How much longer than retention a node may keep a part of its log. Faults delay its removal.
	maxRetentionLag = 2 * time.Minute
)

func incidents(h *history.History, name string, class history.Class) Verdict {
	verdict := Verdict{Name: name, Summary: fmt.Sprintf("watched through %d faults", len(h.Faults))}
	for _, incident := range h.Incidents {
		if incident.Class == class {
			verdict.add(class, "%s", incident.Text)
		}
	}
	return verdict
}

func resources(h *history.History, expected Expectations) Verdict {
	verdict := Verdict{Name: "resources"}
	var memory, files, log int64
	// For each node, the first status with the log's present start.
	starts := map[int]*history.Op{}
	for _, op := range succeeded(h, history.Observe) {
		status := op.Status
		memory, files, log = max(memory, status.MemoryBytes), max(files, status.Files), max(log, status.LogEnd-status.LogStart)
		if status.MemoryBytes > maxMemoryBytes || status.Files > maxFiles {
			verdict.add(Leak, "%s finds %d MiB of memory and %d descriptors in use", cite(op), status.MemoryBytes>>20, status.Files)
		}
		since := starts[op.Node]
		if since == nil || since.Status.LogStart != status.LogStart || since.Status.Store != status.Store {
			starts[op.Node] = op
		} else if expected.Retention > 0 && op.Invoked-since.Completed > expected.Retention+maxRetentionLag {
			verdict.add(Leak, "%s finds that nothing was removed from the log since %s", cite(op), cite(since))
			starts[op.Node] = op
		}
	}
	verdict.Summary = fmt.Sprintf("a node used at most %d MiB of memory, %d descriptors and %d MiB of log", memory>>20, files, log>>20)
	return verdict
}

// coverage fails a run that was too idle, or too gentle, to show anything.
func coverage(h *history.History, expected Expectations, others []Verdict) Verdict {
	verdict := Verdict{Name: "coverage"}
	for kind, least := range expected.Least {
		if count := len(succeeded(h, kind)); count < least {
			verdict.add(Inconclusive, "%d operations of the kind %q succeeded; at least %d must", count, kind, least)
		}
	}
	for event, least := range expected.LeastEvents {
		count := 0
		for _, other := range others {
			count += other.events[event]
		}
		if count < least {
			verdict.add(Inconclusive, "the count of %q is %d; it must be at least %d", event, count, least)
		}
	}
	bit, bites := map[string]bool{}, 0
	for _, fault := range h.Faults {
		bit[fault.Name] = bit[fault.Name] || fault.Bit
		if fault.Bit {
			bites++
		}
	}
	for name, ever := range bit {
		if !ever {
			verdict.add(Inconclusive, "the fault %s never had an effect", name)
		}
	}
	verdict.Summary = fmt.Sprintf("%d operations; %d of %d faults bit, of %d kinds", len(h.Ops), bites, len(h.Faults), len(bit))
	return verdict
}
