package check

import (
	"strings"
	"time"

	"keelmq/jepsen/history"
)

// life is all that a history says of one message in a topic that is popped.
type life struct {
	sighting
	group string
	send  *history.Op
	// deliveries and acks are in order of completion. The acks are those that may have acted.
	deliveries  []*delivery
	acks        []*history.Op
	deadLetters []sighting
}

// delivery is a lease, and the time until which its consumer may rely on it.
type delivery struct {
	pop     *history.Op
	attempt int64
	until   time.Duration
	// acked is an ack by this consumer that succeeded.
	acked *history.Op
}

func poppedTopics(h *history.History) map[string]bool {
	topics := map[string]bool{}
	for _, op := range attempted(h, history.Pop) {
		topics[op.Key] = true
	}
	return topics
}

func topicOf(queue string) string {
	topic, _, _ := strings.Cut(queue, "/")
	return topic
}

// deadLetterGroup returns whose dead letters a queue holds, or "".
func deadLetterGroup(queue string) string {
	if group, found := strings.CutPrefix(topicOf(queue), "%DLQ%"); found {
		return group
	}
	return ""
}

// lives has the messages that are known to be stored, in the order of their sends.
func lives(l *ledger, popped map[string]bool) (all []*life) {
	byID := map[int64]*life{}
	for _, send := range attempted(l.History, history.Send) {
		for id := send.ID; popped[topicOf(send.Key)] && id < send.ID+int64(send.Count); id++ {
			if seen, stored := l.first.get(id); stored {
				byID[id] = &life{sighting: seen, group: topicOf(send.Key), send: send}
				all = append(all, byID[id])
			}
		}
	}
	deliveries := map[*history.Lease]*delivery{}
	for _, op := range attempted(l.History, history.Pop, history.Extend, history.Ack) {
		for _, lease := range op.Leases {
			m, d := byID[lease.ID], deliveries[lease]
			switch {
			case m == nil || lease.Damaged || !mayHaveActed(op):
			case op.Kind == history.Pop:
				deliveries[lease] = &delivery{pop: op, attempt: lease.Attempt, until: earliest(op)}
				m.deliveries = append(m.deliveries, deliveries[lease])
			case op.Kind == history.Ack:
				if m.acks = append(m.acks, op); op.Outcome == history.OK {
					d.acked = op
				}
			case op.Outcome == history.OK:
				d.until = earliest(op)
			default:
				d.until = min(d.until, earliest(op))
			}
		}
	}
	for _, seen := range l.copies {
		if m := byID[seen.id]; m != nil && deadLetterGroup(seen.queue) == m.group {
			m.deadLetters = append(m.deadLetters, seen)
		}
	}
	return all
}

// mayHaveEnded is whether an ack or a move to the dead letters can have come before op ended.
func (m *life) mayHaveEnded(op *history.Op) bool {
	for _, ack := range m.acks {
		if ack.Invoked < op.Completed {
			return true
		}
	}
	for _, d := range m.deliveries {
		if d.pop.Invoked > op.Completed {
			return false
		}
	}
	return len(m.deadLetters) > 0
}
