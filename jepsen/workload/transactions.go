package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	transactionTimeout = time.Second
	checkInterval      = 500 * time.Millisecond
	maxChecks          = 4
	// GivingUpTime is the least time from a transaction's first check-back until it is abandoned.
	GivingUpTime = (maxChecks - 1) * checkInterval
)

var (
	committedQueue = queue{"committed", 3}
	abandonedQueue = queue{"TRANS_CHECK_MAX_TIME_TOPIC", 0}
	decisions      = []history.Kind{history.Commit, history.Commit, history.Rollback}
)

// transaction is a half message, as the broker named it.
type transaction struct {
	id, offset, position int64
	fromCheck            bool
}

// startTransactions sends half messages. It decides them at once, twice, from two nodes at the
// same moment, after the log was trimmed, only when asked, or never.
func (w *Workloads) startTransactions(ctx context.Context) {
	for node := range w.Addrs {
		w.startAnswering(node)
	}
	for _, from := range []queue{committedQueue, abandonedQueue} {
		w.watch(from, func(message history.Message) { w.settle(debt{committedQueue, message.ID, 0}) })
	}
	w.tell(ctx, storyInterval, func(random *rand.Rand) {
		immunity := time.Duration(0)
		if random.IntN(8) == 0 {
			immunity = pastRetention(w.Retention)
		}
		half, stored := w.anywhere(random).prepare(immunity)
		if !stored || random.IntN(3) == 0 || !sleep(ctx, immunity-time.Second) {
			return
		}
		if random.IntN(4) == 0 {
			w.spawn(func(random *rand.Rand) { w.anywhere(random).decide(half, history.Rollback, random) })
		}
		w.anywhere(random).decide(half, pick(random, decisions), random)
		if random.IntN(2) == 0 && sleep(ctx, upTo(random, pick(random, []time.Duration{0, 5 * time.Second}))) {
			w.anywhere(random).decide(half, pick(random, decisions), random)
		}
	})
}

func (c *client) prepare(immunity time.Duration) (half transaction, stored bool) {
	op := &history.Op{Kind: history.Prepare, Key: committedQueue.String(), ID: c.newIDs(1), Count: 1, Delay: transactionTimeout}
	properties := wire.Property("TRAN_MSG", "true") + wire.Property("PGROUP", producerGroup)
	if immunity > 0 {
		op.Delay = immunity
		properties += wire.Property("CHECK_IMMUNITY_TIME_IN_SECONDS", fmt.Sprint(int(immunity.Seconds())))
	}
	request := keyedRequest(committedQueue, op.ID, properties)
	request.Fields["sysFlag"] = "4"
	c.change(op, request, func(response wire.Command) {
		notePlace(op, response)
		c.owe(debt{committedQueue, op.ID, 0}, op.Delay)
	})
	return transaction{id: op.ID, offset: op.Value, position: op.Position}, op.Outcome == history.OK
}

// decide mostly asks for a reply, which says more than the stock clients' one-way request.
func (c *client) decide(half transaction, decision history.Kind, random *rand.Rand) {
	request := wire.Command{Code: wire.EndTransaction, Fields: wire.Fields{
		"producerGroup": producerGroup, "topic": committedQueue.topic,
		"tranStateTableOffset": fmt.Sprint(half.offset), "commitLogOffset": fmt.Sprint(half.position),
		"msgId": uniqueKey(half.id), "transactionId": uniqueKey(half.id),
		"commitOrRollback": "8", "fromTransactionCheck": fmt.Sprint(half.fromCheck),
	}}
	if decision == history.Rollback {
		request.Fields["commitOrRollback"] = "12"
	}
	if random.IntN(6) == 0 {
		request.Flag = wire.OneWay
	}
	op := c.change(&history.Op{Kind: decision, ID: half.id}, request, noResult)
	if decision == history.Rollback && op.Outcome != history.Failed {
		c.settle(debt{committedQueue, half.id, 0})
	}
}

// startAnswering is a producer on one node that heartbeats and answers check-backs.
func (w *Workloads) startAnswering(node int) {
	checks := make(chan wire.Command, 256)
	w.shared[node].OnRequest = func(request wire.Command) {
		if request.Code == wire.CheckTransaction {
			offer(checks, request)
		}
	}
	heartbeat := wire.Command{Code: wire.Heartbeat, Flag: wire.OneWay, Body: wire.JSON(map[string]any{
		"clientID": fmt.Sprint("producer-", node), "producerDataSet": []any{map[string]any{"groupName": producerGroup}},
	})}
	w.spawnIn(&w.watching, func(random *rand.Rand) {
		c, beats := w.sharer(node), time.NewTicker(checkInterval)
		defer beats.Stop()
		for {
			select {
			case <-w.watchContext.Done():
				return
			case <-beats.C:
				c.wire.Call(heartbeat, callTimeout)
			case request := <-checks:
				c.answer(request, random)
			}
		}
	})
}

func (c *client) answer(check wire.Command, random *rand.Rand) {
	// No message has the id 0, so the checker finds a check-back without a sound record.
	half := transaction{0, check.Fields.Number("tranStateTableOffset"), check.Fields.Number("commitLogOffset"), true}
	if records := wire.ParseRecords(check.Body); len(records) == 1 && records[0].Topic == committedQueue.topic {
		if id, intact := identify(records[0].Body, records[0].Properties[idProperty]); intact {
			half.id = id
		}
	}
	c.process.Do(&history.Op{Kind: history.Ask, Outcome: history.OK, Node: c.node, ID: half.id}, func() {})
	// Every node keeps silent about the same transactions, so that they are abandoned.
	if half.id%3 != 0 {
		c.decide(half, pick(random, decisions), random)
	}
}
