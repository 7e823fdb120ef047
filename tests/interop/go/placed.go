package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// placed is a message with its place: what senders and readers must agree on.
type placed struct {
	queue  int
	offset int64
	body   string
}

func acknowledged(result *primitive.SendResult, body string) placed {
	equal("send status", primitive.SendOK, result.Status)
	return placed{result.MessageQueue.QueueId, result.QueueOffset, body}
}

func places(messages []*primitive.MessageExt) []placed {
	var all []placed
	for _, message := range messages {
		all = append(all, placed{message.Queue.QueueId, message.QueueOffset, string(message.Body)})
	}
	return all
}

func sorted(messages []placed) []placed {
	messages = slices.Clone(messages)
	slices.SortFunc(messages, func(a, b placed) int {
		return cmp.Or(cmp.Compare(a.queue, b.queue), cmp.Compare(a.offset, b.offset), cmp.Compare(a.body, b.body))
	})
	return messages
}

func filter(messages []placed, keep func(placed) bool) []placed {
	return slices.DeleteFunc(slices.Clone(messages), func(message placed) bool { return !keep(message) })
}

func labelled(messages []placed, label string) []placed {
	return filter(messages, func(message placed) bool { return strings.HasPrefix(message.body, label+"-") })
}

func without(all, removed []placed) []placed {
	gone := make(map[placed]bool, len(removed))
	for _, message := range removed {
		gone[message] = true
	}
	return filter(all, func(message placed) bool { return !gone[message] })
}
