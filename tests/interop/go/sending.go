package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func syncSend(s *stage) {
	s.checkStored(sendInTurn(s, queues))
}

// sendInTurn relies on the producer taking each of the topic's queues in turn.
func sendInTurn(s *stage, queueCount int) []placed {
	sender := s.producer()
	var sent []placed
	for i := range 10 * queueCount {
		body := fmt.Sprint("sync-", i)
		message := acknowledged(must(sender.SendSync(background, s.message(body))), body)
		equal("offset of "+body, int64(i/queueCount), message.offset)
		sent = append(sent, message)
	}
	return sent
}

func asyncSend(s *stage) {
	const count = 200
	sender := s.producer()
	replies := make(chan placed, count)
	for i := range count {
		body := fmt.Sprint("async-", i)
		succeed(sender.SendAsync(background, func(_ context.Context, result *primitive.SendResult, err error) {
			replies <- acknowledged(must(result, err), body)
		}, s.message(body)))
	}
	var sent []placed
	for range count {
		sent = append(sent, receive("a reply", replies))
	}
	s.checkStored(sent)
}

func onewaySend(s *stage) {
	sender := s.producer()
	var sent, stored []string
	for i := range 40 {
		sent = append(sent, fmt.Sprintf("oneway-%02d", i))
		succeed(sender.SendOneWay(background, s.message(sent[i])))
	}
	for _, message := range s.stored(len(sent), 0, 1, 2, 3) {
		stored = append(stored, string(message.Body))
	}
	slices.Sort(stored)
	equal("stored bodies", sent, stored)
}

func batchSend(s *stage) {
	var sent []*primitive.Message
	var offsetIDs []string
	for _, size := range []int{10, 2, 50} {
		first := len(sent)
		for i := first; i < first+size; i++ {
			sent = append(sent, decorated(s, fmt.Sprint("batch-", i), fmt.Append(nil, "body-", i)))
		}
		result := s.send(2, sent[first:]...)
		equal("first offset of the batch", int64(first), result.QueueOffset)
		offsetIDs = append(offsetIDs, strings.Split(result.OffsetMsgID, ",")...)
	}
	stored := s.stored(len(sent), 2)
	equal("stored messages", len(sent), len(stored))
	equal("offset ids", len(sent), len(offsetIDs))
	for i, message := range stored {
		checkSame(sent[i], message)
		equal("offset id", offsetIDs[i], message.OffsetMsgId)
	}
}

func content(s *stage) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	noise := make([]byte, 1<<20)
	must(rand.New(rand.NewSource(1)).Read(noise))
	sent := []*primitive.Message{
		decorated(s, "plain", []byte("hello")),
		decorated(s, "订单-ñ-🚀", []byte("你好, мир 🚀")),
		decorated(s, "binary", everyByte),
		decorated(s, "compressible", bytes.Repeat([]byte("keel "), 100_000)),
		decorated(s, "incompressible", noise),
	}
	var results []*primitive.SendResult
	for _, message := range sent {
		results = append(results, s.send(1, message))
	}
	stored := s.stored(len(sent), 1)
	equal("stored messages", len(sent), len(stored))
	for i, message := range stored {
		checkSame(sent[i], message)
		equal("message id", results[i].MsgID, message.MsgId)
		equal("offset id", results[i].OffsetMsgID, message.OffsetMsgId)
	}
	equal("the repetitive body is stored compressed", true, stored[3].StoreSize < 10_000)
}

func autoTopic(s *stage) {
	s.topic += "-new"
	sender := s.producer()
	var sent []placed
	for i := range 16 {
		body := fmt.Sprint("auto-", i)
		sent = append(sent, acknowledged(must(sender.SendSync(background, s.message(body))), body))
	}
	s.ask("await-route", s.topic)
	s.checkStored(sent)
}

func createTopic(s *stage) {
	s.topic += "-new"
	tool := must(admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver([]string{s.namesrv}))))
	succeed(tool.CreateTopic(background,
		admin.WithTopicCreate(s.topic),
		admin.WithBrokerAddrCreate(s.ask("leader-address")),
		admin.WithReadQueueNums(6),
		admin.WithWriteQueueNums(6)))
	s.ask("await-route", s.topic)
	sent := sendInTurn(s, 6)
	sameItems("stored messages", sent, places(s.stored(len(sent), 0, 1, 2, 3, 4, 5)))
}

func decorated(s *stage, label string, body []byte) *primitive.Message {
	message := primitive.NewMessage(s.topic, body).WithTag("tag-" + label).WithKeys([]string{"key-" + label, "second"})
	message.Flag = int32(len(label))
	message.WithProperty("label", label)
	message.WithProperty("属性", "a=b; \"c\" \\ {d}\n")
	return message
}

func checkSame(sent *primitive.Message, stored *primitive.MessageExt) {
	equal("topic", sent.Topic, stored.Topic)
	equal("flag", sent.Flag, stored.Flag)
	for _, key := range []string{"TAGS", "KEYS", "label", "属性"} {
		equal("property "+key, sent.GetProperty(key), stored.GetProperty(key))
	}
	equal("the body sent with "+sent.GetTags()+" is intact", true, bytes.Equal(sent.Body, stored.Body))
}
