package main

import (
	"log"
	"strconv"

	"keelmq/jepsen/wire"
)

// Each queue starts with this many messages, and each pull reads them all.
const lightDepth = 4

// light keeps Size light queues, which is also the cap.
type light struct{ *group }

func lightName(queue int) string { return "%LMQ%q" + strconv.Itoa(queue) }

func dispatchTo(queue int) string { return wire.Property("INNER_MULTI_DISPATCH", lightName(queue)) }

// sendNext goes round the queues. A message's id is its queue.
func (l light) sendNext(index int) {
	queue := scatter(index, l.Size)
	l.send(mainTopic, queue, dispatchTo(queue))
}

func (l light) grow() {
	count := lightDepth * l.Size
	l.fill("message", count, func() { concurrently(count, fillingInFlight, l.sendNext) })
	l.measure("Light-queue send", l.sendNext)
	l.measure("Light-queue pull", func(index int) {
		queue := scatter(index, l.Size)
		records := l.pull(lightName(queue), 0, lightDepth, 0)
		if len(records) != lightDepth {
			log.Fatalf("%s served %d messages, not %d", lightName(queue), len(records), lightDepth)
		}
		for offset, record := range records {
			if idOf(record) != queue || record.QueueOffset != int64(offset) {
				log.Fatalf("at offset %d, %s served offset %d of %s",
					offset, lightName(queue), record.QueueOffset, lightName(idOf(record)))
			}
		}
	})
}

func (l light) steady() {
	l.awaitReplicas()
	l.steadyLoad(l.sendNext)
	l.requireRefusal(dispatchTo(l.Size), wire.IllegalMessage, "maxLmqConsumeQueueNum")

	sent := make([]int, l.Size)
	for _, count := range []int{lightDepth * l.Size, rounds * l.Round, l.Seconds * l.Rate} {
		for index := range count {
			sent[scatter(index, l.Size)]++
		}
	}
	concurrently(l.Size, inFlight, func(queue int) {
		if length := l.length(lightName(queue)); length != sent[queue] {
			log.Fatalf("%s holds %d messages, not %d", lightName(queue), length, sent[queue])
		}
	})
}
