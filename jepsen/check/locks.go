package check

import (
	"slices"
	"time"

	"keelmq/jepsen/history"
)

// The broker times a lock on a monotonic clock like ours, in whole milliseconds.
const lockTolerance = 2 * time.Millisecond

// tenure is a grant, and the time until which its client may rely on it.
type tenure struct {
	grant *history.Op
	end   time.Duration
}

// locks checks that no two clients could rely on one lock at once. A grant holds for its life from
// when it was asked for, or until its client next asks to unlock. An unlock from before the grant
// must not end it, however late it arrives, and no wall clock matters.
func locks(h *history.History) Verdict {
	ops := attempted(h, history.Lock, history.Unlock)
	if len(ops) == 0 {
		return Verdict{}
	}
	verdict := Verdict{Name: "locks"}
	// By lock, the tenures that may still last, with the newest at the end.
	recent := map[string][]tenure{}
	for _, next := range tenures(ops) {
		verdict.count(Grants)
		op, earlier := next.grant, recent[next.grant.Key]
		if len(earlier) > 0 {
			if last := earlier[len(earlier)-1]; last.grant.ID != op.ID && op.Completed < last.grant.Invoked+last.grant.Delay {
				verdict.count(Unlocks)
			} else if last.grant.ID != op.ID && last.end == fullLife(last.grant) {
				verdict.count(Lapses)
			}
		}
		earlier = slices.DeleteFunc(earlier, func(t tenure) bool { return t.end <= op.Completed })
		// A grant whose reply was slow may have come and gone before the other.
		rival := slices.IndexFunc(earlier, func(t tenure) bool { return t.grant.ID != op.ID && t.grant.Completed < next.end })
		if rival >= 0 {
			held := earlier[rival]
			verdict.add(TwoHolders, "%s gave %s to client %d, but %s had given it to client %d until %.3f s",
				cite(op), op.Key, op.ID, cite(held.grant), held.grant.ID, held.end.Seconds())
		}
		recent[op.Key] = append(earlier, next)
	}
	return verdict.summarize(Grants, Unlocks, Lapses)
}

func fullLife(grant *history.Op) time.Duration {
	return grant.Invoked + grant.Delay - lockTolerance
}

// tenures are in order of completion. Each client has one lock, and one request under way at a time.
func tenures(ops []*history.Op) (all []tenure) {
	nextUnlock := map[int64]*history.Op{}
	for i := len(ops) - 1; i >= 0; i-- {
		op := ops[i]
		if op.Kind == history.Unlock && op.Outcome != history.Failed {
			nextUnlock[op.ID] = op
		} else if op.Kind == history.Lock && op.Outcome == history.OK {
			end := fullLife(op)
			if unlock := nextUnlock[op.ID]; unlock != nil {
				end = min(end, unlock.Invoked)
			}
			all = append(all, tenure{op, end})
		}
	}
	slices.Reverse(all)
	return all
}
