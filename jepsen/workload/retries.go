package workload

import (
	"context"
	"fmt"
	"math/rand/v2"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	retryGroup = "retriers"
	maxRetries = 2
)

var (
	retryQueue      = queue{"%RETRY%" + retryGroup, 0}
	deadLetterQueue = queue{"%DLQ%" + retryGroup, 0}
)

// startRetries sends messages back, and then their copies, until they are dead letters.
func (w *Workloads) startRetries(ctx context.Context) {
	copies := make(chan history.Message, 16)
	for _, from := range []queue{retryQueue, deadLetterQueue} {
		w.watch(from, func(message history.Message) {
			w.settle(debt{from, message.ID, message.Copy.Reconsumed})
			if from == retryQueue {
				offer(copies, message)
			}
		})
	}
	w.tell(ctx, storyInterval, func(random *rand.Rand) {
		var message history.Message
		select {
		case message = <-copies:
		default:
			op := w.anywhere(random).send(pick(random, queuesOf(strictTopic)), 100)
			if op.Outcome != history.OK {
				return
			}
			message = history.Message{ID: op.ID, Copy: &history.Copy{Position: op.Position}}
		}
		for range pick(random, []int{1, 1, 1, 1, 2}) {
			w.anywhere(random).sendBack(message.ID, *message.Copy, pick(random, []int{-1, 0, 0, 1, 1, 2, 2, 6}))
		}
	})
}

func (c *client) sendBack(id int64, stored history.Copy, level int) {
	to, op := deadLetterQueue, &history.Op{Kind: history.SendBack, ID: id, Value: stored.Reconsumed + 1}
	if levels := delayLevels(c.Retention); level > 0 && stored.Reconsumed < maxRetries {
		to, op.Delay = retryQueue, levels[level-1]
	} else if level == 0 && stored.Reconsumed < maxRetries {
		// Left to the broker, the back-off starts at level 3.
		to, op.Delay = retryQueue, levels[2+stored.Reconsumed]
	}
	op.Key = to.String()
	request := wire.Command{Code: wire.SendBack, Fields: wire.Fields{
		"offset": fmt.Sprint(stored.Position), "group": retryGroup, "delayLevel": fmt.Sprint(level),
		"maxReconsumeTimes": fmt.Sprint(maxRetries), "unitMode": "false",
	}}
	c.change(op, request, func(wire.Command) { c.owe(debt{to, id, op.Value}, op.Delay) })
}
