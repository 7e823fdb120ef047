package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

// The same as the stock clients' time-out for a send.
const callTimeout = 3 * time.Second

// refusals are the codes that promise that nothing was stored. After any other code, a
// time-out or a broken connection, the outcome is unknown.
var refusals = []int{
	wire.Busy, wire.IllegalMessage, wire.Unavailable, wire.NoPermission, wire.NoSuchTopic, wire.InvalidParameter,
	wire.PollingFull, wire.IllegalOperation,
}

// client is one process of the history, talking to one node.
type client struct {
	*Workloads
	node    int
	wire    *wire.Client
	process *history.Process
	// timeout is how long it waits for the answer to a change.
	timeout time.Duration
}

func (w *Workloads) client(node int) *client {
	return &client{w, node, &wire.Client{Addr: w.Addrs[node]}, w.recorder.Process(), callTimeout}
}

// sharer is a new process on the node's shared connection.
func (w *Workloads) sharer(node int) *client {
	c := w.client(node)
	c.wire = w.shared[node]
	return c
}

func (w *Workloads) anywhere(random *rand.Rand) *client {
	return w.sharer(random.IntN(len(w.Addrs)))
}

// change makes a request that has an effect. If it succeeds, read takes the results.
func (c *client) change(op *history.Op, request wire.Command, read func(wire.Command)) *history.Op {
	op.Node = c.node
	return c.process.Do(op, func() {
		response, err := c.wire.Demand(request, c.timeout)
		switch {
		case err == nil, response.Code == wire.PollingTimeout:
			op.Outcome = history.OK
			read(response)
		case err == wire.ErrNotSent || slices.Contains(refusals, response.Code) || isStale(request, response):
			op.Outcome, op.Error, op.Closed = history.Failed, err.Error(), response.Code == wire.IllegalOperation
		default:
			op.Outcome, op.Error = history.Unknown, err.Error()
		}
	})
}

func noResult(wire.Command) {}

// query makes a request that has no effect. read returns whether the response answers it.
func (c *client) query(op *history.Op, request wire.Command, read func(wire.Command) bool) *history.Op {
	op.Node = c.node
	return c.process.Do(op, func() {
		response, err := c.wire.Call(request, callTimeout)
		switch {
		case err != nil:
			op.Outcome, op.Error = history.Failed, err.Error()
		case read(response):
			op.Outcome = history.OK
		default:
			op.Outcome, op.Error = history.Failed, fmt.Sprintf("code %d: %s", response.Code, response.Remark)
		}
	})
}

// send stores one message of each size; several go as a batch.
func (c *client) send(to queue, sizes ...int) *history.Op {
	op := &history.Op{Kind: history.Send, Key: to.String(), ID: c.newIDs(len(sizes)), Count: len(sizes)}
	var request wire.Command
	if len(sizes) == 1 {
		request = sendRequest(to, body(op.ID, sizes[0]), label(op.ID))
	} else {
		var batch []byte
		for i, size := range sizes {
			batch = wire.AppendBatchItem(batch, body(op.ID+int64(i), size), label(op.ID+int64(i)))
		}
		request = sendRequest(to, batch, "")
		request.Fields["batch"] = "true"
	}
	return c.change(op, request, func(response wire.Command) { notePlace(op, response) })
}

func sendRequest(to queue, content []byte, properties string) wire.Command {
	fields := to.fields()
	fields["producerGroup"], fields["properties"] = producerGroup, properties
	return wire.Command{Code: wire.SendMessage, Fields: fields, Body: content}
}

// keyedRequest sends a small message with a unique key, as stock clients do.
func keyedRequest(to queue, id int64, properties string) wire.Command {
	return sendRequest(to, body(id, 100), label(id)+wire.Property("UNIQ_KEY", uniqueKey(id))+properties)
}

func notePlace(op *history.Op, response wire.Command) {
	op.Value, op.Position = response.Fields.Number("queueOffset"), wire.PositionIn(response.Fields["msgId"])
}

func pullRequest(from queue, offset int64, hold time.Duration) wire.Command {
	fields := from.fields()
	fields["consumerGroup"], fields["subscription"], fields["maxMsgNums"] = readerGroup, "*", "32"
	fields["sysFlag"] = "6" // It may be held, and brings its own subscription.
	fields["queueOffset"], fields["suspendTimeoutMillis"] = fmt.Sprint(offset), fmt.Sprint(hold.Milliseconds())
	return wire.Command{Code: wire.Pull, Fields: fields}
}

func (c *client) poll(kind history.Kind, from queue, offset int64, hold time.Duration) *history.Op {
	op := &history.Op{Kind: kind, Key: from.String(), Value: offset}
	return c.query(op, pullRequest(from, offset, hold), func(response wire.Command) bool {
		if !slices.Contains([]int{wire.Success, wire.NothingNew, wire.PullAgain, wire.OffsetMoved}, response.Code) {
			return false
		}
		number := response.Fields.Number
		op.Batch = &history.Batch{Next: number("nextBeginOffset"), Min: number("minOffset"), Max: number("maxOffset")}
		for _, record := range wire.ParseRecords(response.Body) {
			op.Batch.Messages = append(op.Batch.Messages, received(from, record))
		}
		return true
	})
}

func (c *client) maxOffset(of queue) *history.Op {
	op := &history.Op{Kind: history.MaxOffset, Key: of.String()}
	return c.query(op, wire.Command{Code: wire.GetMaxOffset, Fields: of.fields()}, func(response wire.Command) bool {
		op.Value = response.Fields.Number("offset")
		return response.Code == wire.Success
	})
}
