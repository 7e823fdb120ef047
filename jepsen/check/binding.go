package check

import (
	"slices"

	"keelmq/jepsen/history"
)

// binding returns what is left of a history without the answers that the setup lets the broker
// take back. To that, every rule applies as it does under Raft.
func binding(h *history.History, exposed []*exposure, excused map[sighting]bool) *history.History {
	rest := *h
	rest.Ops = nil
	for _, op := range h.Ops {
		doubtful := slices.ContainsFunc(exposed, func(e *exposure) bool { return e.covers(op) })
		current := !doubtful && op.Node == masterDuring(h, op)
		switch {
		case op.Kind == history.Observe && doubtful, op.Kind == history.MaxOffset && !current:
			continue
		case op.Kind == history.Send && excused[sighting{place{op.Key, op.Value}, op.ID, op, nil}]:
			unknown := *op
			unknown.Outcome, op = history.Unknown, &unknown
		case op.Kind == history.Poll && op.Outcome == history.OK && !current:
			poll, batch := *op, *op.Batch
			batch.Max, batch.Messages = 0, slices.DeleteFunc(slices.Clone(batch.Messages), func(message history.Message) bool {
				return excused[sighting{place{op.Key, message.Offset}, message.ID, op, nil}]
			})
			poll.Batch, op = &batch, &poll
		}
		rest.Ops = append(rest.Ops, op)
	}
	return &rest
}

// masterDuring returns the node that took the writes, or history.AnyNode during a promotion.
func masterDuring(h *history.History, op *history.Op) (node int) {
	for _, setback := range h.Setbacks {
		if setback.Cause != history.Promotion || op.Completed < setback.Since {
			continue
		}
		if op.Invoked < setback.Until {
			return history.AnyNode
		}
		node = setback.Successor
	}
	return node
}

// isStranded is whether a poll began beyond the end of a queue that may have gone back, and was
// led back into it.
func isStranded(op *history.Op, exposed []*exposure) bool {
	batch := op.Batch
	return len(exposed) > 0 && exposed[0].Since < op.Completed && len(batch.Messages) == 0 &&
		op.Value > batch.Max && batch.Min <= batch.Next && batch.Next <= batch.Max
}
