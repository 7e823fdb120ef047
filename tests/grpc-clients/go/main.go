// Drives the Go client. driving/driver.py describes the conversation.
package main

import (
	"context"
	"encoding/hex"
	"net/url"
	"strconv"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	protocol "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type client interface {
	SetRequestTimeout(time.Duration)
	Start() error
	GracefulStop() error
}

var (
	background  = context.Background()
	resolutions = map[string]rocketmq.TransactionResolution{
		"commit": rocketmq.COMMIT, "rollback": rocketmq.ROLLBACK, "unknown": rocketmq.UNKNOWN,
	}
	results = map[string]rocketmq.ConsumerResult{"success": rocketmq.SUCCESS, "failure": rocketmq.FAILURE}
)

func main() {
	serve(map[string]operation{
		"producer": producer,
		"simple":   simple,
		"push":     push,
		"send":     send,
		"commit":   func(c call, _ url.Values) error { return named[rocketmq.Transaction](c, "id").Commit() },
		"rollback": func(c call, _ url.Values) error { return named[rocketmq.Transaction](c, "id").RollBack() },
		"recall":   recall,
		"receive":  receive,
		"ack":      ack,
		"change":   change,
		"answer":   answer,
		"close":    func(c call, _ url.Values) error { return named[client](c, "client").GracefulStop() },
	})
}

func config(c call) *rocketmq.Config {
	keys := &credentials.SessionCredentials{AccessKey: c.Get("accessKey"), AccessSecret: c.Get("secret")}
	return &rocketmq.Config{Endpoint: c.Get("endpoints"), ConsumerGroup: c.Get("group"), Credentials: keys}
}

func subscription(c call) map[string]*rocketmq.FilterExpression {
	kind := rocketmq.TAG
	if c.Has("sql") {
		kind = rocketmq.SQL92
	}
	return map[string]*rocketmq.FilterExpression{
		c.Get("topic"): rocketmq.NewFilterExpressionWithType(c.Get("filter"), kind),
	}
}

func start(c call, made client, err error) error {
	if err != nil {
		return err
	}
	if c.Has("timeout") {
		made.SetRequestTimeout(c.seconds("timeout"))
	}
	objects.Store(c.Get("client"), made)
	return made.Start()
}

func producer(c call, _ url.Values) error {
	check := func(message *rocketmq.MessageView) rocketmq.TransactionResolution {
		return resolutions[ask(c, describe(message, ""))]
	}
	made, err := rocketmq.NewProducer(config(c),
		rocketmq.WithTopics(c.Get("topic")),
		rocketmq.WithTransactionChecker(&rocketmq.TransactionChecker{Check: check}))
	return start(c, made, err)
}

func simple(c call, _ url.Values) error {
	made, err := rocketmq.NewSimpleConsumer(config(c),
		rocketmq.WithSimpleSubscriptionExpressions(subscription(c)),
		rocketmq.WithSimpleAwaitDuration(c.seconds("await")))
	return start(c, made, err)
}

func push(c call, _ url.Values) error {
	consume := func(message *rocketmq.MessageView) rocketmq.ConsumerResult {
		return results[ask(c, describe(message, ""))]
	}
	made, err := rocketmq.NewPushConsumer(config(c),
		rocketmq.WithPushSubscriptionExpressions(subscription(c)),
		rocketmq.WithPushMessageListener(&rocketmq.FuncMessageListener{Consume: consume}))
	return start(c, made, err)
}

func compose(c call) (*rocketmq.Message, error) {
	body, err := hex.DecodeString(c.Get("body"))
	message := &rocketmq.Message{Topic: c.Get("topic"), Body: body}
	message.SetKeys(c.Values["key"]...)
	for _, pair := range c.Values["property"] {
		name, value, _ := strings.Cut(pair, "=")
		message.AddProperty(name, value)
	}
	if c.Has("tag") {
		message.SetTag(c.Get("tag"))
	}
	if c.Has("group") {
		message.SetMessageGroup(c.Get("group"))
	}
	if c.Has("due") {
		message.SetDelayTimestamp(time.UnixMilli(c.number("due")))
	}
	return message, err
}

func describe(message *rocketmq.MessageView, ref string) string {
	fields := url.Values{
		"ref":     {ref},
		"id":      {message.GetMessageId()},
		"topic":   {message.GetTopic()},
		"body":    {hex.EncodeToString(message.GetBody())},
		"key":     message.GetKeys(),
		"attempt": {strconv.Itoa(int(message.GetDeliveryAttempt()))},
	}
	for name, value := range message.GetProperties() {
		fields.Add("property", name+"="+value)
	}
	if tag := message.GetTag(); tag != nil {
		fields.Set("tag", *tag)
	}
	if group := message.GetMessageGroup(); group != nil {
		fields.Set("group", *group)
	}
	if due := message.GetDeliveryTimestamp(); due != nil {
		fields.Set("due", strconv.FormatInt(due.UnixMilli(), 10))
	}
	return fields.Encode()
}

func send(c call, reply url.Values) error {
	message, err := compose(c)
	if err != nil {
		return err
	}
	sender := named[rocketmq.Producer](c, "client")
	var receipts []*rocketmq.SendReceipt
	var transaction rocketmq.Transaction
	if c.Has("transactional") {
		transaction = sender.BeginTransaction()
		receipts, err = sender.SendWithTransaction(background, message, transaction)
	} else {
		receipts, err = sender.Send(background, message)
	}
	for _, receipt := range receipts {
		objects.Store(receipt.MessageID, transaction)
		reply.Add("id", receipt.MessageID)
		reply.Add("handle", receipt.RecallHandle)
	}
	return err
}

func recall(c call, reply url.Values) error {
	id, err := named[rocketmq.Producer](c, "client").Recall(background, c.Get("topic"), c.Get("handle"))
	reply.Set("id", id)
	return err
}

func receive(c call, reply url.Values) error {
	consumer := named[rocketmq.SimpleConsumer](c, "client")
	batch, err := consumer.Receive(background, int32(c.number("count")), c.seconds("invisible"))
	// Only this client takes an empty poll for an error.
	if status, ok := rocketmq.AsErrRpcStatus(err); ok && status.Code == int32(protocol.Code_MESSAGE_NOT_FOUND) {
		return nil
	}
	for _, message := range batch {
		reply.Add("message", describe(message, keep(message)))
	}
	return err
}

func ack(c call, _ url.Values) error {
	return named[rocketmq.SimpleConsumer](c, "client").Ack(background, named[*rocketmq.MessageView](c, "ref"))
}

func change(c call, _ url.Values) error {
	message := named[*rocketmq.MessageView](c, "ref")
	return named[rocketmq.SimpleConsumer](c, "client").ChangeInvisibleDuration(message, c.seconds("invisible"))
}
