package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	// Each topic is popped by one group, which has its name.
	popTopic  = "popped"
	fifoTopic = "fifo"
	MaxLeases = 3
	// LongestLease is longer than a failover, so that a new leader that forgot a lease is caught.
	LongestLease = 1500 * time.Millisecond
	// A lease is known to last only from when its pop was sent, so a pop is not held for long.
	popHold = 100 * time.Millisecond
	// One message in so many is never acknowledged while the producers run.
	poisonShare = 12
)

var (
	poppedTopics = []string{popTopic, fifoTopic}
	leaseTimes   = []time.Duration{200 * time.Millisecond, 200 * time.Millisecond, 600 * time.Millisecond, LongestLease}
)

// The fields of a handle.
const (
	startField, stampField, invisibleField, reviveField, queueField = 0, 1, 2, 3, 6

	handleFields = 8
)

// held is a lease with its present handle.
type held struct {
	*history.Lease
	topic  string
	handle []string
}

// startPop has consumers on every node compete for two topics, one of them in FIFO order.
func (w *Workloads) startPop(producing context.Context) {
	for _, topic := range poppedTopics {
		w.watched = append(w.watched, queuesOf(topic)...)
		w.watch(queue{"%DLQ%" + topic, 0}, func(history.Message) {})
		w.tell(producing, storyInterval, func(random *rand.Rand) {
			w.anywhere(random).send(pick(random, queuesOf(topic)), []int{100, 100, 100}[random.IntN(3):]...)
		})
		for node := range w.Addrs {
			w.spawnIn(&w.watching, func(random *rand.Rand) {
				c := w.client(node)
				defer c.wire.Close()
				loop(w.watchContext, random, pollInterval, func(random *rand.Rand) *history.Op {
					from := queue{topic, pick(random, []int{-1, -1, -1, -1, 0, 1, 2, 3})}
					op, batch := c.pop(from, 1+random.IntN(8), pick(random, leaseTimes))
					if len(batch) > 0 {
						w.spawnIn(&w.watching, func(random *rand.Rand) { w.process(producing, random, batch, op.Delay) })
					}
					return op
				})
			})
		}
	}
}

// process decides the fate of a pop's messages, and takes each step on any node.
func (w *Workloads) process(producing context.Context, random *rand.Rand, batch []held, invisible time.Duration) {
	var together []held
	for _, one := range batch {
		switch draw := random.IntN(20); {
		case producing.Err() != nil:
			together = append(together, one)
		case one.ID%poisonShare == 0, draw == 0:
			w.anywhere(random).extend(one, pick(random, []time.Duration{0, 50 * time.Millisecond}))
		case draw == 1:
			// Abandoned.
		case draw == 2:
			// About when the lease ends, so that the ack races with other consumers' pops.
			sleep(producing, invisible-popHold+upTo(random, 2*popHold))
			w.anywhere(random).ack(one)
		case draw == 3:
			if longer := pick(random, leaseTimes); w.anywhere(random).extend(one, longer) {
				sleep(producing, upTo(random, longer))
				w.anywhere(random).ack(one)
			}
		case draw < 12:
			w.anywhere(random).ack(one)
		default:
			together = append(together, one)
		}
	}
	if len(together) > 0 {
		w.anywhere(random).ackTogether(together)
	}
}

// pop takes from all queues if the queue's id is -1.
func (c *client) pop(from queue, most int, invisible time.Duration) (op *history.Op, batch []held) {
	op = &history.Op{Kind: history.Pop, Key: from.topic, Delay: invisible, Ordered: from.topic == fifoTopic}
	fields := from.fields()
	fields["consumerGroup"], fields["initMode"], fields["order"] = from.topic, "0", fmt.Sprint(op.Ordered)
	fields["maxMsgNums"], fields["invisibleTime"] = fmt.Sprint(most), fmt.Sprint(invisible.Milliseconds())
	fields["pollTime"], fields["bornTime"] = fmt.Sprint(popHold.Milliseconds()), fmt.Sprint(time.Now().UnixMilli())
	c.change(op, wire.Command{Code: wire.Pop, Fields: fields}, func(response wire.Command) {
		for _, record := range wire.ParseRecords(response.Body) {
			// As the Java client makes it.
			in, header := queue{from.topic, record.QueueID}, response.Fields
			handle := strings.Fields(fmt.Sprintln(record.QueueOffset, header["popTime"], header["invisibleTime"], header["reviveQid"], 0, "chaos", in.id, record.QueueOffset))
			lease := &history.Lease{Message: received(in, record), Queue: in.String(), Attempt: record.Reconsumed}
			lease.Damaged = lease.Damaged || len(handle) != handleFields || from.id >= 0 && in != from
			if op.Leases = append(op.Leases, lease); !lease.Damaged {
				batch = append(batch, held{lease, from.topic, handle})
			}
		}
		op.Full = len(op.Leases) >= most
	})
	return op, batch
}

func (h held) fields() wire.Fields {
	return wire.Fields{
		"consumerGroup": h.topic, "topic": h.topic, "queueId": h.handle[queueField],
		"offset": fmt.Sprint(h.Offset), "extraInfo": strings.Join(h.handle, " "),
	}
}

func (c *client) ack(h held) {
	op := &history.Op{Kind: history.Ack, Key: h.topic, Leases: []*history.Lease{h.Lease}}
	c.change(op, wire.Command{Code: wire.Ack, Fields: h.fields()}, noResult)
}

// extend changes the invisible time, and with it the handle.
func (c *client) extend(h held, invisible time.Duration) bool {
	op := &history.Op{Kind: history.Extend, Key: h.topic, Delay: invisible, Leases: []*history.Lease{h.Lease}}
	fields := h.fields()
	fields["invisibleTime"] = fmt.Sprint(invisible.Milliseconds())
	c.change(op, wire.Command{Code: wire.ChangeInvisible, Fields: fields}, func(response wire.Command) {
		h.handle[stampField], h.handle[invisibleField] = response.Fields["popTime"], response.Fields["invisibleTime"]
	})
	return op.Outcome == history.OK
}

// ackTogether names the messages of each queue by a set of bits, as the Java client does.
func (c *client) ackTogether(batch []held) {
	op := &history.Op{Kind: history.Ack, Key: batch[0].topic}
	type run struct{ queue, start, stamp, invisible, revive int64 }
	sets := map[run][]byte{}
	for _, h := range batch {
		op.Leases = append(op.Leases, h.Lease)
		number := func(field int) int64 { value, _ := strconv.ParseInt(h.handle[field], 10, 64); return value }
		key := run{number(queueField), min(number(startField), h.Offset), number(stampField), number(invisibleField), number(reviveField)}
		bit := int(h.Offset - key.start)
		sets[key] = append(sets[key], make([]byte, max(0, bit/8+1-len(sets[key])))...)
		sets[key][bit/8] |= 1 << (bit % 8)
	}
	var acks []any
	for key, set := range sets {
		acks = append(acks, map[string]any{
			"c": op.Key, "t": op.Key, "r": "0", "q": key.queue, "so": key.start, "pt": key.stamp, "it": key.invisible, "rq": key.revive, "b": set,
		})
	}
	c.change(op, wire.Command{Code: wire.BatchAck, Body: wire.JSON(map[string]any{"brokerName": "chaos", "acks": acks})}, noResult)
}

// isStale is whether a handle was refused. In a batch, the other handles still take effect.
func isStale(request, response wire.Command) bool {
	return response.Code == wire.StaleHandle && request.Code != wire.BatchAck
}

// awaitPopped waits until the broker says that both groups are done. The checker does not take its word.
func (w *Workloads) awaitPopped(ctx context.Context) {
	c := w.sharer(0)
	for _, topic := range poppedTopics {
		for _, from := range queuesOf(topic) {
			done := func() bool {
				fields := from.fields()
				fields["consumerGroup"] = topic
				end := c.maxOffset(from)
				response, err := c.wire.Demand(wire.Command{Code: wire.QueryOffset, Fields: fields}, callTimeout)
				return end.Outcome == history.OK && (end.Value == 0 || err == nil && response.Fields.Number("offset") >= end.Value)
			}
			if !w.persist(ctx, done) {
				w.recorder.AddIncident(history.Stuck, "the consumers that pop do not reach the end of %v", from)
				return
			}
		}
	}
}

// popOnceMore gives a restarted cluster the chance to hand out what was acknowledged.
func (w *Workloads) popOnceMore() {
	for node := range w.Addrs {
		for _, topic := range poppedTopics {
			w.spawn(func(*rand.Rand) {
				c := w.client(node)
				defer c.wire.Close()
				if _, batch := c.pop(queue{topic, -1}, 32, LongestLease); len(batch) > 0 {
					c.ackTogether(batch)
				}
			})
		}
	}
}
