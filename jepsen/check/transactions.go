package check

import (
	"slices"

	"keelmq/jepsen/history"
)

const abandonedQueue = "TRANS_CHECK_MAX_TIME_TOPIC/0"

// transaction is all that a history says about one half message.
type transaction struct {
	half      *history.Op
	decisions []*history.Op
	// The first reads of it in its own queue and among the abandoned, or nil.
	delivery, abandonment *history.Op
}

// transactions checks that each has one ending, which somebody chose, and that it is kept to.
// That a commit delivers only once is for integrity to check.
func transactions(l *ledger, expected Expectations) Verdict {
	halves := attempted(l.History, history.Prepare)
	if len(halves) == 0 {
		return Verdict{}
	}
	verdict := Verdict{Name: "transactions"}
	clocks, spots := clocksOf(l.History), l.blindSpots()
	// mention judges a check-back or an abandonment, which comes some time after the first check is due.
	mention := func(id int64, op *history.Op, event Event) {
		verdict.count(event)
		half, sent := l.sends.get(id)
		if !sent || half.Kind != history.Prepare || !mayHaveActed(half) {
			verdict.add(Phantom, "%s has message %d, which is no stored half message", cite(op), id)
			return
		}
		due := earliest(half)
		if event == Abandonments {
			due += expected.GivingUpTime
		}
		if lead, early := clocks.early(half, due, op); early {
			verdict.add(Early, "%s has message %d, from %s, %v early", cite(op), id, cite(half), lead)
		}
	}
	for _, op := range succeeded(l.History, history.Ask) {
		mention(op.ID, op, CheckBacks)
	}
	abandoned := map[int64]*history.Op{}
	for _, seen := range l.copies {
		if seen.queue != abandonedQueue {
			continue
		}
		mention(seen.id, seen.op, Abandonments)
		if abandoned[seen.id] != nil {
			verdict.add(ExtraCopy, "%s returned message %d, abandoned for a second time, at %v", cite(seen.op), seen.id, seen.place)
		}
		abandoned[seen.id] = seen.op
	}
	decisions := byID(l.History, history.Commit, history.Rollback)
	for _, half := range halves {
		seen, _ := l.first.get(half.ID)
		t := transaction{half, decisions[half.ID], seen.op, abandoned[half.ID]}
		t.checkEnding(&verdict)
		t.checkNotLost(l, spots, &verdict)
		if t.delivery != nil && expected.Retention > 0 && half.Delay > expected.Retention {
			verdict.count(LongCommits)
		}
	}
	return verdict.summarize(Commits, LongCommits, Rollbacks, SecondDecisions, CheckBacks, Abandonments)
}

func (t transaction) find(matches func(*history.Op) bool) *history.Op {
	if index := slices.IndexFunc(t.decisions, matches); index >= 0 {
		return t.decisions[index]
	}
	return nil
}

func (t transaction) confirmed(kind history.Kind) *history.Op {
	return t.find(func(op *history.Op) bool { return op.Kind == kind && op.Outcome == history.OK })
}

func (t transaction) checkEnding(verdict *Verdict) {
	id, commit, rollback := t.half.ID, t.confirmed(history.Commit), t.confirmed(history.Rollback)
	if t.delivery != nil {
		verdict.count(Commits)
		commit = t.delivery
		cause := t.find(func(op *history.Op) bool {
			return op.Kind == history.Commit && mayHaveActed(op) && op.Invoked < t.delivery.Completed
		})
		if cause == nil {
			verdict.add(RevokedRead, "%s returned message %d, which nobody had committed", cite(t.delivery), id)
			return
		}
	}
	if rollback != nil {
		verdict.count(Rollbacks)
	}
	endings := slices.DeleteFunc([]*history.Op{commit, rollback, t.abandonment}, func(op *history.Op) bool { return op == nil })
	if len(endings) > 1 {
		verdict.add(TwoEndings, "transaction %d ended in one way for %s, and in another for %s", id, cite(endings[0]), cite(endings[1]))
	}
}

func (t transaction) checkNotLost(l *ledger, spots blindSpots, verdict *Verdict) {
	id, ended := t.half.ID, t.delivery != nil || t.abandonment != nil
	if commit := t.confirmed(history.Commit); commit != nil && t.delivery == nil {
		if !spots.excuse(verdict, t.half.Key) {
			verdict.add(Undelivered, "message %d never came, although %s succeeded", id, cite(commit))
		}
		return
	}
	rolledBack := t.find(func(op *history.Op) bool { return op.Kind == history.Rollback && mayHaveActed(op) }) != nil
	if l.awaited(t.half) && !ended && !rolledBack {
		if !spots.excuse(verdict, t.half.Key, abandonedQueue) {
			verdict.add(Forgotten, "transaction %d, from %s, was never committed, rolled back or abandoned", id, cite(t.half))
		}
		return
	}
	for _, refusal := range t.decisions {
		switch {
		case !refusal.Closed:
		case t.find(func(op *history.Op) bool { return mayHaveActed(op) && op.Invoked < refusal.Completed }) != nil:
			verdict.count(SecondDecisions)
		case t.abandonment == nil && !spots.excuse(verdict, abandonedQueue):
			verdict.add(Forgotten, "%s found transaction %d closed, although nothing had ended it", cite(refusal), id)
		}
	}
}
