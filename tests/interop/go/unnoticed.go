// Changes of leader that fail no send, and are over before the client next reads its routes.

package main

import (
	"fmt"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/producer"
)

func plannedStop(s *stage) {
	box := s.pushConsumer(everyTag)
	sent := s.fill("before", 2)
	box.expect(sent)

	var handedOver atomic.Bool
	meanwhile := make(chan []placed)
	go func() {
		var all []placed
		for !handedOver.Load() {
			all = append(all, s.fill(fmt.Sprint("during", len(all)), 1)...)
		}
		meanwhile <- all
	}()
	s.ask("stop-leader")
	handedOver.Store(true)
	sent = append(sent, receive("the last send", meanwhile)...)
	sent = append(sent, s.fill("forwarded", 5)...)
	box.expect(sent)

	s.ask("end-grace")
	s.ask("rejoin", queues)
	s.checkStored(sent)
}

func standbyRoutes(s *stage) {
	// This release retries on the next queue, whatever its broker name.
	// With more queues, all three attempts can go to the dead node.
	const fewQueues = 2
	sender := s.producer(producer.WithDefaultTopicQueueNums(fewQueues))
	var sent []placed
	sendRound := func(label string) map[string]bool {
		names := map[string]bool{}
		for i := range 24 {
			body := fmt.Sprint(label, "-", i)
			result := must(sender.SendSync(background, s.message(body)))
			names[result.MessageQueue.BrokerName] = true
			sent = append(sent, acknowledged(result, body))
		}
		return names
	}
	equal("how many names were sent to", 3, len(sendRound("before")))
	s.ask("await-route", s.topic)
	s.pushConsumer(everyTag).expect(sent)

	s.ask("kill-leader")
	sendRound("after")
	s.ask("rejoin", fewQueues)
	sameItems("stored messages", sent, places(s.stored(len(sent), 0, 1)))
}
