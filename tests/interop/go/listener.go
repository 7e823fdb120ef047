package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// delivery is a message as a listener saw it.
type delivery struct {
	*primitive.MessageExt
	at time.Time
}

// listener is a push consumer that notes when each message came, and may send it back.
type listener struct {
	rocketmq.PushConsumer
	lock       sync.Mutex
	deliveries []delivery
}

func acceptAll(*primitive.MessageExt) bool { return true }

func (s *stage) listen(accepts func(*primitive.MessageExt) bool, options ...consumer.Option) *listener {
	l := &listener{PushConsumer: must(rocketmq.NewPushConsumer(append(s.consumerOptions(s.group()), options...)...))}
	deliver := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		l.lock.Lock()
		l.deliveries = append(l.deliveries, delivery{messages[0], time.Now()})
		l.lock.Unlock()
		if accepts(messages[0]) {
			return consumer.ConsumeSuccess, nil
		}
		return consumer.ConsumeRetryLater, nil
	}
	succeed(l.Subscribe(s.topic, everyTag, deliver))
	succeed(l.Start())
	return l
}

func (l *listener) all() []delivery {
	l.lock.Lock()
	defer l.lock.Unlock()
	return slices.Clone(l.deliveries)
}

// await returns every delivery of one body, once there are at least count.
func (l *listener) await(body string, count int) (found []delivery) {
	eventually(fmt.Sprint(count, " deliveries of ", body), func() bool {
		found = slices.DeleteFunc(l.all(), func(d delivery) bool { return string(d.Body) != body })
		return len(found) >= count
	})
	return found
}

// expect waits for these bodies, and allows no others and no duplicates.
func (l *listener) expect(expected ...string) {
	eventually(fmt.Sprint("deliveries of ", expected), func() bool { return len(l.all()) >= len(expected) })
	var actual []string
	for _, d := range l.all() {
		actual = append(actual, string(d.Body))
	}
	slices.Sort(actual)
	slices.Sort(expected)
	equal("deliveries", expected, actual)
}

func bodies(messages []*primitive.MessageExt) (all []string) {
	for _, message := range messages {
		all = append(all, string(message.Body))
	}
	return all
}

func with(message *primitive.Message, name string, value any) *primitive.Message {
	message.WithProperty(name, fmt.Sprint(value))
	return message
}

// sole returns the only queue of a retry, dead-letter, trace or light topic.
func sole(topic string) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: topic, BrokerName: brokerName}
}

// pullAll returns a queue's messages, once there are at least count.
func pullAll(puller rocketmq.PullConsumer, queue *primitive.MessageQueue, count int) (all []*primitive.MessageExt) {
	eventually(fmt.Sprint(count, " messages in ", queue.Topic), func() bool {
		all = must(puller.PullFrom(background, queue, 0, 32)).GetMessageExts()
		return len(all) >= count
	})
	return all
}
