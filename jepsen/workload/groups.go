package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	groupLifetime  = 6 * time.Second
	memberInterval = 200 * time.Millisecond
)

// member is the life of one consumer in a group.
type member func(c *client, ctx context.Context, random *rand.Rand, group string)

// runGroups has one consumer group after another read the strict topic. Each committed offset
// is a register, and the groups' short lives keep the search for a linearization small.
func (w *Workloads) runGroups(ctx context.Context, prefix string, seats int, live member) {
	janitor := &wire.Client{Addr: w.Addrs[0]}
	defer janitor.Close()
	var litter []wire.Command
	for round := 0; ctx.Err() == nil; round++ {
		group := fmt.Sprint(prefix, "-", round)
		lifetime, cancel := context.WithTimeout(ctx, groupLifetime)
		var members sync.WaitGroup
		for seat := range seats {
			members.Add(1)
			w.spawn(func(random *rand.Rand) {
				defer members.Done()
				for ; lifetime.Err() == nil; sleep(lifetime, memberInterval) {
					live(w.client(seat%len(w.Addrs)), lifetime, random, group)
				}
			})
		}
		members.Wait()
		cancel()
		litter = append(litter, deleteGroup(group), deleteTopic("%RETRY%"+group))
		for ; len(litter) > 0 && ctx.Err() == nil; litter = litter[1:] {
			if _, err := janitor.Demand(litter[0], time.Second); err != nil {
				break
			}
		}
	}
}

// beMember joins, consumes for a while, and then leaves or crashes. Members that see different
// lists share a queue, so the writes to its offset overlap.
func (c *client) beMember(ctx context.Context, random *rand.Rand, group string) {
	c.wire.Once = true
	defer c.wire.Close()
	id := c.newIDs(1)
	heartbeat := wire.Command{Code: wire.Heartbeat, Body: wire.JSON(map[string]any{
		"clientID": fmt.Sprint(id),
		"consumerDataSet": []any{map[string]any{
			"groupName": group, "messageModel": "CLUSTERING",
			"subscriptionDataSet": []any{map[string]any{"topic": strictTopic, "subString": "*"}},
		}},
	})}
	if c.change(&history.Op{Kind: history.Join, Key: group, ID: id}, heartbeat, noResult).Outcome != history.OK {
		return
	}
	for ; ctx.Err() == nil && random.IntN(8) != 0; sleep(ctx, memberInterval) {
		list := c.listMembers(group, id)
		if list.Outcome != history.OK {
			return
		}
		for i, from := range queuesOf(strictTopic) {
			if len(list.Members) > 0 && list.Members[i%len(list.Members)] == id && !c.consume(group, from) {
				return
			}
		}
	}
	if random.IntN(2) == 0 {
		leave := wire.Command{Code: wire.Unregister, Fields: wire.Fields{"clientID": fmt.Sprint(id), "consumerGroup": group}}
		c.change(&history.Op{Kind: history.Leave, Key: group, ID: id}, leave, noResult)
		// While its connection is open, only the request can have removed it.
		c.listMembers(group, id)
	}
}

func (c *client) listMembers(group string, id int64) *history.Op {
	op := &history.Op{Kind: history.List, Key: group, ID: id}
	request := wire.Command{Code: wire.ListConsumers, Fields: wire.Fields{"consumerGroup": group}}
	return c.query(op, request, func(response wire.Command) bool {
		var list struct{ ConsumerIDList []string }
		if response.Code != wire.Success || json.Unmarshal(response.Body, &list) != nil {
			return false
		}
		for _, name := range list.ConsumerIDList {
			member, _ := strconv.ParseInt(name, 10, 64)
			op.Members = append(op.Members, member)
		}
		slices.Sort(op.Members)
		return true
	})
}

// consume reads on from the group's offset and commits. It returns whether all of that worked.
func (c *client) consume(group string, from queue) bool {
	key, fields := group+"/"+from.String(), from.fields()
	fields["consumerGroup"], fields["setZeroIfNotFound"] = group, "false"
	stored := &history.Op{Kind: history.Read, Key: key}
	c.query(stored, wire.Command{Code: wire.QueryOffset, Fields: fields}, func(response wire.Command) bool {
		stored.Value = response.Fields.Number("offset")
		return response.Code == wire.Success || response.Code == wire.NoOffset
	})
	if stored.Outcome != history.OK {
		return false
	}
	polled := c.poll(history.Poll, from, max(stored.Value, 0), 0)
	if polled.Outcome != history.OK {
		return false
	}
	fields["commitOffset"] = fmt.Sprint(polled.Batch.Next)
	commit := &history.Op{Kind: history.Write, Key: key, Value: polled.Batch.Next}
	return c.change(commit, wire.Command{Code: wire.CommitOffset, Fields: fields}, noResult).Outcome == history.OK
}
