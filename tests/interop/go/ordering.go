package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// orderly has two members claim every queue, so that only the broker's locks keep the second out.
// With the usual strategy a hand-over would take a minute: this client unlocks only when it stops.
func orderly(s *stage) {
	claimed := make(chan struct{}, 1)
	join := func() *inbox {
		return s.pushConsumer(everyTag, consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second),
			consumer.WithStrategy(func(_, id string, all []*primitive.MessageQueue, members []string) []*primitive.MessageQueue {
				if len(members) == 2 && len(all) == queues && id == max(members[0], members[1]) {
					select {
					case claimed <- struct{}{}:
					default:
					}
				}
				return all
			}))
	}
	sent := s.fill("alone", 25)
	first := join()
	first.expect(sent)

	second := join()
	// By its second claim, the first has been refused.
	receive("the second member's claim", claimed)
	second.Resume()
	receive("another claim", claimed)
	sent = append(sent, s.fill("contested", 25)...)
	first.expect(sent)
	checkOrder(first.all())
	sameItems("the second member's deliveries", nil, second.all())

	succeed(first.Shutdown())
	stoppedAt := time.Now()
	second.await(s.fill("inherited", 25))
	checkOrder(second.all())
	equal("the hand-over came before the locks would expire", true, time.Since(stoppedAt) < 55*time.Second)
}

func checkOrder(messages []placed) {
	latest := map[int]placed{}
	for _, message := range messages {
		if previous, found := latest[message.queue]; found && message.offset != previous.offset+1 {
			fail("%v came after %v", message, previous)
		}
		latest[message.queue] = message
	}
}
