package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const noPermission = 16

// books decides by a message's body, which starts with commit, rollback or neither.
// One that ends with "on check" is decided only when the broker asks, and only if answering.
type books struct {
	rocketmq.TransactionProducer
	answering bool
	// How often the broker has asked about a message that is never decided.
	rounds atomic.Int64
}

func (b *books) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	if strings.HasSuffix(string(message.Body), "on check") {
		return primitive.UnknowState
	}
	return outcome(message.Body)
}

func (b *books) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	if string(message.Body) == "open" {
		b.rounds.Add(1)
	}
	if !b.answering {
		return primitive.UnknowState
	}
	return outcome(message.Body)
}

func outcome(body []byte) primitive.LocalTransactionState {
	switch strings.Fields(string(body))[0] {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	}
	return primitive.UnknowState
}

func (s *stage) books(answering bool) *books {
	b := &books{answering: answering}
	b.TransactionProducer = must(rocketmq.NewTransactionProducer(b, s.producerOptions()...))
	succeed(b.Start())
	return b
}

func (b *books) send(s *stage, bodies ...string) {
	for _, body := range bodies {
		equal("send status", primitive.SendOK, must(b.SendMessageInTransaction(background, s.message(body))).Status)
	}
}

// awaitRounds lets the broker go over its open transactions twice.
func (b *books) awaitRounds(s *stage) {
	b.send(s, "open")
	eventually("two checks of an open transaction", func() bool { return b.rounds.Load() >= 2 })
}

func transactions(s *stage) {
	l := s.listen(acceptAll)
	b := s.books(true)
	b.send(s, "rollback", "rollback on check", "commit", "commit on check")
	b.awaitRounds(s)
	l.await("commit", 1)
	l.await("commit on check", 1)
	l.checkNoRollback()
	// Apache RocketMQ may ask again before it has noted a commit, and then delivers twice.
	if s.ask("server") == "KEELMQ" {
		l.expect("commit", "commit on check")
	}
}

func noTransactions(s *stage) {
	_, err := s.books(true).SendMessageInTransaction(background, s.message("commit"))
	refused("a half message", noPermission, err)
}

// failoverPending leaves delays and transactions pending when the leader dies. Clients started
// afterwards finish them, since a running one would take 30 s to find the new leader.
func failoverPending(s *stage) {
	before := s.books(false)
	before.send(s, "rollback", "rollback on check", "commit", "commit on check")
	before.awaitRounds(s)
	sender := s.producer(producer.WithRetry(0))
	var acknowledged []string
	for turn := 0; turn == 0 || s.ask("cue kill-leader") == "waiting"; turn++ {
		body := fmt.Sprint("delayed-", turn)
		if _, err := sender.SendSync(background, s.message(body).WithDelayTimeLevel(5)); err == nil {
			acknowledged = append(acknowledged, body)
		}
		time.Sleep(50 * time.Millisecond)
	}
	equal("some delays were accepted", true, len(acknowledged) > 0)
	succeed(before.Shutdown())

	s.ask("leader-address")
	l := s.listen(acceptAll)
	s.books(true).awaitRounds(s)
	s.send(0, s.message("last").WithDelayTimeLevel(6))
	l.await("last", 1)
	for _, body := range append(acknowledged, "commit", "commit on check") {
		equal("deliveries of "+body, 1, len(l.await(body, 1)))
	}
	l.checkNoRollback()
}

func (l *listener) checkNoRollback() {
	for _, d := range l.all() {
		if body := string(d.Body); body == "open" || strings.HasPrefix(body, "rollback") {
			fail("%q was delivered without a commit", body)
		}
	}
}
