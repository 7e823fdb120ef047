package check

import (
	"testing"
	"time"

	"keelmq/jepsen/history"
)

const death, powerCut, promotion = history.Death, history.PowerCut, history.Promotion

var (
	syncFlush   = history.Setup{Single: true}
	asyncFlush  = history.Setup{Single: true, AsyncFlush: true}
	pool        = history.Setup{Single: true, AsyncFlush: true, Pool: true}
	asyncMaster = history.Setup{Classic: true}
	syncMaster  = history.Setup{Classic: true, SyncMaster: true}
	// syncMasterAsyncFlush shows its consumers what it has not synced, but does not acknowledge it.
	syncMasterAsyncFlush = history.Setup{Classic: true, SyncMaster: true, AsyncFlush: true}

	overwritten = classes{LostWrite, InconsistentOffset, SendOrder}
	unread      = classes{DirtyRead, InconsistentOffset}
)

// strike befalls node 0. After a promotion, node 1 is the master.
func (s *story) strike(cause history.Cause) {
	s.Setbacks = append(s.Setbacks, history.Setback{Cause: cause, Successor: 1, Since: s.now + 1, Until: s.now + 2})
}

// losesOne tells of a second message that is acknowledged, and replaced after a wait and a setback.
func losesOne(setup history.Setup, wait time.Duration, cause history.Cause) func(*story) {
	return func(s *story) {
		s.setup = setup
		s.ack(1, 0)
		s.ack(2, 1)
		s.now += wait
		s.strike(cause)
		s.ack(3, 1)
		s.drain(0, 1, 3)
	}
}

func TestWhatEachSetupMayLose(t *testing.T) {
	cases{
		"sync flush, kill":        {overwritten, losesOne(syncFlush, 0, death)},
		"sync flush, power":       {overwritten, losesOne(syncFlush, 0, powerCut)},
		"async flush, kill":       {overwritten, losesOne(asyncFlush, 0, death)},
		"async flush, power":      {nil, losesOne(asyncFlush, 0, powerCut)},
		"pool, kill":              {nil, losesOne(pool, 0, death)},
		"pool, power":             {nil, losesOne(pool, 0, powerCut)},
		"async master, kill":      {overwritten, losesOne(asyncMaster, 0, death)},
		"async master, power":     {overwritten, losesOne(asyncMaster, 0, powerCut)},
		"async master, promotion": {nil, losesOne(asyncMaster, 0, promotion)},
		"sync master, promotion":  {overwritten, losesOne(syncMaster, 0, promotion)},
		"sync master, power":      {overwritten, losesOne(syncMasterAsyncFlush, 0, powerCut)},
	}.run(t)
}

func TestOnlyWhatIsRecentMayGo(t *testing.T) {
	overdue := func(bytes int64, wait time.Duration) func(*story) {
		return func(s *story) {
			s.setup = asyncFlush
			s.ack(1, 0)
			s.ack(2, 1).Position = bytes
			s.now += wait
			s.strike(powerCut)
			s.ack(3, 0)
			s.drain(0, 3)
		}
	}
	stalled := func(until time.Duration) func(*story) {
		return func(s *story) {
			s.Faults = []history.Fault{{End: until, Bit: true, HeldDisk: true}}
			losesOne(pool, 5*time.Second, death)(s)
		}
	}
	cases{
		"pool, 1 s":              {nil, losesOne(pool, time.Second, death)},
		"pool, 2 s":              {overwritten, losesOne(pool, 2*time.Second, death)},
		"promotion, 2 s":         {overwritten, losesOne(asyncMaster, 2*time.Second, promotion)},
		"a few bytes, 10 s":      {nil, overdue(1000, 10*time.Second)},
		"a few bytes, 12 s":      {overwritten, losesOne(asyncFlush, 12*time.Second, powerCut)},
		"four pages, 1 s":        {nil, overdue(leastFlushBytes, time.Second)},
		"four pages, 2 s":        {classes{LostWrite}, overdue(leastFlushBytes, 2*time.Second)},
		"behind a stall":         {nil, stalled(4500 * time.Millisecond)},
		"long after a stall":     {overwritten, stalled(time.Second)},
		"acknowledged afterward": {overwritten, func(s *story) { s.setup = pool; s.strike(death); s.ack(1, 0); s.ack(2, 0); s.drain(0, 2) }},
	}.run(t)
}

func TestOnlyATailMayGo(t *testing.T) {
	under := func(setup history.Setup, tell func(*story)) func(*story) {
		return func(s *story) { s.setup = setup; tell(s) }
	}
	twoQueues := func(lostAt, keptAt int64) func(*story) {
		return under(pool, func(s *story) {
			s.ack(1, 0).Position = lostAt
			kept := s.ack(2, 0)
			kept.Key, kept.Position = "t/1", keptAt
			s.strike(death)
			s.ack(3, 0)
			s.drain(0, 3)
			for node := range nodeCount {
				s.drainOn(node, 0, 2).Key = kept.Key
			}
		})
	}
	onlyRead := func(setup history.Setup, node int, cause history.Cause) func(*story) {
		return under(setup, func(s *story) {
			s.send(unknown, 1, 1)
			s.poll(0, 1).Node = node
			s.strike(cause)
			s.ack(2, 0)
			s.drain(0, 2)
		})
	}
	cases{
		"longer than what follows": {nil, under(pool, func(s *story) {
			s.ack(1, 0)
			s.ack(2, 1)
			s.poll(0, 1, 2)
			s.strike(death)
			s.ack(3, 0)
			s.drain(0, 3)
		})},
		"a hole in a queue": {classes{Hole}, under(pool, func(s *story) {
			s.ack(1, 0)
			s.ack(2, 1)
			s.send(unknown, 3, 1).Invoked = 0
			s.strike(death)
			s.drain(0, 3, 2)
		})},
		"the end of the log": {nil, twoQueues(200, 100)},
		"a hole in the log":  {classes{Hole}, twoQueues(100, 200)},
		"half a batch": {classes{LostWrite, InconsistentOffset, SendOrder, SplitBatch}, under(pool, func(s *story) {
			s.ack(1, 0).Count = 2
			s.strike(death)
			s.ack(3, 1)
			s.drain(0, 1, 3)
		})},
		"moved": {classes{Duplicate, LostWrite, InconsistentOffset, SendOrder}, under(pool, func(s *story) {
			s.ack(1, 0)
			s.strike(death)
			s.ack(2, 0)
			s.drain(0, 2, 1)
		})},
		"damaged": {classes{Damage}, under(pool, func(s *story) {
			s.poll(0, 1).Batch.Messages[0].Damaged = true
			s.strike(death)
		})},
		"refused, yet read": {classes{AbortedRead, DirtyRead, InconsistentOffset}, under(pool, func(s *story) {
			s.send(failed, 1, 1)
			s.poll(0, 1)
			s.strike(death)
			s.ack(2, 0)
			s.drain(0, 2)
		})},
		"read on a sync master":         {nil, onlyRead(syncMaster, 0, promotion)},
		"read before it was synced":     {nil, onlyRead(syncMasterAsyncFlush, 0, powerCut)},
		"read on a slave":               {unread, onlyRead(asyncMaster, 1, promotion)},
		"read, and lost by a mere kill": {unread, onlyRead(asyncFlush, 0, death)},
	}.run(t)
}

func TestOffsetsGoBackOnlyWithTheLog(t *testing.T) {
	stranded := func(cause history.Cause, end int64) func(*story) {
		return func(s *story) {
			s.setup = asyncFlush
			s.strike(cause)
			*s.poll(5).Batch = history.Batch{Next: 3, Max: end}
		}
	}
	staleOn := func(node int, promoted bool) func(*story) {
		return func(s *story) {
			s.setup = syncMaster
			if promoted {
				s.strike(promotion)
			}
			s.ack(1, 0)
			s.add(history.Op{Kind: history.MaxOffset, Node: node})
			s.drain(0, 1)
		}
	}
	states := func(cause history.Cause) func(*story) {
		return func(s *story) {
			s.setup = asyncFlush
			s.status(0, history.Status{Applied: 7, Digest: "a"})
			s.strike(cause)
			s.status(0, history.Status{Applied: 7, Digest: "b"})
		}
	}
	outage := func(kind history.Kind) func(*story) {
		return func(s *story) {
			s.setup, s.Outages = syncMaster, []history.Outage{{Nodes: []int{0}, End: time.Second}}
			s.ack(1, 0).Kind = kind
			if kind == history.Send {
				s.drain(0, 1)
			}
		}
	}
	cases{
		"led back after a power cut":    {nil, stranded(powerCut, 3)},
		"led back after a kill":         {classes{PollRewind}, stranded(death, 3)},
		"led back from within":          {classes{PollRewind}, stranded(powerCut, 9)},
		"a slave lags":                  {nil, staleOn(1, false)},
		"the master lags":               {classes{StaleOffset}, staleOn(0, false)},
		"the old master lags":           {nil, staleOn(0, true)},
		"the new master lags":           {classes{StaleOffset}, staleOn(1, true)},
		"other state after a power cut": {nil, states(powerCut)},
		"other state after a kill":      {classes{Divergence}, states(death)},
		"a read without slaves":         {nil, outage(history.MaxOffset)},
		"a send without slaves":         {classes{NoQuorum}, outage(history.Send)},
	}.run(t)
}

func TestLossCanBeRequired(t *testing.T) {
	requiring := func(tell func(*story)) func(*story) {
		return func(s *story) { s.leastEvents = map[Event]int{Losses: 1}; tell(s) }
	}
	cases{
		"lost": {nil, requiring(losesOne(pool, 0, death))},
		"kept": {classes{Inconclusive}, requiring(func(s *story) { s.setup = pool; s.ack(1, 0); s.strike(death); s.drain(0, 1) })},
	}.run(t)

	var s story
	losesOne(asyncFlush, 300*time.Millisecond, powerCut)(&s)
	got := All(&s.History, Expectations{Setup: s.setup, Nodes: nodeCount})[0].Summary
	if want := "1 power cuts took 1 acknowledged messages (at most 1 at once, from up to 300 ms before)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
