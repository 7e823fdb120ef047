package main

import (
	"errors"
	"slices"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func push(s *stage) {
	sent := s.fill("backlog", 40)
	box := s.pushConsumer(everyTag)
	box.expect(sent)
	box.expect(append(sent, s.fill("live", 10)...))
}

func pull(s *stage) {
	s.checkStored(s.fill("pull", 5))
	puller := s.puller(everyTag)

	middle := must(puller.PullFrom(background, s.queue(1), 1, 3))
	checkPull(primitive.PullFound, 4, middle)
	equal("messages", []placed{{1, 1, "pull-5"}, {1, 2, "pull-9"}, {1, 3, "pull-13"}}, places(middle.GetMessageExts()))
	equal("min offset", 0, middle.MinOffset)
	equal("max offset", 5, middle.MaxOffset)
	checkPull(primitive.PullOffsetIllegal, 5, must(puller.PullFrom(background, s.queue(1), 99, 3)))
}

// poll uses what this client has in place of Java's lite pull consumer.
func poll(s *stage) {
	sent := s.fill("polled", 10)
	poller := must(rocketmq.NewPullConsumer(s.consumerOptions(s.group())...))
	succeed(poller.Subscribe(s.topic, everyTag))
	succeed(poller.Start())
	var polled []placed
	eventually("all messages to be polled", func() bool {
		request, err := poller.Poll(background, 100*time.Millisecond)
		if !errors.Is(err, consumer.ErrNoNewMsg) {
			polled = append(polled, places(must(request, err).GetMsgList())...)
			poller.ACK(background, request, consumer.ConsumeSuccess)
		}
		return len(polled) >= len(sent)
	})
	sameItems("polled messages", sent, polled)
	succeed(poller.PersistOffset(background, s.topic))
	s.ask("await-committed", s.group(), 10)
}

func tagFilter(s *stage) {
	// "Aa" and "BB" have the same hash, and an untagged message matches no tag.
	var wanted []placed
	for _, tag := range []string{"red", "BB", "", "green", "Aa", "red"} {
		body := "tagged-" + tag
		sent := acknowledged(s.send(0, s.message(body).WithTag(tag)), body)
		if slices.Contains([]string{"red", "Aa"}, tag) {
			wanted = append(wanted, sent)
		}
	}
	s.pushConsumer(tags("red || Aa")).expect(wanted)

	// The client filters too. With room for one message, only the broker can skip ahead.
	green := must(s.puller(tags("green")).PullFrom(background, s.queue(0), 0, 1))
	equal("messages", []placed{{0, 3, "tagged-green"}}, places(green.GetMessageExts()))
}

func longPolling(s *stage) {
	// The client fixes this, and a pull that runs its full course would find the message too.
	const suspension = 20 * time.Second
	puller := s.puller(everyTag)
	answer := make(chan *primitive.PullResult, 1)
	started := time.Now()
	go func() { answer <- must(puller.PullFrom(background, s.queue(0), 0, 32)) }()
	s.send(1, s.message("elsewhere"))
	select {
	case early := <-answer:
		fail("an empty queue answered with status %v", early.Status)
	case <-time.After(time.Second):
		s.send(0, s.message("wake"))
	}
	result := receive("the held pull's answer", answer)
	equal("the pull ended before its suspension did", true, time.Since(started) < suspension)
	checkPull(primitive.PullFound, 1, result)
	equal("messages", []placed{{0, 0, "wake"}}, places(result.GetMessageExts()))
}

func checkPull(status primitive.PullStatus, next int64, result *primitive.PullResult) {
	equal("pull status", status, result.Status)
	equal("next offset", next, result.NextBeginOffset)
}
