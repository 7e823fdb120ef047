package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	senders       = 8
	sendsPerPhase = 1000
)

// failover kills the leader while a producer and a push consumer run. A failed send may or may not
// be stored, and a message may come twice; one that was acknowledged must stay where it was put.
// The client finds the new leader only at its next route poll, up to 30 s later.
func failover(s *stage) {
	s.ask("prepare-failover")
	box := s.pushConsumer(everyTag)
	sender := s.producer()

	var (
		acks      ledger
		attempted sync.Map
		sequence  atomic.Int64
		stopping  atomic.Bool
		running   sync.WaitGroup
	)
	for range senders {
		running.Add(1)
		go func() {
			defer running.Done()
			for !stopping.Load() {
				body := fmt.Sprint("load-", sequence.Add(1))
				attempted.Store(body, true)
				result, err := sender.SendSync(background, s.message(body))
				if err == nil && result.Status == primitive.SendOK {
					acks.add(acknowledged(result, body))
				} else {
					time.Sleep(50 * time.Millisecond)
				}
			}
		}()
	}
	awaitMoreSends := func(when string) {
		goal := len(acks.all()) + sendsPerPhase
		eventually(fmt.Sprint(sendsPerPhase, " acknowledgements ", when), func() bool { return len(acks.all()) >= goal })
	}

	awaitMoreSends("before the kill")
	eventually("a delivery before the kill", func() bool { return len(box.all()) > 0 })
	s.ask("kill-leader")
	awaitMoreSends("after the kill")
	stopping.Store(true)
	running.Wait()
	box.await(acks.all())

	s.ask("rejoin", queues)
	acks.add(s.fill("rejoined", 5)...)
	box.await(acks.all())

	// The consumer may have had a message from the old leader that the new one lacks.
	stored := places(s.stored(len(acks.all()), 0, 1, 2, 3))
	sameItems("acknowledged but not stored", nil, without(acks.all(), stored))
	sameItems("delivered but not stored", nil, without(box.all(), stored))
	for _, message := range without(stored, acks.all()) {
		if _, sent := attempted.Load(message.body); !sent {
			fail("%v is stored but was never sent", message)
		}
	}
}
