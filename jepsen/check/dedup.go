package check

import "keelmq/jepsen/history"

// dedup checks that every acknowledgement of a message names one record. That its queue holds it
// once, and at the offset acknowledged, is for integrity and durability to check.
func dedup(h *history.History) Verdict {
	var verdict Verdict
	first, doubted := map[int64]*history.Op{}, map[int64]bool{}
	for _, op := range attempted(h, history.Send) {
		if !op.Keyed {
			continue
		}
		verdict.Name = "de-duplication"
		if op.Outcome != history.OK {
			doubted[op.ID] = doubted[op.ID] || op.Outcome == history.Unknown
			continue
		}
		if doubted[op.ID] {
			verdict.count(UnknownRepeats)
			delete(doubted, op.ID)
		}
		original := first[op.ID]
		if original == nil {
			first[op.ID] = op
			continue
		}
		verdict.count(Repeats)
		if op.Key != original.Key || op.Value != original.Value || op.Position != original.Position {
			verdict.add(OtherReceipt, "message %d is at %v, position %d, for %s, but at %v, position %d, for %s", op.ID,
				place{original.Key, original.Value}, original.Position, cite(original), place{op.Key, op.Value}, op.Position, cite(op))
		}
	}
	return verdict.summarize(Repeats, UnknownRepeats)
}
