package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const parseFailed = 23

func requestReply(s *stage) {
	responder := s.producer()
	s.listen(func(request *primitive.MessageExt) bool {
		reply := must(consumer.CreateReplyMessage(request, nil))
		// That function loses the body that it is given.
		reply.Body = []byte("re: " + string(request.Body))
		// The requester is unknown to the broker until its first heartbeat, a second after it starts.
		eventually("the reply to be taken", func() bool {
			_, err := responder.SendSync(background, reply)
			return err == nil
		})
		return true
	})
	// This client crashes if a request's send times out, so it connects with a plain send first.
	requester := s.producer()
	s.ask("put-topic", s.topic+"-aside", 1)
	must(requester.SendSync(background, primitive.NewMessage(s.topic+"-aside", []byte("hello"))))
	request := s.message("ping")
	reply := must(requester.Request(background, patience, request))
	equal("the reply", "re: ping", string(reply.Body))
	equal("its topic", "DefaultCluster_REPLY_TOPIC", reply.Topic)
	equal("its correlation id", request.GetProperty("CORRELATION_ID"), reply.GetProperty("CORRELATION_ID"))
}

func sqlConsumer(s *stage) {
	s.send(0, s.message("no property"))
	var wanted []placed
	for _, n := range []int{0, 1, 6, 5} {
		body := fmt.Sprint("n=", n)
		sent := acknowledged(s.send(0, with(s.message(body), "n", n)), body)
		if n == 1 || n == 5 {
			wanted = append(wanted, sent)
		}
	}
	s.pushConsumer(sql("n BETWEEN 1 AND 5")).expect(wanted)

	// This client never has its expression checked, and Apache RocketMQ then filters nothing.
	result, err := s.puller(sql("n >")).PullFrom(background, s.queue(0), 0, 32)
	if s.ask("server") == "KEELMQ" {
		refused("a bad expression", parseFailed, err)
	} else {
		equal("messages that a bad expression selects", 5, len(must(result, err).GetMessageExts()))
	}
}

func sql(expression string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.SQL92, Expression: expression}
}

func lightQueues(s *stage) {
	alice, bob := "%LMQ%"+s.topic+"-alice", "%LMQ%"+s.topic+"-bob"
	s.send(0, with(s.message("to alice"), "INNER_MULTI_DISPATCH", alice))
	s.send(1, with(s.message("to both"), "INNER_MULTI_DISPATCH", alice+","+bob))
	s.send(2, with(s.message("to bob"), "INNER_MULTI_DISPATCH", bob))
	puller := s.puller(everyTag)
	equal("alice's", []string{"to alice", "to both"}, bodies(pullAll(puller, sole(alice), 2)))
	equal("bob's", []string{"to both", "to bob"}, bodies(pullAll(puller, sole(bob), 2)))
}

// resetOnline has the runner reset the offsets, which this client's admin API cannot.
func resetOnline(s *stage) {
	early := s.fill("early", 3)
	middle := time.Now().UnixMilli() + 1
	eventually("a later store time", func() bool { return time.Now().UnixMilli() > middle })
	late := s.fill("late", 3)
	box := s.pushConsumer(everyTag)
	once := append(early, late...)
	box.expect(once)
	s.ask("await-committed", s.group(), 6)

	s.ask("reset-offset", s.group(), middle)
	eventually("the later half again", func() bool { return len(box.all()) >= len(once)+len(late) })
	box.expect(append(once, late...))
}

func trace(s *stage) {
	const traceTopic = "RMQ_SYS_TRACE_TOPIC"
	s.ask("await-route", traceTopic)
	config := &primitive.TraceConfig{Access: primitive.Local, NamesrvAddrs: []string{s.namesrv}}
	s.listen(acceptAll, consumer.WithTrace(config))
	id := must(s.producer(producer.WithTrace(config)).SendSync(background, s.message("traced"))).MsgID

	// A trace message holds records that end in \x02, each of fields that end in \x01.
	puller := s.puller(everyTag)
	steps := map[string]bool{}
	var offset int64
	eventually("a trace of each step", func() bool {
		result := must(puller.PullFrom(background, sole(traceTopic), offset, 32))
		offset = result.NextBeginOffset
		for _, record := range strings.Split(strings.Join(bodies(result.GetMessageExts()), ""), "\x02") {
			if strings.Contains(record, id) {
				steps[strings.Split(record, "\x01")[0]] = true
			}
		}
		return steps["Pub"] && steps["SubBefore"] && steps["SubAfter"]
	})
}

func permissions(s *stage) {
	s.send(0, s.message("first"))
	puller := s.puller(everyTag)
	pullAll(puller, s.queue(0), 1)
	s.ask("put-topic", s.topic, queues, "perm=2")
	_, err := puller.PullFrom(background, s.queue(0), 0, 32)
	refused("a pull from a write-only topic", noPermission, err)
}

// namespaces has two tenants use the same topic and group names.
func namespaces(s *stage) {
	listeners := map[string]*listener{}
	for _, tenant := range []string{"north", "south"} {
		s.ask("put-topic", tenant+"%"+s.topic, 1)
		listeners[tenant] = s.listen(acceptAll, consumer.WithNamespace(tenant))
		must(s.producer(producer.WithNamespace(tenant)).SendSync(background, s.message(tenant)))
	}
	for tenant, l := range listeners {
		equal("the stored topic", tenant+"%"+s.topic, l.await(tenant, 1)[0].Topic)
		l.expect(tenant)
	}
}
