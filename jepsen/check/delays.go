package check

import (
	"slices"

	"keelmq/jepsen/history"
)

// delays checks that each delayed message comes, and not early, unless it was recalled. That it
// comes only once, and not after a refusal, is for integrity to check.
func delays(l *ledger, expected Expectations) Verdict {
	schedules := attempted(l.History, history.Schedule)
	if len(schedules) == 0 {
		return Verdict{}
	}
	verdict := Verdict{Name: "delays"}
	recallsOf, clocks, spots := byID(l.History, history.Recall), clocksOf(l.History), l.blindSpots()
	for _, op := range schedules {
		seen, delivered := l.first.get(op.ID)
		recalls := recallsOf[op.ID]
		if delivered {
			verdict.count(Deliveries)
			if expected.Retention > 0 && op.Delay > expected.Retention {
				verdict.count(LongDeliveries)
			}
			if lead, early := clocks.early(op, earliest(op), seen.op); early {
				verdict.add(Early, "%s returned message %d, from %s, %v early", cite(seen.op), op.ID, cite(op), lead)
			}
		} else if l.awaited(op) && !slices.ContainsFunc(recalls, mayHaveActed) && !spots.excuse(&verdict, op.Key) {
			verdict.add(Undelivered, "message %d, delayed %v by %s, never came", op.ID, op.Delay, cite(op))
		}
		for i, recall := range recalls {
			_, premature := clocks.early(op, earliest(op), recall)
			switch {
			case recall.Outcome == history.OK && delivered:
				verdict.add(RevokedRead, "%s returned message %d, although %s succeeded", cite(seen.op), op.ID, cite(recall))
			case recall.Outcome == history.OK:
				verdict.count(Recalls)
			case recall.Closed && premature && !slices.ContainsFunc(recalls[:i], mayHaveActed):
				verdict.add(Forgotten, "%s did not find message %d, which was neither due nor recalled", cite(recall), op.ID)
			}
		}
	}
	return verdict.summarize(Deliveries, LongDeliveries, Recalls)
}

func mayHaveActed(op *history.Op) bool {
	return op.Outcome != history.Failed
}
