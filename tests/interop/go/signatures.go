package main

import (
	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// accounts tries access control with the client's own signatures. harness/access.py makes the account.
func accounts(s *stage) {
	keys := primitive.Credentials{AccessKey: s.topic, SecretKey: s.topic + "-秘密"}
	withToken, guess := keys, keys
	withToken.SecurityToken, guess.SecretKey = "token", "guess"

	sender := s.producer(producer.WithCredentials(keys))
	must(sender.SendSync(background, with(s.message("retried"), "note", `é "界" \ <😀>`)))
	must(sender.SendSync(background, s.message("batch 1"), s.message("batch 2")))
	succeed(sender.SendOneWay(background, s.message("oneway")))
	must(s.producer(producer.WithCredentials(withToken)).SendSync(background, s.message("token")))
	b := &books{answering: true}
	b.TransactionProducer = must(rocketmq.NewTransactionProducer(b, s.producerOptions(producer.WithCredentials(keys))...))
	succeed(b.Start())
	b.send(s, "commit", "commit on check")

	_, err := s.producer().SendSync(background, s.message("unsigned"))
	refused("an unsigned send", noPermission, err)
	_, err = s.producer(producer.WithCredentials(guess)).SendSync(background, s.message("guessed"))
	refused("a wrong secret", noPermission, err)
	_, err = sender.SendSync(background, primitive.NewMessage("warm-up", []byte("foreign")))
	refused("a send to another topic", noPermission, err)

	// Otherwise the client finds its retry topic only at its next poll for routes, after 30 s.
	s.ask("put-topic", "%RETRY%"+s.group(), 1)
	secondTime := func(message *primitive.MessageExt) bool {
		return string(message.Body) != "retried" || message.ReconsumeTimes > 0
	}
	s.listen(secondTime, consumer.WithCredentials(keys)).
		expect("retried", "retried", "batch 1", "batch 2", "oneway", "token", "commit", "commit on check")
}
