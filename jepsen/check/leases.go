package check

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"keelmq/jepsen/history"
)

type leaseChecker struct {
	Verdict
	Expectations
	clocks clocks
	spots  blindSpots
	// lastPop ended when the consumers did.
	lastPop *history.Op
}

// leases checks what POP promises of each message. That a pop returns only what was sent, whole and
// from its place, is for integrity and durability to check.
func leases(l *ledger, expected Expectations) Verdict {
	popped := poppedTopics(l.History)
	if len(popped) == 0 {
		return Verdict{}
	}
	tried := attempted(l.History, history.Pop)
	c := leaseChecker{Verdict{Name: "pop"}, expected, clocksOf(l.History), l.blindSpots(), tried[len(tried)-1]}
	all, pops := lives(l, popped), succeeded(l.History, history.Pop)
	fresh := freshDeliveries(pops)
	for _, m := range all {
		for i, d := range m.deliveries {
			c.checkDelivery(m, d, m.deliveries[:i])
		}
		if len(m.acks) == 0 && len(m.deadLetters) == 0 {
			c.checkUnended(m, l.Stopped, fresh[m.queue])
		}
		for i, seen := range m.deadLetters {
			c.checkDeadLetter(m, seen, i)
		}
	}
	c.checkOrder(all, pops)
	for _, op := range succeeded(l.History, history.Extend, history.Ack) {
		for range op.Leases {
			c.count(map[history.Kind]Event{history.Extend: Extensions, history.Ack: Acks}[op.Kind])
		}
	}
	return c.summarize(Leased, LeasedInOrder, LeasedAgain, Extensions, Acks, Exhausted)
}

// within is whether op ended before a lease did, whatever the clocks did.
func (c *leaseChecker) within(d *delivery, op *history.Op) bool {
	_, early := c.clocks.early(d.pop, d.until, op)
	return early
}

func (c *leaseChecker) checkDelivery(m *life, d *delivery, before []*delivery) {
	c.count(Leased)
	if len(before) > 0 {
		c.count(LeasedAgain)
	}
	if d.attempt < 0 || d.attempt >= int64(c.MaxLeases) {
		c.add(WrongAttempt, "%s gave attempt %d of message %d, which may have %d", cite(d.pop), d.attempt, m.id, c.MaxLeases)
	}
	for _, other := range before {
		// A reply that was slow may be for a lease that came and went before the other.
		mayBeFirst := d.pop.Invoked < other.pop.Completed
		if c.within(other, d.pop) && (!mayBeFirst || c.within(d, other.pop)) {
			c.add(TwoHolders, "%s leased message %d, which %s had hidden until %.3f s", cite(d.pop), m.id, cite(other.pop), other.until.Seconds())
		}
		if d.attempt == other.attempt || d.attempt < other.attempt && !mayBeFirst {
			c.add(WrongAttempt, "%s gave attempt %d of message %d, after %s gave %d", cite(d.pop), d.attempt, m.id, cite(other.pop), other.attempt)
		}
	}
	ends := slices.Clone(m.acks)
	for _, seen := range m.deadLetters {
		ends = append(ends, seen.op)
	}
	if i := slices.IndexFunc(ends, func(op *history.Op) bool { return op.Outcome == history.OK && op.Completed < d.pop.Invoked }); i >= 0 {
		c.add(Returned, "%s leased message %d, although %s showed that it had ended", cite(d.pop), m.id, cite(ends[i]))
	}
}

func (c *leaseChecker) checkDeadLetter(m *life, seen sighting, earlier int) {
	c.count(Exhausted)
	if earlier > 0 {
		c.add(ExtraCopy, "message %d is a dead letter at %v, and again at %v", m.id, m.deadLetters[0].place, seen.place)
	}
	for _, d := range m.deliveries {
		// A late ack of a dead letter succeeds too.
		if d.acked != nil && c.within(d, d.acked) {
			c.add(TwoEndings, "message %d is a dead letter at %v, although %s came in time", m.id, seen.place, cite(d.acked))
		}
	}
}

// freshDelivery is a pop that had room for more, and went on to an offset that nobody had had.
type freshDelivery struct {
	pop    *history.Op
	offset int64
}

func freshDeliveries(pops []*history.Op) map[string][]freshDelivery {
	byQueue := map[string][]freshDelivery{}
	for _, op := range pops {
		for _, lease := range op.Leases {
			if lease.Attempt == 0 && !op.Full {
				byQueue[lease.Queue] = append(byQueue[lease.Queue], freshDelivery{op, lease.Offset})
			}
		}
	}
	return byQueue
}

// checkUnended judges a message that was neither acknowledged nor dead-lettered. Retention excuses it,
// unless pops passed over it before that more often than all its leases, each changed once, can explain.
func (c *leaseChecker) checkUnended(m *life, stopped time.Duration, fresh []freshDelivery) {
	if m.op.Completed > stopped {
		// Its send, of unknown outcome, may have landed after the consumers left.
		return
	}
	passes, free := 0, m.op.Completed
	for _, next := range fresh[sort.Search(len(fresh), func(i int) bool { return fresh[i].pop.Completed > free }):] {
		if c.clocks.mayHaveExpired(m.send, next.pop, c.Retention) {
			break
		}
		if next.offset > m.offset && next.pop.Invoked > free {
			passes, free = passes+1, next.pop.Completed+c.LongestLease+timerTolerance
		}
	}
	switch {
	case passes <= 2*c.MaxLeases && c.clocks.mayHaveExpired(m.send, c.lastPop, c.Retention):
		c.count(Unread)
	case !c.spots.excuse(&c.Verdict, "%DLQ%"+m.group+"/0"):
		c.add(Undelivered, "message %d at %v, from %s, was delivered %d times, and neither acknowledged nor dead-lettered",
			m.id, m.place, cite(m.send), len(m.deliveries))
	}
}

// checkOrder finds a FIFO delivery while an earlier message of its queue is neither over nor before it
// in the same reply.
func (c *leaseChecker) checkOrder(all []*life, pops []*history.Op) {
	open := map[string][]*life{}
	for _, m := range all {
		open[m.queue] = append(open[m.queue], m)
	}
	for _, waiting := range open {
		slices.SortFunc(waiting, func(a, b *life) int { return cmp.Compare(a.offset, b.offset) })
	}
	for _, op := range pops {
		for i := 0; op.Ordered && i < len(op.Leases); i++ {
			c.count(LeasedInOrder)
			lease, waiting := op.Leases[i], open[op.Leases[i].Queue]
			var stay []*life
			for ; len(waiting) > 0 && waiting[0].offset < lease.Offset; waiting = waiting[1:] {
				switch m := waiting[0]; {
				case slices.ContainsFunc(op.Leases[:i], func(ahead *history.Lease) bool { return ahead.ID == m.id }):
					stay = append(stay, m)
				case !m.mayHaveEnded(op) && !c.clocks.mayHaveExpired(m.send, op, c.Retention):
					c.add(FIFOOrder, "%s gave offset %d while message %d at %v was still open", cite(op), lease.Offset, m.id, m.place)
				}
			}
			// Those that stay go back into the slots just passed.
			rest := open[lease.Queue]
			rest = rest[len(rest)-len(waiting)-len(stay):]
			copy(rest, stay)
			open[lease.Queue] = rest
		}
	}
}
