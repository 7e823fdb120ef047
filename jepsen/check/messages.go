package check

import (
	"fmt"
	"strings"

	"keelmq/jepsen/history"
)

// integrity checks that messages and places correspond one to one, and that nothing else is served.
func integrity(l *ledger) Verdict {
	verdict := Verdict{Name: "integrity"}
	for _, op := range l.Ops {
		for _, message := range messagesOf(op) {
			if message.Damaged {
				verdict.add(Damage, "%s returned a damaged or misplaced message at %v", cite(op), place{op.Key, message.Offset})
			}
		}
		for _, lease := range leasesFrom(op) {
			if lease.Damaged {
				verdict.add(Damage, "%s returned a damaged or misplaced message at %v", cite(op), place{lease.Queue, lease.Offset})
			}
		}
	}
	sightings, copies := 0, map[place]bool{}
	l.eachSighting(func(seen sighting) {
		sightings++
		if last, _ := l.last.get(seen.place); last.id != seen.id {
			verdict.add(InconsistentOffset, "%v is message %d for %s, but message %d for %s",
				seen.place, seen.id, cite(seen.op), last.id, cite(last.op))
		}
		send, _ := l.sends.get(seen.id)
		first, _ := l.first.get(seen.id)
		switch {
		case seen.copy != nil:
		case send == nil || send.Invoked > seen.op.Completed || !isDestination(send, seen.queue):
			verdict.add(Phantom, "%s returned message %d at %v, which nobody had sent there", cite(seen.op), seen.id, seen.place)
		case send.Outcome == history.Failed:
			verdict.add(AbortedRead, "%s returned message %d at %v, although %s failed with %q",
				cite(seen.op), seen.id, seen.place, cite(send), send.Error)
		case first.place != seen.place && send.Retried:
			copies[seen.place] = true
		case first.place != seen.place:
			verdict.add(Duplicate, "message %d is at %v for %s, and at %v for %s",
				seen.id, first.place, cite(first.op), seen.place, cite(seen.op))
		}
	})
	verdict.Summary = fmt.Sprintf("%d sightings of %d messages; %d copies due to clients' retries", sightings, l.count, len(copies))
	return verdict
}

// isDestination lets a client that retries choose any queue of its topic.
func isDestination(send *history.Op, queue string) bool {
	if queue == send.Key {
		return true
	}
	topic, _, _ := strings.Cut(send.Key, "/")
	return (send.Retried || send.Keyed) && strings.HasPrefix(queue, topic+"/")
}

// order checks that offsets follow real time, and that a batch is stored whole and in one piece.
func order(l *ledger) Verdict {
	verdict := Verdict{Name: "order"}
	ends := floors{}
	for _, op := range succeeded(l.History, history.Send) {
		ends.raise(op.Key, op.Value+int64(op.Count), op)
	}
	sends, batches := 0, 0
	for _, op := range l.Ops {
		// A repeated send rightly gets an old offset.
		if op.Kind != history.Send || op.Keyed {
			continue
		}
		start, stored := l.startOf(op)
		if !stored {
			continue
		}
		sends++
		if earlier, found := ends[start.queue].contradicts(start.offset, op); found {
			verdict.add(SendOrder, "%s was stored at %v, although %s had got offset %d", cite(op), start, cite(earlier.op), earlier.value-1)
		}
		if op.Count > 1 {
			batches++
			l.checkBatch(op, start, &verdict)
		}
	}
	verdict.Summary = fmt.Sprintf("%d stored sends, %d of them batches", sends, batches)
	return verdict
}

// startOf returns where a send's first message must be, going by any message of it that was seen.
func (l *ledger) startOf(send *history.Op) (place, bool) {
	for i := range int64(send.Count) {
		if seen, found := l.first.get(send.ID + i); found {
			return place{seen.queue, seen.offset - i}, true
		}
	}
	return place{}, false
}

func (l *ledger) checkBatch(send *history.Op, start place, verdict *Verdict) {
	for i := range int64(send.Count) {
		due := place{start.queue, start.offset + i}
		occupant, occupied := l.last.get(due)
		seen, found := l.first.get(send.ID + i)
		if occupied && occupant.id != send.ID+i || found && seen.place != due || due.offset < 0 {
			verdict.add(SplitBatch, "message %d of the batch of %s is not at %v", i, cite(send), due)
			return
		}
	}
}

// polls checks each answer by itself: it must lead its consumer to the very next message.
func polls(h *history.History, exposed []*exposure) Verdict {
	verdict := Verdict{Name: "polls"}
	ops := succeeded(h, history.Poll, history.Drain)
	for _, op := range ops {
		if isStranded(op, exposed) {
			continue
		}
		due := op.Value
		for i, message := range op.Batch.Messages {
			switch {
			case message.Damaged:
				message.Offset = due
			case message.Offset < due:
				verdict.add(PollRewind, "%s of %s returned offset %d where %d was due", cite(op), op.Key, message.Offset, due)
			case message.Offset > due && i == 0:
				verdict.add(PollSkip, "%s of %s returned offset %d where %d was due", cite(op), op.Key, message.Offset, due)
			case message.Offset > due:
				verdict.add(Hole, "%s of %s has nothing from offset %d to %d", cite(op), op.Key, due, message.Offset)
			}
			due = message.Offset + 1
		}
		if len(op.Batch.Messages) == 0 {
			due = max(due, op.Batch.Min)
		}
		if op.Batch.Next < due {
			verdict.add(PollRewind, "%s of %s leads back to offset %d from %d", cite(op), op.Key, op.Batch.Next, due)
		} else if op.Batch.Next > due {
			verdict.add(PollSkip, "%s of %s leads on to offset %d from %d", cite(op), op.Key, op.Batch.Next, due)
		}
	}
	verdict.Summary = fmt.Sprintf("%d polls", len(ops))
	return verdict
}

// deliveries checks that the stock consumer got all that the stock producer had acknowledged.
func deliveries(l *ledger) Verdict {
	delivered, count := map[int64]bool{}, 0
	for _, op := range succeeded(l.History, history.Deliver) {
		for _, message := range op.Batch.Messages {
			delivered[message.ID] = true
			count++
		}
	}
	var verdict Verdict
	sent := 0
	for _, op := range succeeded(l.History, history.Send) {
		if !op.Retried {
			continue
		}
		sent++
		verdict.Name = "stock clients"
		if !delivered[op.ID] {
			verdict.add(Undelivered, "message %d at %v, from %s, was never delivered", op.ID, place{op.Key, op.Value}, cite(op))
		}
	}
	verdict.Summary = fmt.Sprintf("%d messages acknowledged, %d delivered, %d deliveries repeated", sent, len(delivered), count-len(delivered))
	return verdict
}
