package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"

	"keelmq/jepsen/wire"
)

const (
	// Both have one queue. Only fired timers reach firedTopic.
	mainTopic  = "growth"
	firedTopic = "fired"

	bodyBytes = 128
	patience  = 2 * time.Minute
)

// group is the three brokers under test.
type group struct {
	job
	leader *wire.Client
}

func connect(port int) *wire.Client {
	return &wire.Client{Addr: fmt.Sprintf("127.0.0.1:%d", port)}
}

// ask fails unless the leader answers with the given code.
func (g *group) ask(request wire.Command, code int) wire.Command {
	response, err := g.leader.Call(request, patience)
	if err != nil {
		log.Fatalf("request %d %q: %v", request.Code, request.Fields, err)
	}
	if response.Code != code {
		log.Fatalf("request %d %q: got code %d (%q), not %d",
			request.Code, request.Fields, response.Code, response.Remark, code)
	}
	return response
}

func (g *group) send(topic string, id int, properties string) {
	g.ask(sendRequest(topic, body(id), properties), wire.Success)
}

func (g *group) requireRefusal(properties string, code int, setting string) {
	remark := g.ask(sendRequest(mainTopic, body(0), properties), code).Remark
	if !strings.Contains(remark, setting) {
		log.Fatalf("the refusal past the cap does not name %s: %q", setting, remark)
	}
}

// pull returns no records if none came while it was held.
func (g *group) pull(topic string, offset, most int, hold time.Duration) []wire.Record {
	response, err := g.leader.Call(wire.Command{Code: wire.Pull, Fields: wire.Fields{
		"consumerGroup": "growth", "topic": topic, "queueId": "0", "subscription": "*",
		"queueOffset": strconv.Itoa(offset), "maxMsgNums": strconv.Itoa(most),
		"sysFlag":              "6", // It may be held, and brings its own subscription.
		"suspendTimeoutMillis": fmt.Sprint(hold.Milliseconds()),
	}}, patience)
	if err != nil || response.Code != wire.Success && response.Code != wire.NothingNew {
		log.Fatalf("pull of %s at %d: code %d (%q), error %v", topic, offset, response.Code, response.Remark, err)
	}
	return wire.ParseRecords(response.Body)
}

func (g *group) length(topic string) int {
	return int(g.ask(lengthRequest(topic), wire.Success).Fields.Number("offset"))
}

// awaitReplicas waits until every node has applied a new message, and so all that came before it.
func (g *group) awaitReplicas() {
	g.send(mainTopic, 0, "")
	length := int64(g.length(mainTopic))
	for _, port := range g.Ports {
		node := connect(port)
		await(node.Addr+" to catch up", func() bool {
			response, err := node.Demand(lengthRequest(mainTopic), patience)
			return err == nil && response.Fields.Number("offset") >= length
		})
		node.Close()
	}
}

func await(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			log.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func sendRequest(topic string, body []byte, properties string) wire.Command {
	return wire.Command{Code: wire.SendMessage, Body: body, Fields: wire.Fields{
		"producerGroup": "growth", "topic": topic, "queueId": "0", "properties": properties,
	}}
}

func lengthRequest(topic string) wire.Command {
	return wire.Command{Code: wire.GetMaxOffset, Fields: wire.Fields{"topic": topic, "queueId": "0"}}
}

func body(id int) []byte {
	body := make([]byte, bodyBytes)
	binary.BigEndian.PutUint64(body, uint64(id))
	return body
}

func idOf(record wire.Record) int {
	if !record.Intact || len(record.Body) != bodyBytes {
		log.Fatalf("a damaged record was served: %x", record.Raw)
	}
	return int(binary.BigEndian.Uint64(record.Body))
}

// scatter visits each number below count once as index does, in an order that defeats caches.
func scatter(index, count int) int {
	const prime = 2_147_483_647
	return index * prime % count
}
