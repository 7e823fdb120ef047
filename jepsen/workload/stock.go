package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"keelmq/jepsen/history"
)

const (
	stockSenders  = 4
	stockInterval = 50 * time.Millisecond
	// The client waits 30 s for a pull whose connection broke, and as long for a new route.
	stockPatience = 100 * time.Second
)

// stockClients are the released Go producer and push consumer, with their default retries.
// They find the nodes through the name server, so faults on client links pass them by.
type stockClients struct {
	producer rocketmq.Producer
	consumer rocketmq.PushConsumer

	lock      sync.Mutex
	receiver  *history.Process
	delivered map[int64]bool
	// awaited holds the acknowledged messages that have not been delivered.
	awaited map[int64]bool
	closed  bool
}

func (w *Workloads) startStock(ctx context.Context) (err error) {
	rlog.SetLogLevel("fatal")
	w.queues = append(w.queues, queuesOf(stockTopic)...)
	s := &stockClients{receiver: w.recorder.Process(), delivered: map[int64]bool{}, awaited: map[int64]bool{}}
	nameServers := []string{w.NameServer}
	s.producer, err = rocketmq.NewProducer(producer.WithNameServer(nameServers),
		producer.WithGroupName("stock-producers"), producer.WithInstanceName("producer"))
	if err != nil {
		return err
	}
	s.consumer, err = rocketmq.NewPushConsumer(consumer.WithNameServer(nameServers),
		consumer.WithGroupName("stock-consumers"), consumer.WithInstance("consumer"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	if err != nil {
		return err
	}
	if err := s.consumer.Subscribe(stockTopic, consumer.MessageSelector{}, s.receive); err != nil {
		return err
	}
	if err := s.producer.Start(); err != nil {
		return err
	}
	if err := s.consumer.Start(); err != nil {
		return err
	}
	w.stock = s
	for range stockSenders {
		process := w.recorder.Process()
		w.spawn(func(random *rand.Rand) {
			for ; ctx.Err() == nil; sleep(ctx, stockInterval) {
				s.send(process, w.newIDs(1), minBodyBytes+random.IntN(500))
			}
		})
	}
	return nil
}

func (s *stockClients) send(process *history.Process, id int64, size int) {
	// The client chooses a queue for each attempt, so until one succeeds only the topic is known.
	op := &history.Op{Kind: history.Send, Node: history.AnyNode, Key: stockTopic, ID: id, Count: 1, Retried: true}
	process.Do(op, func() {
		message := primitive.NewMessage(stockTopic, body(id, size))
		message.WithProperty(idProperty, fmt.Sprint(id))
		result, err := s.producer.SendSync(context.Background(), message)
		if err != nil || result.Status != primitive.SendOK {
			op.Outcome, op.Error = history.Unknown, fmt.Sprint(err)
			return
		}
		op.Outcome, op.Value = history.OK, result.QueueOffset
		op.Key = queue{stockTopic, result.MessageQueue.QueueId}.String()
	})
	s.lock.Lock()
	defer s.lock.Unlock()
	if op.Outcome == history.OK && !s.delivered[id] {
		s.awaited[id] = true
	}
}

func (s *stockClients) receive(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.closed {
		return consumer.ConsumeSuccess, nil
	}
	for _, message := range messages {
		id, intact := identify(message.Body, message.GetProperty(idProperty))
		s.delivered[id] = true
		delete(s.awaited, id)
		from := queue{message.Topic, message.Queue.QueueId}
		op := &history.Op{Kind: history.Deliver, Node: history.AnyNode, Key: from.String(), Value: message.QueueOffset}
		s.receiver.Do(op, func() {
			op.Outcome = history.OK
			op.Batch = &history.Batch{Messages: []history.Message{{Offset: message.QueueOffset, ID: id, Damaged: !intact}}}
		})
	}
	return consumer.ConsumeSuccess, nil
}

// AwaitDeliveries gives the stock consumer time to catch up. The checker judges whether it did.
func (w *Workloads) AwaitDeliveries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stockPatience)
	defer cancel()
	for w.stock != nil && w.stock.isBehind() && ctx.Err() == nil {
		sleep(ctx, stockInterval)
	}
}

func (s *stockClients) isBehind() bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	return len(s.awaited) > 0
}

func (s *stockClients) close() {
	if s == nil {
		return
	}
	s.lock.Lock()
	s.closed = true
	s.lock.Unlock()
	s.producer.Shutdown()
	s.consumer.Shutdown()
}
