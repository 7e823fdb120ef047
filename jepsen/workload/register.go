package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	// Short lives keep the search for a linearization small.
	opsPerRegister   = 60
	registerInterval = 100 * time.Millisecond
)

// register is a topic or a subscription group, one of whose settings is the value.
type register struct {
	name          string
	put           func(name string, value int64) wire.Command
	get, delete   wire.Command
	setting       string
	codeIfMissing int
}

func putTopic(name string, value int64) wire.Command {
	return wire.Command{Code: wire.PutTopic, Fields: wire.Fields{
		"topic": name, "readQueueNums": "4", "writeQueueNums": "4", "perm": "6", "topicSysFlag": fmt.Sprint(value),
	}}
}

func putGroup(name string, value int64) wire.Command {
	return wire.Command{Code: wire.PutGroup, Body: wire.JSON(map[string]any{"groupName": name, "retryMaxTimes": value})}
}

func deleteTopic(name string) wire.Command {
	return wire.Command{Code: wire.DeleteTopic, Fields: wire.Fields{"topic": name}}
}

func deleteGroup(name string) wire.Command {
	return wire.Command{Code: wire.DeleteGroup, Fields: wire.Fields{"groupName": name, "cleanOffset": "true"}}
}

func nthRegister(n int64) register {
	if n%2 == 0 {
		name := fmt.Sprint("topic-", n)
		get := wire.Command{Code: wire.GetTopicConfig, Fields: wire.Fields{"topic": name}}
		return register{name, putTopic, get, deleteTopic(name), "topicSysFlag", wire.NoSuchTopic}
	}
	name := fmt.Sprint("group-", n)
	get := wire.Command{Code: wire.GetGroupConfig, Fields: wire.Fields{"group": name}}
	return register{name, putGroup, get, deleteGroup(name), "retryMaxTimes", wire.NoSuchGroup}
}

func (c *client) write(r register, value int64) *history.Op {
	request := r.delete
	if value != history.Absent {
		request = r.put(r.name, value)
	}
	return c.change(&history.Op{Kind: history.Write, Key: r.name, Value: value}, request, noResult)
}

func (c *client) read(r register) *history.Op {
	op := &history.Op{Kind: history.Read, Key: r.name, Value: history.Absent}
	return c.query(op, r.get, func(response wire.Command) bool {
		var settings map[string]json.RawMessage
		return response.Code == r.codeIfMissing || response.Code == wire.Success &&
			json.Unmarshal(response.Body, &settings) == nil && json.Unmarshal(settings[r.setting], &op.Value) == nil
	})
}

// startRegisters gives each node a writer and a reader. A reader of its own is still asking
// when a deposed leader's writer is stuck.
func (w *Workloads) startRegisters(ctx context.Context) {
	var ops atomic.Int64
	next := func() register { return nthRegister(ops.Add(1) / opsPerRegister) }
	for node := range w.Addrs {
		writer, reader := w.client(node), w.client(node)
		w.repeat(ctx, writer, 2*registerInterval, func(random *rand.Rand) *history.Op {
			if random.IntN(5) == 0 {
				return writer.write(next(), history.Absent)
			}
			return writer.write(next(), w.newIDs(1))
		})
		w.repeat(ctx, reader, registerInterval, func(*rand.Rand) *history.Op { return reader.read(next()) })
	}
	// Old registers are read once more, several faults later, and deleted.
	janitor, oldest := w.client(0), int64(0)
	w.repeat(ctx, janitor, 5*registerInterval, func(*rand.Rand) *history.Op {
		op := janitor.read(nthRegister(oldest))
		if op.Outcome == history.OK && oldest+5 < ops.Load()/opsPerRegister {
			if op = janitor.write(nthRegister(oldest), history.Absent); op.Outcome == history.OK {
				oldest++
			}
		}
		return op
	})
}
