package main

import (
	"context"
	"fmt"
	"sync"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	queues     = 4
	brokerName = "broker-a"
)

var (
	background = context.Background()
	everyTag   = tags("*")
)

// stage is one scenario's topic, which starts empty with four queues, and the clients that use it.
type stage struct {
	scenario string
	namesrv  string
	topic    string
	clients  int
	pinned   rocketmq.Producer
}

// instance gives a client its own id and connections, as if it were in a process of its own.
func (s *stage) instance() string {
	s.clients++
	return fmt.Sprintf("%s-%02d", s.topic, s.clients)
}

func (s *stage) group() string {
	return s.topic + "-group"
}

func (s *stage) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: s.topic, BrokerName: brokerName, QueueId: id}
}

func (s *stage) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *stage) producerOptions(options ...producer.Option) []producer.Option {
	return append(options,
		producer.WithNameServer([]string{s.namesrv}),
		producer.WithGroupName(s.topic+"-producer"),
		producer.WithInstanceName(s.instance()))
}

func (s *stage) producer(options ...producer.Option) rocketmq.Producer {
	sender := must(rocketmq.NewProducer(s.producerOptions(options...)...))
	succeed(sender.Start())
	return sender
}

// send puts one message, or several as a batch, in a chosen queue.
func (s *stage) send(queue int, messages ...*primitive.Message) *primitive.SendResult {
	if s.pinned == nil {
		s.pinned = s.producer(producer.WithQueueSelector(producer.NewManualQueueSelector()))
	}
	messages[0].Queue = s.queue(queue)
	result := must(s.pinned.SendSync(background, messages...))
	equal("send status", primitive.SendOK, result.Status)
	return result
}

// fill sends count messages to each queue.
func (s *stage) fill(label string, count int) []placed {
	var sent []placed
	for i := range count * queues {
		body := fmt.Sprintf("%s-%d", label, i)
		sent = append(sent, acknowledged(s.send(i%queues, s.message(body)), body))
	}
	return sent
}

func (s *stage) consumerOptions(group string) []consumer.Option {
	return []consumer.Option{
		consumer.WithNameServer([]string{s.namesrv}),
		consumer.WithGroupName(group),
		consumer.WithInstance(s.instance()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}
}

func (s *stage) puller(selector consumer.MessageSelector) rocketmq.PullConsumer {
	puller := must(rocketmq.NewPullConsumer(s.consumerOptions(fmt.Sprint(s.topic, "-puller-", s.clients))...))
	succeed(puller.Subscribe(s.topic, selector))
	succeed(puller.Start())
	return puller
}

// read returns a whole queue, which must not be empty, checking that its offsets count up from 0.
func (s *stage) read(puller rocketmq.PullConsumer, queue int) []*primitive.MessageExt {
	var messages []*primitive.MessageExt
	for {
		result := must(puller.PullFrom(background, s.queue(queue), int64(len(messages)), 32))
		equal("pull status", primitive.PullFound, result.Status)
		for _, message := range result.GetMessageExts() {
			equal("queue offset", int64(len(messages)), message.QueueOffset)
			messages = append(messages, message)
		}
		// This client's pulls always wait for more, so do not ask past the end.
		if result.NextBeginOffset >= result.MaxOffset {
			return messages
		}
	}
}

// stored returns the given queues' messages, once they amount to at least count.
func (s *stage) stored(count int, ids ...int) []*primitive.MessageExt {
	puller := s.puller(everyTag)
	var messages []*primitive.MessageExt
	// Apache RocketMQ acknowledges a message before it can be read.
	eventually(fmt.Sprint(count, " stored messages"), func() bool {
		messages = nil
		for _, id := range ids {
			messages = append(messages, s.read(puller, id)...)
		}
		return len(messages) >= count
	})
	return messages
}

func (s *stage) checkStored(sent []placed) {
	sameItems("stored messages", sent, places(s.stored(len(sent), 0, 1, 2, 3)))
}

// inbox is a push consumer and all that it has been handed.
type inbox struct {
	rocketmq.PushConsumer
	ledger
}

func (s *stage) pushConsumer(selector consumer.MessageSelector, options ...consumer.Option) *inbox {
	box := &inbox{PushConsumer: must(rocketmq.NewPushConsumer(append(s.consumerOptions(s.group()), options...)...))}
	deliver := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		box.add(places(messages)...)
		return consumer.ConsumeSuccess, nil
	}
	succeed(box.Subscribe(s.topic, selector, deliver))
	succeed(box.Start())
	return box
}

func (box *inbox) await(expected []placed) {
	eventually(fmt.Sprint(len(expected), " deliveries"), func() bool {
		return len(without(expected, box.all())) == 0
	})
}

// expect waits for these messages, and allows no others and no duplicates.
func (box *inbox) expect(expected []placed) {
	box.await(expected)
	sameItems("deliveries", expected, box.all())
}

// ledger is a list of messages that goroutines share.
type ledger struct {
	lock     sync.Mutex
	messages []placed
}

func (l *ledger) add(messages ...placed) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.messages = append(l.messages, messages...)
}

func (l *ledger) all() []placed {
	l.lock.Lock()
	defer l.lock.Unlock()
	return append([]placed(nil), l.messages...)
}

func tags(expression string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: expression}
}
