package main

import (
	"log"
	"math"
	"strconv"
	"strings"

	"keelmq/jepsen/wire"
)

const (
	queryMessage = 12
	notFound     = 22

	keysPerMessage   = 10
	messagesPerBatch = 50
	batchesInFlight  = 16
)

// keys keeps Size keys in the index, all different. Message m has the keys from m * keysPerMessage.
type keys struct{ *group }

func keyName(key int) string { return "order-" + strconv.Itoa(key) }

func lookupRequest(key string) wire.Command {
	return wire.Command{Code: queryMessage, Fields: wire.Fields{
		"topic": mainTopic, "key": key, "maxNum": "32",
		"beginTimestamp": "0", "endTimestamp": strconv.Itoa(math.MaxInt64),
	}}
}

func (k keys) sendBatch(batch int) {
	var items []byte
	for message := batch * messagesPerBatch; message < (batch+1)*messagesPerBatch; message++ {
		var names []string
		for key := message * keysPerMessage; key < min((message+1)*keysPerMessage, k.Size); key++ {
			names = append(names, keyName(key))
		}
		items = wire.AppendBatchItem(items, body(message), wire.Property("KEYS", strings.Join(names, " ")))
	}
	request := sendRequest(mainTopic, items, "")
	request.Fields["batch"] = "true"
	k.ask(request, wire.Success)
}

// sendOne returns an operation that sends a message with one new key.
func (k keys) sendOne(prefix string) func(int) {
	return func(index int) { k.send(mainTopic, index, wire.Property("KEYS", prefix+strconv.Itoa(index))) }
}

func (k keys) find(index int) {
	key := scatter(index, k.Size)
	records := wire.ParseRecords(k.ask(lookupRequest(keyName(key)), wire.Success).Body)
	if len(records) != 1 || idOf(records[0]) != key/keysPerMessage {
		log.Fatalf("%s found %d records, and not just message %d", keyName(key), len(records), key/keysPerMessage)
	}
}

// awaitIndexes waits until every node has indexed a new key, and so all that came before it.
func (k keys) awaitIndexes(key string) {
	k.send(mainTopic, 0, wire.Property("KEYS", key))
	for _, port := range k.Ports {
		node := connect(port)
		await(node.Addr+" to index its log", func() bool {
			_, err := node.Demand(lookupRequest(key), patience)
			return err == nil
		})
		node.Close()
	}
}

func (k keys) grow() {
	const keysPerBatch = keysPerMessage * messagesPerBatch
	k.fill("key", k.Size, func() {
		concurrently((k.Size+keysPerBatch-1)/keysPerBatch, batchesInFlight, k.sendBatch)
		k.awaitIndexes("filled")
	})
	k.measure("Key lookup", k.find)
	k.measure("Lookup of an absent key", func(index int) {
		k.ask(lookupRequest(keyName(k.Size+index)), notFound)
	})
	k.measure("Keyed send", k.sendOne("measured-"))
}

func (k keys) steady() {
	k.awaitIndexes("restarted")
	k.steadyLoad(k.sendOne("steady-"))
	concurrently(k.Round, inFlight, k.find)
}
