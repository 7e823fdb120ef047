// Producers and a push consumer with default settings, which note all that happens to them:
// NAMESRV INTERVAL_MILLIS. benches/gaps.py describes the notes.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var (
	background = context.Background()
	events     = must(os.Create("events"))
	namesrv    = []string{os.Args[1]}
	interval   = time.Duration(must(strconv.Atoi(os.Args[2]))) * time.Millisecond
)

func main() {
	// The client panics after reporting an asynchronous send's timeout, which would end the process.
	primitive.PanicHandler = func(cause any) { log.Print("the client panicked: ", cause) }

	plain := startProducer("sync")
	go repeat(func(int) {
		result, err := plain.SendSync(background, message("plain"))
		noteSend("sync", result, err)
	})

	async := startProducer("async")
	go repeat(func(int) {
		answered := func(_ context.Context, result *primitive.SendResult, err error) { noteSend("async", result, err) }
		if err := async.SendAsync(background, answered, message("plain")); err != nil {
			noteSend("async", nil, err)
		}
	})

	ordered := startProducer("ordered", producer.WithQueueSelector(producer.NewHashQueueSelector()))
	go repeat(func(turn int) {
		result, err := ordered.SendSync(background, message("ordered").WithShardingKey(strconv.Itoa(turn)))
		noteSend("ordered", result, err)
	})

	startConsumer()
	fmt.Println("@started")
	var answer string
	must(fmt.Scanln(&answer))
}

func startProducer(mode string, options ...producer.Option) rocketmq.Producer {
	sender := must(rocketmq.NewProducer(append(options,
		producer.WithNameServer(namesrv), producer.WithGroupName(mode), producer.WithInstanceName(mode))...))
	succeed(sender.Start())
	return sender
}

func startConsumer() {
	receiver := must(rocketmq.NewPushConsumer(
		consumer.WithNameServer(namesrv), consumer.WithGroupName("go"), consumer.WithInstance("consumer")))
	deliver := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		note("consumer", messages[0].Queue.QueueId, "ok")
		return consumer.ConsumeSuccess, nil
	}
	succeed(receiver.Subscribe("fed", consumer.MessageSelector{}, deliver))
	succeed(receiver.Start())
}

func repeat(send func(turn int)) {
	for turn := 0; ; turn++ {
		send(turn)
		time.Sleep(interval)
	}
}

func message(topic string) *primitive.Message {
	return primitive.NewMessage(topic, []byte("gap"))
}

func noteSend(mode string, result *primitive.SendResult, err error) {
	if err == nil && result.Status == primitive.SendOK {
		note(mode, 0, "ok")
	} else {
		log.Print(mode, " failed: ", result, err)
		note(mode, 0, "failed")
	}
}

func note(mode string, lane int, outcome string) {
	must(fmt.Fprintln(events, time.Now().UnixMilli(), mode, lane, outcome))
}

func succeed(err error) {
	if err != nil {
		fmt.Println("FAILED:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	succeed(err)
	return value
}
