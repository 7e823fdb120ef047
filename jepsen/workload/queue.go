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
	probeInterval = 50 * time.Millisecond
	pollInterval  = 50 * time.Millisecond
	pollHold      = time.Second
)

// startProbe runs in every workload: its acknowledgements show whether a node is serving.
func (w *Workloads) startProbe(ctx context.Context, node int) {
	c := w.client(node)
	w.repeat(ctx, c, probeInterval, func(random *rand.Rand) *history.Op {
		return c.send(pick(random, queuesOf(strictTopic)), 200)
	})
}

func (w *Workloads) startQueue(ctx context.Context, node int) {
	queues := queuesOf(strictTopic)
	// The senders share a connection, so their requests overlap as asynchronous sends do.
	senders := min(max(6, w.Rate/100), 256)
	interval := time.Second * time.Duration(senders*w.Writers) / time.Duration(w.Rate)
	shared := &wire.Client{Addr: w.Addrs[node]}
	for range senders {
		c := w.client(node)
		c.wire = shared
		w.repeat(ctx, c, interval, func(random *rand.Rand) *history.Op {
			sizes := []int{bodySize(random)}
			if random.IntN(6) == 0 {
				sizes = make([]int, 2+random.IntN(7))
				for i := range sizes {
					sizes[i] = minBodyBytes + random.IntN(500)
				}
			}
			return c.send(pick(random, queues), sizes...)
		})
	}
	for _, from := range queues {
		w.startFollower(ctx, node, from)
	}
	w.startRoamer(ctx, pick(rand.New(rand.NewPCG(w.Seed, uint64(node))), queues))
	asker := w.client(node)
	w.repeat(ctx, asker, 4*pollInterval, func(random *rand.Rand) *history.Op {
		return asker.maxOffset(pick(random, queues))
	})
}

// startFollower reads everything in a queue from one replica, as soon as it appears.
func (w *Workloads) startFollower(ctx context.Context, node int, from queue) {
	c := w.client(node)
	w.repeat(ctx, c, pollInterval, c.follow(ctx, from, func(history.Message) {}))
}

// follow returns a step that reads on to the end of a queue.
func (c *client) follow(ctx context.Context, from queue, receive func(history.Message)) step {
	offset := int64(0)
	return func(*rand.Rand) *history.Op {
		for {
			op := c.poll(history.Poll, from, offset, pollHold)
			if op.Outcome != history.OK {
				return op
			}
			for _, message := range op.Batch.Messages {
				receive(message)
			}
			if offset = op.Batch.Next; offset >= op.Batch.Max || ctx.Err() != nil {
				return op
			}
		}
	}
}

// startRoamer is a slow consumer that takes its offset from replica to replica, and now and
// then seeks back to what has long been on disk.
func (w *Workloads) startRoamer(ctx context.Context, from queue) {
	w.spawn(func(random *rand.Rand) {
		var clients []*client
		for node := range w.Addrs {
			clients = append(clients, w.client(node))
			defer clients[node].wire.Close()
		}
		for offset := int64(0); ctx.Err() == nil; sleep(ctx, 2*pollInterval) {
			if op := pick(random, clients).poll(history.Poll, from, offset, 0); op.Outcome == history.OK {
				offset = op.Batch.Next
				if random.IntN(30) == 0 && offset > op.Batch.Min {
					offset = op.Batch.Min + random.Int64N(offset-op.Batch.Min)
				}
			}
		}
	})
}

// scan reads a queue from its start up to end, and gives up when it gets no further.
func (c *client) scan(ctx context.Context, kind history.Kind, from queue, end int64) error {
	for offset := int64(0); offset < end; {
		var op *history.Op
		advanced := c.persist(ctx, func() bool {
			op = c.poll(kind, from, offset, pollInterval)
			return op.Outcome == history.OK && op.Batch.Next > offset
		})
		if !advanced {
			return fmt.Errorf("n%d does not serve offset %d of %v: %q", c.node, offset, from, op.Error)
		}
		offset = op.Batch.Next
	}
	return nil
}

// Audit reads every message that a node retains.
func (w *Workloads) Audit(ctx context.Context, node int) error {
	c := w.client(node)
	defer c.wire.Close()
	for _, from := range w.queues {
		end, err := c.awaitEnd(ctx, from)
		if err != nil {
			return err
		}
		if err := c.scan(ctx, history.Poll, from, end); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) awaitEnd(ctx context.Context, of queue) (int64, error) {
	var op *history.Op
	if !c.persist(ctx, func() bool { op = c.maxOffset(of); return op.Outcome == history.OK }) {
		return 0, fmt.Errorf("n%d does not tell where %v ends: %q", c.node, of, op.Error)
	}
	return op.Value, nil
}

// ClockLead returns how far ahead of our clock a message sent now is stamped, or 0 on failure.
func (w *Workloads) ClockLead(node int) time.Duration {
	c, to := w.client(node), w.queues[0]
	defer c.wire.Close()
	if op := c.send(to, minBodyBytes); op.Outcome == history.OK {
		response, _ := c.wire.Call(pullRequest(to, op.Value, pollHold), callTimeout)
		if records := wire.ParseRecords(response.Body); len(records) > 0 {
			return time.Until(records[0].Stored)
		}
	}
	return 0
}

// Drain writes to the plain queues, and then reads every queue from its start on every replica.
func (w *Workloads) Drain(ctx context.Context, through int) {
	writer := w.client(through)
	defer writer.wire.Close()
	ends := map[queue]int64{}
	for _, to := range w.queues {
		var op *history.Op
		if !w.persist(ctx, func() bool { op = writer.send(to, minBodyBytes); return op.Outcome == history.OK }) {
			w.recorder.AddIncident(history.Stuck, "the last write to %v fails: %q", to, op.Error)
			return
		}
		ends[to] = op.Value + 1
	}
	if w.has("pop") {
		w.popOnceMore()
	}
	for _, from := range w.watched {
		end, err := writer.awaitEnd(ctx, from)
		if err != nil {
			w.recorder.AddIncident(history.Stuck, "%v", err)
		}
		ends[from] = end
	}
	for node := range w.Addrs {
		for from := range ends {
			w.spawn(func(*rand.Rand) {
				c := w.client(node)
				defer c.wire.Close()
				if err := c.scan(ctx, history.Drain, from, ends[from]); err != nil {
					w.recorder.AddIncident(history.Stuck, "%v", err)
				}
			})
		}
	}
	w.running.Wait()
}
