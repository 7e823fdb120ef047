package check

import (
	"fmt"
	"time"

	"keelmq/jepsen/history"
)

// The broker keeps time in milliseconds, on a clock that may be slewed against ours.
const clockTolerance = 100 * time.Millisecond

// drained is what one replica held of one queue at the end.
type drained struct {
	// expired is where the replica said that the queue starts.
	expired int64
	// end follows the last message read.
	end int64
	ids table[claim]
}

func (d *drained) holds(seen sighting) bool {
	there, read := d.ids.get(seen.offset)
	return read && there.id == seen.id
}

type replicaQueue struct {
	node  int
	queue string
}

func drains(h *history.History) map[replicaQueue]*drained {
	all := map[replicaQueue]*drained{}
	for _, op := range succeeded(h, history.Drain) {
		key := replicaQueue{op.Node, op.Key}
		if all[key] == nil {
			all[key] = &drained{ids: table[claim]{}}
		}
		replica := all[key]
		replica.expired = max(replica.expired, op.Batch.Min)
		for _, message := range op.Batch.Messages {
			replica.ids.set(message.Offset, claim{message.ID, op})
			replica.end = max(replica.end, message.Offset+1)
		}
	}
	return all
}

// durability checks that whatever was acknowledged or read is, at the end, in the same place on
// every replica, unless retention took it when it was old enough.
func durability(l *ledger, expected Expectations) Verdict {
	verdict := Verdict{Name: "durability"}
	final := drains(l.History)
	var lost []sighting
	// For each queue, the first and last acknowledged send that survived.
	survivors := map[string][2]*history.Op{}
	judged := places[claim]{}
	acknowledged, kept := 0, 0
	l.eachSighting(func(seen sighting) {
		isAck := seen.op.Kind == history.Send
		if !isAck {
			// Many reads of one message are judged once.
			if before, known := judged.get(seen.place); known && before.id == seen.id {
				return
			}
			judged.set(seen.place, claim{seen.id, seen.op})
		}
		last, _ := l.last.get(seen.place)
		gone, missingOn, present := last.id != seen.id, -1, false
		for node := range expected.Nodes {
			replica := final[replicaQueue{node, seen.queue}]
			switch {
			case replica != nil && replica.holds(seen):
				present = true
			case replica != nil && seen.offset < replica.expired:
			case replica != nil && seen.offset < replica.end:
				gone = true
			default:
				missingOn = node
			}
		}
		switch {
		case !isAck && gone:
			verdict.add(DirtyRead, "%s returned message %d at %v, which later was not there", cite(seen.op), seen.id, seen.place)
		case !isAck:
			return
		case gone:
			lost = append(lost, seen)
		case missingOn >= 0:
			verdict.add(Unseen, "n%d never served message %d at %v, from %s", missingOn, seen.id, seen.place, cite(seen.op))
		default:
			span := survivors[seen.queue]
			if span[0] == nil {
				span[0] = seen.op
			}
			survivors[seen.queue] = [2]*history.Op{span[0], seen.op}
		}
		if isAck {
			acknowledged++
			if present {
				kept++
			}
		}
	})
	for _, seen := range lost {
		verdict.add(LostWrite, "message %d at %v, acknowledged by %s, is gone from the %s of the queue",
			seen.id, seen.place, cite(seen.op), part(seen.op, survivors[seen.queue]))
	}
	checkExpiry(l, expected.Retention, &verdict)
	verdict.Summary = fmt.Sprintf("%d messages acknowledged, %d of them still retained at the end", acknowledged, kept)
	return verdict
}

func part(lost *history.Op, survivors [2]*history.Op) string {
	switch {
	case survivors[0] == nil || lost.Completed > survivors[1].Completed:
		return "tail"
	case lost.Completed < survivors[0].Completed:
		return "prefix"
	default:
		return "middle"
	}
}

// checkExpiry looks at each message when a queue is first said to start after it.
func checkExpiry(l *ledger, retention time.Duration, verdict *Verdict) {
	skewed := clocksOf(l.History)
	starts := map[string]int64{}
	for _, op := range succeeded(l.History, history.Poll, history.Drain) {
		for ; starts[op.Key] < min(op.Batch.Min, l.ends[op.Key]); starts[op.Key]++ {
			at := place{op.Key, starts[op.Key]}
			seen, known := l.last.get(at)
			send, _ := l.sends.get(seen.id)
			if !known || send == nil {
				continue
			}
			// It was stored after its send began and removed before this poll ended.
			if !skewed.mayHaveExpired(send, op, retention) {
				verdict.add(EarlyExpiry, "%s says that message %d at %v is gone, at an age of %.1f s",
					cite(op), seen.id, at, (op.Completed - send.Invoked).Seconds())
			}
		}
	}
}
