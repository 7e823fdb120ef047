package main

import (
	"log"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"keelmq/jepsen/wire"
)

const day = 24 * time.Hour

// timers keeps Size timers pending. The cap leaves room for one Round more.
type timers struct{ *group }

func dueAt(instant time.Time) string {
	return wire.Property("TIMER_DELIVER_MS", strconv.FormatInt(instant.UnixMilli(), 10))
}

// park sends timers that fall due all over tomorrow, in no order.
func (t timers) park(count int) {
	tomorrow, spacing := time.Now().Add(day), day/time.Duration(count)
	concurrently(count, fillingInFlight, func(index int) {
		t.send(mainTopic, index, dueAt(tomorrow.Add(spacing*time.Duration(scatter(index, count)))))
	})
}

func (t timers) grow() {
	t.fill("timer", t.Size, func() { t.park(t.Size) })

	var sends []cost
	var firingCPU, firingTime []time.Duration
	for lead, fired := time.Second, 0; len(sends) < rounds; {
		due := time.Now().Add(lead)
		sending := t.round(func(index int) { t.send(firedTopic, index, dueAt(due)) })
		before, apart := t.cpu(), time.Now().Before(due)
		time.Sleep(time.Until(due))
		fired += t.Round
		await("a round of timers to fire", func() bool { return t.length(firedTopic) >= fired })
		if !apart {
			// Sending ran into firing, so neither cost is known.
			lead *= 2
			continue
		}
		sends = append(sends, sending)
		firingTime = append(firingTime, time.Since(due)/time.Duration(t.Round))
		firingCPU = append(firingCPU, (t.cpu()-before)/time.Duration(t.Round))
	}
	reportCosts("Timer send", sends)
	report("Timer fired: CPU, us", micros(percentile(firingCPU, 50)), "flat")
	report("Timer fired: elapsed, us", micros(percentile(firingTime, 50)), "")
}

// Every second message of the steady load is a timer, due a second after it is sent.
func (t timers) steady() {
	t.awaitReplicas()
	start, parentStart := t.length(firedTopic), t.length(mainTopic)
	total := t.Seconds * t.Rate
	dueMillis := make([]atomic.Int64, total/2)
	received := make(chan []time.Duration)
	go func() { received <- t.receive(start, dueMillis) }()
	t.steadyLoad(func(index int) {
		if index%2 == 0 {
			t.send(mainTopic, index, "")
			return
		}
		due := time.Now().Add(time.Second)
		dueMillis[index/2].Store(due.UnixMilli())
		t.send(firedTopic, index/2, dueAt(due))
	})
	lateness := <-received
	report("Timer lateness: p99, ms", millis(percentile(lateness, 99)), "lateness")
	report("Timer lateness: most, ms", millis(slices.Max(lateness)), "")

	// The cap falls exactly here only if the restart kept every timer, and none twice.
	t.park(t.Round)
	t.requireRefusal(dueAt(time.Now().Add(day)), wire.Unavailable, "maxPendingTimers")
	if extra := t.length(firedTopic) - start + t.length(mainTopic) - parentStart - total; extra != 0 {
		log.Fatalf("%d more messages were delivered than were due", extra)
	}
}

// receive holds a pull open, as a consumer does, and returns how late each timer reached it.
func (t timers) receive(start int, dueMillis []atomic.Int64) (lateness []time.Duration) {
	for lastArrival := time.Now(); len(lateness) < len(dueMillis); {
		if time.Since(lastArrival) > patience {
			log.Fatalf("only %d of %d timers fired", len(lateness), len(dueMillis))
		}
		for _, record := range t.pull(firedTopic, start+len(lateness), 32, 5*time.Second) {
			lastArrival = time.Now()
			id := idOf(record)
			due := dueMillis[id].Swap(0)
			late := lastArrival.Sub(time.UnixMilli(due))
			if due == 0 {
				log.Fatalf("timer %d fired twice", id)
			} else if late < 0 {
				log.Fatalf("timer %d fired %v early", id, -late)
			}
			lateness = append(lateness, late)
		}
	}
	return lateness
}
