package check

import (
	"cmp"
	"slices"
	"strings"

	"keelmq/jepsen/history"
)

// generation is the copies of a message that one queue has with one reconsume count.
type generation struct {
	id, reconsumed int64
	queue          string
}

// retries checks that send-backs and their copies correspond one to one.
func retries(l *ledger) Verdict {
	ops := attempted(l.History, history.SendBack)
	if len(ops) == 0 {
		return Verdict{}
	}
	verdict := Verdict{Name: "retries"}
	var order []generation
	causes := map[generation][]*history.Op{}
	for _, op := range ops {
		key := generation{op.ID, op.Value, op.Key}
		if !mayHaveActed(op) {
			continue
		}
		if causes[key] == nil {
			order = append(order, key)
		}
		causes[key] = append(causes[key], op)
	}
	// The nth copy to be seen cannot come before the nth send-back to fall due.
	for _, ops := range causes {
		slices.SortFunc(ops, func(a, b *history.Op) int { return cmp.Compare(earliest(a), earliest(b)) })
	}
	found, clocks, popped := map[generation]int{}, clocksOf(l.History), poppedTopics(l.History)
	for _, seen := range l.copies {
		if seen.queue == abandonedQueue || popped[deadLetterGroup(seen.queue)] {
			continue
		}
		key := generation{seen.id, seen.copy.Reconsumed, seen.queue}
		if found[key]++; found[key] > len(causes[key]) {
			verdict.add(ExtraCopy, "%s returned copy %d of message %d with reconsume count %d at %v, for %d send-backs",
				cite(seen.op), found[key], seen.id, key.reconsumed, seen.place, len(causes[key]))
			continue
		}
		// A clock that any of them met may have brought this copy forward.
		first := slices.MinFunc(causes[key], func(a, b *history.Op) int { return cmp.Compare(a.Invoked, b.Invoked) })
		cause := causes[key][found[key]-1]
		if lead, early := clocks.early(first, earliest(cause), seen.op); early {
			verdict.add(Early, "%s returned message %d, from %s, %v early", cite(seen.op), seen.id, cite(cause), lead)
		}
		l.checkOrigin(seen, &verdict)
	}
	spots := l.blindSpots()
	for _, key := range order {
		owed := slices.DeleteFunc(causes[key], func(op *history.Op) bool { return !l.awaited(op) })
		for _, op := range owed[min(found[key], len(owed)):] {
			if !spots.excuse(&verdict, key.queue) {
				verdict.add(Undelivered, "%s has %d copies of message %d with reconsume count %d, for %d send-backs such as %s",
					key.queue, found[key], key.id, key.reconsumed, len(owed), cite(op))
			}
		}
	}
	return verdict.summarize(Retries, DeadLetters)
}

func (l *ledger) checkOrigin(seen sighting, verdict *Verdict) {
	if strings.HasPrefix(seen.queue, "%DLQ%") {
		verdict.count(DeadLetters)
	} else {
		verdict.count(Retries)
	}
	send, sent := l.sends.get(seen.id)
	if !sent || !strings.HasPrefix(send.Key, seen.copy.OriginTopic+"/") || seen.copy.OriginPosition != send.Position {
		verdict.add(WrongOrigin, "%s traces message %d at %v to topic %q and position %d, where it was not sent",
			cite(seen.op), seen.id, seen.place, seen.copy.OriginTopic, seen.copy.OriginPosition)
	}
}
