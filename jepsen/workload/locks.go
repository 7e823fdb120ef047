package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	// lockLife is longer than a failover, so that a new leader that forgot a lock is caught.
	lockLife     = 1500 * time.Millisecond
	lockInterval = 100 * time.Millisecond
	contenders   = 5
)

// contend is an orderly consumer. It competes for one of two queues, and consumes it while it has
// the lock. Then it unlocks or lets the lock lapse. At times it unlocks what it does not hold,
// and after any failure it turns to another node.
func (c *client) contend(ctx context.Context, random *rand.Rand, group string) {
	defer c.wire.Close()
	if _, err := c.wire.Demand(putGroup(group, 0), callTimeout); err != nil {
		return
	}
	id, from := c.newIDs(1), queue{strictTopic, random.IntN(2)}
	for c.timeout = lockLife / 3; sleep(ctx, upTo(random, 2*lockInterval)); {
		lock := c.lock(history.Lock, group, from, id)
		held := lock.Outcome == history.OK
		switch {
		case held && !c.consume(group, from), !held && lock.Error != heldByAnother:
			c = c.anywhere(random)
			c.timeout = lockLife / 3
		case random.IntN(4) == 0:
			c.lock(history.Unlock, group, from, id)
		case held && random.IntN(12) == 0:
			return
		}
	}
}

const heldByAnother = "not granted"

func (c *client) lock(kind history.Kind, group string, of queue, id int64) *history.Op {
	op := &history.Op{Kind: kind, Key: group + "/" + of.String(), ID: id, Delay: lockLife}
	request := wire.Command{Code: wire.LockQueues, Body: wire.JSON(map[string]any{
		"consumerGroup": group, "clientId": fmt.Sprint(id),
		"mqSet": []any{map[string]any{"topic": of.topic, "brokerName": "chaos", "queueId": of.id}},
	})}
	if kind == history.Unlock {
		request.Code = wire.UnlockQueues
		return c.change(op, request, noResult)
	}
	return c.change(op, request, func(response wire.Command) {
		var granted struct{ LockOKMQSet []json.RawMessage }
		if json.Unmarshal(response.Body, &granted) != nil || len(granted.LockOKMQSet) == 0 {
			op.Outcome, op.Error = history.Failed, heldByAnother
		}
	})
}
