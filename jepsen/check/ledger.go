package check

import (
	"fmt"

	"keelmq/jepsen/history"
)

// place is where a message is stored.
type place struct {
	queue  string
	offset int64
}

func (p place) String() string {
	return fmt.Sprintf("%s@%d", p.queue, p.offset)
}

// sighting is a claim, by an acknowledgement or a read, that a message is at a place.
type sighting struct {
	place
	id int64
	op *history.Op
	// copy is set if the broker made the record from another with the same id.
	copy *history.Copy
}

// claim is a sighting whose place is known from elsewhere.
type claim struct {
	id int64
	op *history.Op
}

// ledger is what a history says about messages, indexed for the checkers.
type ledger struct {
	*history.History
	// sends has the send of each message, whatever its outcome. Of several, it has the earliest
	// that may have stored it.
	sends table[*history.Op]
	// first has the first sighting of each message.
	first table[sighting]
	// last has the last sighting at each place, which is taken for what is there now.
	last places[claim]
	// ends has, for each queue, the offset after the highest sighting.
	ends map[string]int64
	// count is how many messages were sighted.
	count int
	// copies has the first sighting of each copy. They are not in first.
	copies []sighting
}

func newLedger(h *history.History) *ledger {
	l := &ledger{History: h, sends: table[*history.Op]{}, first: table[sighting]{}, last: places[claim]{}, ends: map[string]int64{}}
	for _, op := range attempted(h, history.Send, history.Schedule, history.Prepare) {
		for id := op.ID; id < op.ID+int64(op.Count); id++ {
			if other, known := l.sends.get(id); !known || !mayHaveActed(other) {
				l.sends.set(id, op)
			}
		}
	}
	l.eachSighting(func(seen sighting) {
		if seen.copy != nil {
			if _, known := l.last.get(seen.place); !known {
				l.copies = append(l.copies, seen)
			}
		} else if _, known := l.first.get(seen.id); !known {
			l.first.set(seen.id, seen)
			l.count++
		}
		if seen.offset >= l.ends[seen.queue] {
			l.ends[seen.queue] = seen.offset + 1
		}
		l.last.set(seen.place, claim{seen.id, seen.op})
	})
	return l
}

// eachSighting goes in order of completion, and leaves out damaged messages.
func (l *ledger) eachSighting(visit func(sighting)) {
	for _, op := range l.Ops {
		for i := int64(0); op.Kind == history.Send && op.Outcome == history.OK && i < int64(op.Count); i++ {
			visit(sighting{place{op.Key, op.Value + i}, op.ID + i, op, nil})
		}
		for _, message := range messagesOf(op) {
			if !message.Damaged {
				visit(sighting{place{op.Key, message.Offset}, message.ID, op, message.Copy})
			}
		}
		for _, lease := range leasesFrom(op) {
			if !lease.Damaged {
				visit(sighting{place{lease.Queue, lease.Offset}, lease.ID, op, nil})
			}
		}
	}
}

func messagesOf(op *history.Op) []history.Message {
	if op.Outcome != history.OK || op.Batch == nil {
		return nil
	}
	return op.Batch.Messages
}

func leasesFrom(op *history.Op) []*history.Lease {
	if op.Outcome != history.OK || op.Kind != history.Pop {
		return nil
	}
	return op.Leases
}
