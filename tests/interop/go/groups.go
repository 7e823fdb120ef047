package main

import (
	"fmt"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func resume(s *stage) {
	first := s.pushConsumer(everyTag)
	first.expect(s.fill("early", 5))
	s.ask("await-committed", s.group(), 5)
	succeed(first.Shutdown())

	missed := s.fill("late", 5)
	s.pushConsumer(everyTag).expect(missed)
}

func broadcast(s *stage) {
	model := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*inbox{s.pushConsumer(everyTag, model), s.pushConsumer(everyTag, model)}
	sent := s.fill("to-all", 5)
	for _, member := range members {
		member.expect(sent)
	}
}

func rebalance(s *stage) {
	first := s.pushConsumer(everyTag)
	awaitShare(s, "alone", map[*inbox][]int{first: {0, 1, 2, 3}})

	second := s.pushConsumer(everyTag)
	awaitShare(s, "shared", map[*inbox][]int{first: {0, 1}, second: {2, 3}})

	succeed(first.Shutdown())
	awaitShare(s, "inherited", map[*inbox][]int{first: nil, second: {0, 1, 2, 3}})
}

// awaitShare sends rounds of messages until one is split exactly as given,
// since this client does not tell which queues it holds.
func awaitShare(s *stage, phase string, shares map[*inbox][]int) {
	round := 0
	eventually("the queues to be "+phase, func() bool {
		round++
		label := fmt.Sprint(phase, round)
		sent := s.fill(label, 5)
		eventually("delivery of round "+label, func() bool {
			missing := sent
			for member := range shares {
				missing = without(missing, member.all())
			}
			return len(missing) == 0
		})
		for member, share := range shares {
			due := filter(sent, func(message placed) bool { return slices.Contains(share, message.queue) })
			if !slices.Equal(sorted(due), sorted(labelled(member.all(), label))) {
				return false
			}
		}
		return true
	})
}
