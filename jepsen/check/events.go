package check

import (
	"fmt"
	"strings"
	"time"

	"keelmq/jepsen/history"
)

// Event is a situation that a checker judged. A run must have enough of each to prove anything.
type Event string

const (
	Repeats        Event = "repeats acknowledged"
	UnknownRepeats Event = "acknowledged after an unknown outcome"

	Grants  Event = "grants"
	Unlocks Event = "handovers by unlocking"
	Lapses  Event = "handovers by lapse"

	Retries     Event = "retries"
	DeadLetters Event = "dead letters"

	Deliveries     Event = "delivered when due"
	LongDeliveries Event = "of them delayed past retention"
	Recalls        Event = "recalled"

	Commits         Event = "committed"
	LongCommits     Event = "of them open past retention"
	Rollbacks       Event = "rolled back"
	SecondDecisions Event = "second decisions refused"
	CheckBacks      Event = "check-backs"
	Abandonments    Event = "abandoned"

	Leased        Event = "leases"
	LeasedInOrder Event = "of them FIFO"
	LeasedAgain   Event = "redeliveries"
	Extensions    Event = "changes of invisible time"
	Acks          Event = "acks"
	Exhausted     Event = "out of attempts"

	Losses Event = "acknowledged messages lost as allowed"

	// Unread counts missing messages that are excused, because nobody read some offset in time.
	Unread Event = "perhaps expired unread"
)

func (v *Verdict) count(event Event) {
	if v.events == nil {
		v.events = map[Event]int{}
	}
	v.events[event]++
}

// summarize returns the verdict with a summary that gives the events.
func (v *Verdict) summarize(events ...Event) Verdict {
	var parts []string
	for _, event := range append(events, Unread) {
		if event != Unread || v.events[event] > 0 {
			parts = append(parts, fmt.Sprint(v.events[event], " ", event))
		}
	}
	v.Summary = strings.Join(parts, ", ")
	return *v
}

// byID groups the operations of some kinds by their message, whatever their outcome.
func byID(h *history.History, kinds ...history.Kind) map[int64][]*history.Op {
	groups := map[int64][]*history.Op{}
	for _, op := range attempted(h, kinds...) {
		groups[op.ID] = append(groups[op.ID], op)
	}
	return groups
}

const (
	// timerTolerance covers whole milliseconds, and a wall clock that is slewed against ours.
	timerTolerance = 20 * time.Millisecond
	// A leader may be 2 s ahead of the group's clock, of which it hears a few times a second.
	loneClockTolerance = 3 * time.Second
	clockNewsTime      = time.Second
)

// clocks are the faults that moved a wall clock.
type clocks []history.Fault

func clocksOf(h *history.History) (jumps clocks) {
	for _, fault := range h.Faults {
		if fault.ClockSkew > 0 {
			jumps = append(jumps, fault)
		}
	}
	return jumps
}

// early returns by how much seen ended before due, if no clock since cause began explains it.
func (c clocks) early(cause *history.Op, due time.Duration, seen *history.Op) (time.Duration, bool) {
	allowance := timerTolerance
	for _, fault := range c {
		switch {
		case seen.Completed < fault.Start || fault.Recovered+clockNewsTime < cause.Invoked:
		case fault.MostClocksRight:
			allowance += loneClockTolerance
		default:
			allowance += fault.ClockSkew
		}
	}
	return (due - seen.Completed).Round(time.Millisecond), seen.Completed+allowance < due
}

// mayHaveExpired is whether a message can have been old enough for retention when op ended.
func (c clocks) mayHaveExpired(send, op *history.Op, retention time.Duration) bool {
	age := op.Completed - send.Invoked + clockTolerance
	for _, fault := range c {
		if fault.Start < op.Completed && send.Invoked < fault.Recovered {
			age += fault.ClockSkew
		}
	}
	return retention > 0 && age >= retention
}

// earliest is the soonest that an operation's delay can end.
func earliest(op *history.Op) time.Duration {
	if op.Due != 0 {
		return op.Due
	}
	return op.Invoked + op.Delay
}

// awaited is whether the consumers waited for what an operation promised.
func (l *ledger) awaited(op *history.Op) bool {
	return op.Outcome == history.OK && op.Completed+op.Delay < l.Stopped
}

// blindSpots counts, for each queue, the offsets that retention took before anybody read them.
type blindSpots map[string]int

func (l *ledger) blindSpots() blindSpots {
	spots, starts := blindSpots{}, map[string]int64{}
	for _, op := range succeeded(l.History, history.Poll, history.Drain) {
		for start := starts[op.Key]; start < op.Batch.Min; start++ {
			if _, read := l.last.get(place{op.Key, start}); !read {
				spots[op.Key]++
			}
		}
		starts[op.Key] = max(starts[op.Key], op.Batch.Min)
	}
	return spots
}

// excuse spends a blind spot of one of the queues on a missing message.
func (b blindSpots) excuse(verdict *Verdict, queues ...string) bool {
	for _, queue := range queues {
		if b[queue] > 0 {
			b[queue]--
			verdict.count(Unread)
			return true
		}
	}
	return false
}
