package check

import (
	"fmt"
	"slices"
	"sort"

	"keelmq/jepsen/history"
)

// members returns the statuses of nodes that take part in Raft. A node that is starting or
// waiting for admission reports no term yet.
func members(h *history.History) []*history.Op {
	return slices.DeleteFunc(succeeded(h, history.Observe), func(op *history.Op) bool { return op.Status.Role == "joining" })
}

// replicas checks that nodes agree on every byte of a record, and on their state at an index.
func replicas(l *ledger) Verdict {
	verdict := Verdict{Name: "replicas"}
	type version struct {
		claim
		sum uint32
	}
	records, compared := places[version]{}, 0
	for _, op := range succeeded(l.History, history.Poll, history.Drain) {
		for _, message := range op.Batch.Messages {
			at := place{op.Key, message.Offset}
			switch first, known := records.get(at); {
			case message.Damaged:
			case !known || first.id != message.ID:
				records.set(at, version{claim{message.ID, op}, message.Sum})
			case first.sum != message.Sum:
				verdict.add(Divergence, "the record at %v differs between %s and %s", at, cite(first.op), cite(op))
			default:
				compared++
			}
		}
	}
	states, matched := map[int64]*history.Op{}, 0
	for _, op := range members(l.History) {
		switch first := states[op.Status.Applied]; {
		case first == nil:
			states[op.Status.Applied] = op
		case first.Status.Digest != op.Status.Digest:
			verdict.add(Divergence, "the state at index %d differs between %s and %s", op.Status.Applied, cite(first), cite(op))
		case first.Node != op.Node:
			matched++
		}
	}
	verdict.Summary = fmt.Sprintf("%d records compared with earlier reads, %d states with other nodes'", compared, matched)
	return verdict
}

// elections checks what nodes say of terms. Votes cannot be seen from outside, but a node that
// votes twice has forgotten its term, or makes a second leader.
func elections(h *history.History, expected Expectations) Verdict {
	if !expected.Raft() {
		return Verdict{}
	}
	verdict := Verdict{Name: "elections"}
	leaders, terms := map[int64]*history.Op{}, floors{}
	var working []*history.Op
	for _, op := range members(h) {
		status, store := op.Status, fmt.Sprint(op.Node, "/", op.Status.Store)
		if earlier, found := terms[store].contradicts(status.Term, op); found {
			verdict.add(TermRegression, "%s gives term %d, but %s gave %d", cite(op), status.Term, cite(earlier.op), earlier.value)
		}
		terms.raise(store, status.Term, op)
		if status.Leader == "" {
			continue
		}
		if first := leaders[status.Term]; first == nil {
			leaders[status.Term] = op
			working = append(working, op)
		} else if first.Status.Leader != status.Leader {
			verdict.add(TwoLeaders, "term %d is led by %s for %s, and by %s for %s",
				status.Term, first.Status.Leader, cite(first), status.Leader, cite(op))
		}
	}
	if sends := succeeded(h, history.Send); len(h.Faults) == 0 && len(sends) > 0 {
		// The run's last restart comes after its last poll, and has an election of its own.
		end := sends[0].Completed
		for _, op := range succeeded(h, history.Poll) {
			end = op.Invoked
		}
		for _, op := range working {
			if sends[0].Completed < op.Invoked && op.Completed < end {
				verdict.add(NeedlessElection, "%s shows a new term, %d, although there was no fault", cite(op), op.Status.Term)
			}
		}
	}
	verdict.Summary = fmt.Sprintf("%d terms with a leader", len(leaders)) + checkStalls(h, &verdict)
	return verdict
}

// checkStalls lets a lone or rare election pass. A busy machine can starve one broker without
// the suite noticing, but a broker that cannot sit out a stall fails to again and again.
func checkStalls(h *history.History, verdict *Verdict) (summary string) {
	stalls, elections := 0, 0
	for _, fault := range h.Faults {
		for _, stall := range fault.Stalls {
			stalls++
			if stall.Elected {
				elections++
			}
		}
	}
	if stalls == 0 {
		return ""
	}
	summary = fmt.Sprintf("%d elections in %d short stalls of the leader's disk", elections, stalls)
	if elections > max(1, stalls/10) {
		verdict.add(NeedlessElection, "%s", summary)
	}
	return "; " + summary
}

// freshness checks that no answer comes from a node that cannot know it to be current.
func freshness(l *ledger, expected Expectations) Verdict {
	verdict := Verdict{Name: "freshness"}
	ends := floors{}
	for _, op := range succeeded(l.History, history.Send, history.Poll, history.Drain, history.MaxOffset) {
		switch op.Kind {
		case history.Send:
			ends.raise(op.Key, op.Value+int64(op.Count), op)
		case history.MaxOffset:
			if earlier, found := ends[op.Key].contradicts(op.Value, op); found {
				verdict.add(StaleOffset, "%s ends %s at %d, but %s had shown %d", cite(op), op.Key, op.Value, cite(earlier.op), earlier.value)
			}
			ends.raise(op.Key, op.Value, op)
		default:
			ends.raise(op.Key, op.Batch.Max, op)
		}
	}
	answers := succeeded(l.History, history.Send, history.Write, history.Read, history.MaxOffset,
		history.Lock, history.Schedule, history.Recall, history.Prepare, history.Commit, history.Rollback, history.SendBack)
	if expected.Classic {
		// A master or a slave answers all else by itself.
		answers = succeeded(l.History, history.Send)
	}
	for _, outage := range l.Outages {
		first := sort.Search(len(answers), func(i int) bool { return answers[i].Completed > outage.Start })
		for _, op := range answers[first:] {
			if op.Completed >= outage.End {
				break
			}
			if op.Invoked > outage.Start && slices.Contains(outage.Nodes, op.Node) {
				verdict.add(NoQuorum, "%s succeeded while the node could reach no quorum", cite(op))
			}
		}
	}
	verdict.Summary = fmt.Sprintf("%d maximum offsets, %d spells without a quorum", len(succeeded(l.History, history.MaxOffset)), len(l.Outages))
	return verdict
}
