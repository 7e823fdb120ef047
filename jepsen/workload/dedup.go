package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	dedupTopic    = "dedup"
	storyInterval = 120 * time.Millisecond
	maxAttempts   = 8
)

var dedupQueues = queuesOf(dedupTopic)[:2]

func putDedupTopic() wire.Command {
	request := putTopic(dedupTopic, 0)
	request.Fields["attributes"] = "+deduplicate=true"
	return request
}

// startDedup sends each message until it is acknowledged twice, to any node and queue.
func (w *Workloads) startDedup(ctx context.Context) {
	for _, from := range dedupQueues {
		w.watch(from, func(history.Message) {})
	}
	w.tell(ctx, storyInterval, func(random *rand.Rand) {
		id, acknowledged := w.newIDs(1), 0
		for attempt := 0; attempt < maxAttempts && acknowledged < 2 && ctx.Err() == nil; attempt++ {
			c := w.anywhere(random)
			if random.IntN(5) == 0 {
				// It gives up at once, so that its retry races with it.
				c.timeout = time.Millisecond
			}
			switch outcome := c.sendKeyed(pick(random, dedupQueues), id).Outcome; {
			case outcome == history.OK:
				// Long enough, at times, for a failover to come between.
				acknowledged++
				sleep(ctx, upTo(random, pick(random, []time.Duration{0, time.Second, 5 * time.Second})))
			case c.timeout == callTimeout:
				sleep(ctx, upTo(random, 500*time.Millisecond))
			}
		}
	})
}

func (c *client) sendKeyed(to queue, id int64) *history.Op {
	op := &history.Op{Kind: history.Send, Key: to.String(), ID: id, Count: 1, Keyed: true}
	return c.change(op, keyedRequest(to, id, ""), func(response wire.Command) {
		op.Key = queue{to.topic, int(response.Fields.Number("queueId"))}.String()
		notePlace(op, response)
	})
}
