package main

import (
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const messageIllegal = 13

// The times of messageDelayLevel, as harness/acts.py sets it.
var levelTimes = []time.Duration{1: time.Second, 2 * time.Second, time.Second, 2 * time.Second, 3 * time.Second, 6 * time.Second}

func retry(s *stage) {
	// This client would otherwise find its retry topic only after 30 s.
	s.ask("put-topic", "%RETRY%"+s.group(), 1)
	l := s.listen(func(message *primitive.MessageExt) bool {
		return string(message.Body) == "recovers" && message.ReconsumeTimes == 1
	}, consumer.WithMaxReconsumeTimes(2))
	s.send(2, s.message("recovers"))
	sent := s.send(2, s.message("poison"))

	deliveries := l.await("poison", 3)
	for count, d := range deliveries {
		equal("count, topic and id", []any{int32(count), s.topic, sent.MsgID}, []any{d.ReconsumeTimes, d.Topic, d.MsgId})
		if count > 0 {
			checkNotBefore(deliveries[count-1].at.Add(levelTimes[count+2]), d)
		}
	}
	s.ask("await-route", "%DLQ%"+s.group())
	letters := pullAll(s.puller(everyTag), sole("%DLQ%"+s.group()), 1)
	equal("dead letters", []string{"poison"}, bodies(letters))
	equal("its topic and first id", []string{s.topic, sent.OffsetMsgID},
		[]string{letters[0].GetProperty("RETRY_TOPIC"), letters[0].GetProperty("ORIGIN_MESSAGE_ID")})
	l.expect("poison", "poison", "poison", "recovers", "recovers")
}

func delayLevels(s *stage) {
	l := s.listen(acceptAll)
	due := map[string]time.Time{}
	for _, level := range []int{99, 2, 1} {
		body := fmt.Sprint("level-", level)
		due[body] = time.Now().Add(levelTimes[min(level, len(levelTimes)-1)])
		s.send(3, s.message(body).WithDelayTimeLevel(level))
	}
	for body, instant := range due {
		d := l.await(body, 1)[0]
		checkNotBefore(instant, d)
		equal("queue", 3, d.Queue.QueueId)
	}
	l.expect("level-1", "level-2", "level-99")
}

func timers(s *stage) {
	l := s.listen(acceptAll)
	// Late in its second, so that rounding down would show.
	due := time.Now().Truncate(time.Second).Add(4900 * time.Millisecond)
	s.send(0, with(s.message("far"), "TIMER_DELAY_SEC", 600))
	s.send(0, with(s.message("instant"), "TIMER_DELIVER_MS", due.UnixMilli()))
	_, err := s.producer().SendSync(background, with(s.message("too far"), "TIMER_DELAY_SEC", 7200))
	refused("a timer past the limit", messageIllegal, err)
	if s.ask("server") != "KEELMQ" {
		due = due.Truncate(time.Second)
	}
	checkNotBefore(due, l.await("instant", 1)[0])
	l.expect("instant")
}

// checkNotBefore counts in whole milliseconds, as brokers do.
func checkNotBefore(due time.Time, d delivery) {
	if early := due.UnixMilli() - min(d.at.UnixMilli(), d.StoreTimestamp); early > 0 {
		fail("%s came %d ms early", d.Body, early)
	}
}
