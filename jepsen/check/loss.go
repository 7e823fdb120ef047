package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/history"
)

// The broker's defaults, which the suite leaves as they are.
const (
	commitInterval   = 200 * time.Millisecond
	flushInterval    = 500 * time.Millisecond
	thoroughInterval = 10 * time.Second
	leastFlushBytes  = 4 * 4096
	// workTime is allowed for a write, a sync or a transfer that has fallen due, on a busy machine.
	workTime = time.Second
)

// exposure is the part of a node's past that a setback may take.
type exposure struct {
	history.Setback
	// Nothing that was seen before oldest may go, and less than leastFlushBytes of what was seen
	// before recent.
	oldest, recent time.Duration
	lost           []casualty
}

// exposures has one entry for each setback that may cost anything in this setup.
func exposures(h *history.History, setup history.Setup) (all []*exposure) {
	var unwritten time.Duration
	if setup.Pool {
		unwritten = commitInterval
	}
	for _, setback := range h.Setbacks {
		var usual, longest time.Duration
		switch {
		case setback.Cause == history.Promotion:
		case setback.Cause == history.PowerCut && setup.AsyncFlush:
			usual, longest = unwritten+flushInterval, unwritten+thoroughInterval+flushInterval
		case setup.Pool:
			usual, longest = unwritten, unwritten
		default:
			continue
		}
		all = append(all, &exposure{
			Setback: setback,
			oldest:  reachBack(h, setback.Since, longest+workTime),
			recent:  reachBack(h, setback.Since, usual+workTime),
		})
	}
	return all
}

// reachBack goes back from a moment by a span, in which the time that a disk was held does not count.
func reachBack(h *history.History, from, span time.Duration) time.Duration {
	for i := len(h.Faults) - 1; i >= 0; i-- {
		if fault := h.Faults[i]; fault.HeldDisk && fault.Start < from && from-span < fault.End {
			from, span = fault.Start, span-max(0, from-fault.End)
		}
	}
	return from - span
}

func (e *exposure) covers(op *history.Op) bool {
	return op.Node == e.Node && e.oldest < op.Completed && op.Invoked < e.Until
}

// casualty is a message that was seen and is gone.
type casualty struct {
	// sightings are in order of completion.
	sightings []sighting
	send      *history.Op
}

func (c casualty) acknowledged() bool {
	return c.send.Outcome == history.OK
}

// casualties also returns how far each node had shown the messages that stayed: by queue, and
// for acknowledged ones by physical offset.
func casualties(l *ledger) (gone []casualty, offsets, positions floors) {
	ends := map[string]int64{}
	for _, op := range succeeded(l.History, history.Drain) {
		ends[op.Key] = max(ends[op.Key], op.Batch.Max)
	}
	offsets, positions = floors{}, floors{}
	indexOf, stayed := map[int64]int{}, table[bool]{}
	l.eachSighting(func(seen sighting) {
		last, _ := l.last.get(seen.place)
		send, _ := l.sends.get(seen.id)
		if end, drained := ends[seen.queue]; last.id == seen.id && (!drained || seen.offset < end) {
			stayed.set(seen.id, true)
			offsets.raise(fmt.Sprint(seen.op.Node, seen.queue), seen.offset, seen.op)
			if seen.op == send {
				positions.raise(fmt.Sprint(send.Node), send.Position, send)
			}
		} else if send != nil && mayHaveActed(send) {
			index, known := indexOf[seen.id]
			if !known {
				index, gone = len(gone), append(gone, casualty{send: send})
				indexOf[seen.id] = index
			}
			gone[index].sightings = append(gone[index].sightings, seen)
		}
	})
	gone = slices.DeleteFunc(gone, func(c casualty) bool { _, moved := stayed.get(c.sightings[0].id); return moved })
	return gone, offsets, positions
}

// explains is whether only the node that was struck ever showed the message, in one place, and
// only while it was exposed. So a message that a slave has served may never go.
func (e *exposure) explains(c casualty) bool {
	return !slices.ContainsFunc(c.sightings, func(seen sighting) bool {
		return !e.covers(seen.op) || seen.place != c.sightings[0].place
	})
}

// loss finds the messages whose loss the setup allows, and checks that they were the end of the
// log. Any other loss stays in the history, for durability to find.
func loss(h *history.History, exposed []*exposure, expected Expectations) (Verdict, map[sighting]bool) {
	verdict, excused := Verdict{Name: "allowed loss"}, map[sighting]bool{}
	gone, offsets, positions := casualties(newLedger(h))
	for _, c := range gone {
		index := slices.IndexFunc(exposed, func(e *exposure) bool { return e.explains(c) })
		if index < 0 || c.acknowledged() && expected.SyncMaster {
			continue
		}
		e, first := exposed[index], c.sightings[0]
		e.lost = append(e.lost, c)
		for _, seen := range c.sightings {
			excused[seen] = true
		}
		afterwards := &history.Op{Invoked: e.Until}
		later, stayed := offsets[fmt.Sprint(e.Node, first.queue)].contradicts(first.offset, afterwards)
		if !stayed && c.acknowledged() {
			verdict.count(Losses)
			later, stayed = positions[fmt.Sprint(e.Node)].contradicts(c.send.Position, afterwards)
		}
		if stayed {
			verdict.add(Hole, "the %s at %.3f s took message %d at %v, but not a later one, from %s",
				e.Cause, e.Since.Seconds(), first.id, first.place, cite(later.op))
		}
	}
	for _, e := range exposed {
		if bytes := e.overdueBytes(); bytes >= leastFlushBytes {
			verdict.add(LostWrite, "the %s at %.3f s took %d bytes that were acknowledged before %.3f s, and were due to be synced",
				e.Cause, e.Since.Seconds(), bytes, e.recent.Seconds())
		}
	}
	verdict.Summary = summarizeLoss(h, exposed)
	return verdict, excused
}

// overdueBytes is the stretch of the log that was lost although a flush interval had passed.
func (e *exposure) overdueBytes() int64 {
	var positions []int64
	for _, c := range e.lost {
		if c.acknowledged() && c.send.Completed < e.recent {
			positions = append(positions, c.send.Position)
		}
	}
	if len(positions) == 0 {
		return 0
	}
	return slices.Max(positions) - slices.Min(positions)
}

func summarizeLoss(h *history.History, exposed []*exposure) string {
	var parts []string
	for _, cause := range []history.Cause{history.Death, history.PowerCut, history.Promotion} {
		var times, acknowledged, most, onlyRead int
		var age time.Duration
		for _, setback := range h.Setbacks {
			if setback.Cause == cause {
				times++
			}
		}
		for _, e := range exposed {
			if e.Cause != cause {
				continue
			}
			count := 0
			for _, c := range e.lost {
				if c.acknowledged() {
					count, age = count+1, max(age, e.Since-c.send.Completed)
				}
			}
			acknowledged, most, onlyRead = acknowledged+count, max(most, count), onlyRead+len(e.lost)-count
		}
		if times == 0 {
			continue
		}
		part := fmt.Sprintf("%d %ss took %d acknowledged messages", times, cause, acknowledged)
		if acknowledged > 0 {
			part += fmt.Sprintf(" (at most %d at once, from up to %d ms before)", most, age.Milliseconds())
		}
		if onlyRead > 0 {
			part += fmt.Sprintf(" and %d that were only read", onlyRead)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}
