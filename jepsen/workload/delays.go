package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

// Not queue 0, where a message that lost its queue id would land.
var delayedQueue = queue{"delayed", 3}

// pastRetention is a wait in which the log is trimmed beyond the message that waits.
func pastRetention(retention time.Duration) time.Duration {
	return retention + 8*time.Second
}

// delayLevels starts with level 1.
func delayLevels(retention time.Duration) []time.Duration {
	const ms = time.Millisecond
	return []time.Duration{100 * ms, 300 * ms, 600 * ms, 1000 * ms, 2500 * ms, pastRetention(retention)}
}

// startDelays sends with a level, a delay or an instant, and recalls some of the timers.
func (w *Workloads) startDelays(ctx context.Context) {
	w.watch(delayedQueue, func(message history.Message) { w.settle(debt{delayedQueue, message.ID, 0}) })
	levels := delayLevels(w.Retention)
	w.tell(ctx, storyInterval, func(random *rand.Rand) {
		level := random.IntN(len(levels))
		op := &history.Op{Kind: history.Schedule, Key: delayedQueue.String(), ID: w.newIDs(1), Count: 1, Delay: levels[level]}
		property := wire.Property("DELAY", fmt.Sprint(level+1))
		if random.IntN(3) > 0 {
			op.Delay += upTo(random, time.Second).Truncate(time.Millisecond)
			property = wire.Property("TIMER_DELAY_MS", fmt.Sprint(op.Delay.Milliseconds()))
		}
		due := w.recorder.Now() + op.Delay
		if op.Delay != levels[level] && random.IntN(2) == 0 {
			property = wire.Property("TIMER_DELIVER_MS", fmt.Sprint(time.Now().Add(op.Delay).UnixMilli()))
			op.Due = due
		}
		var handle string
		w.anywhere(random).change(op, keyedRequest(delayedQueue, op.ID, property), func(response wire.Command) {
			handle = response.Fields["recallHandle"]
			w.owe(debt{delayedQueue, op.ID, 0}, op.Delay)
		})
		// A recall comes at any time before, or races with the delivery. Some come twice.
		for recalls := pick(random, []int{0, 0, 0, 1, 1, 2}); handle != "" && recalls > 0; recalls-- {
			lead := upTo(random, pick(random, []time.Duration{op.Delay, 40 * time.Millisecond})) - 20*time.Millisecond
			if sleep(ctx, due-lead-w.recorder.Now()) {
				w.anywhere(random).recall(op.ID, handle)
			}
		}
	})
}

func (c *client) recall(id int64, handle string) {
	fields := wire.Fields{"topic": delayedQueue.topic, "recallHandle": handle, "producerGroup": producerGroup}
	op := c.change(&history.Op{Kind: history.Recall, ID: id}, wire.Command{Code: wire.Recall, Fields: fields}, noResult)
	if op.Outcome != history.Failed {
		c.settle(debt{delayedQueue, id, 0})
	}
}
