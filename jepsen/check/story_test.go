package check

import (
	"slices"
	"time"

	"keelmq/jepsen/history"
)

const (
	queue        = "t/0"
	nodeCount    = 2
	retention    = time.Minute
	givingUpTime = 2 * time.Second
	maxLeases    = 2
	leaseTime    = time.Second
)

// story builds a history in which each operation ends before the next begins, unless a test
// moves one.
type story struct {
	history.History
	setup       history.Setup
	now         time.Duration
	leastEvents map[Event]int
}

func (s *story) add(op history.Op) *history.Op {
	op.Invoked, op.Completed = s.now+time.Millisecond, s.now+2*time.Millisecond
	s.now = op.Completed
	if op.Outcome == "" {
		op.Outcome = history.OK
	}
	if op.Key == "" {
		op.Key = queue
	}
	s.Ops = append(s.Ops, &op)
	return &op
}

func (s *story) ack(id, offset int64) *history.Op {
	return s.add(history.Op{Kind: history.Send, ID: id, Count: 1, Value: offset})
}

func (s *story) send(outcome history.Outcome, id int64, count int) *history.Op {
	return s.add(history.Op{Kind: history.Send, Outcome: outcome, ID: id, Count: count})
}

// poll returns the given messages at the offsets from `from` on.
func (s *story) poll(from int64, ids ...int64) *history.Op {
	end := from + int64(len(ids))
	batch := &history.Batch{Next: end, Max: end}
	for i, id := range ids {
		batch.Messages = append(batch.Messages, history.Message{Offset: from + int64(i), ID: id})
	}
	return s.add(history.Op{Kind: history.Poll, Value: from, Batch: batch})
}

func (s *story) drainOn(node int, from int64, ids ...int64) *history.Op {
	op := s.poll(from, ids...)
	op.Kind, op.Node, op.Batch.Min = history.Drain, node, from
	return op
}

// drain finds the same on every replica: nothing before `from`, and then these messages.
func (s *story) drain(from int64, ids ...int64) {
	for node := range nodeCount {
		s.drainOn(node, from, ids...)
	}
}

func (s *story) status(node int, status history.Status) {
	s.add(history.Op{Kind: history.Observe, Node: node, Status: &status})
}

func (s *story) write(outcome history.Outcome, value int64) *history.Op {
	return s.add(history.Op{Kind: history.Write, Outcome: outcome, Value: value})
}

func (s *story) read(value int64) *history.Op {
	return s.add(history.Op{Kind: history.Read, Value: value})
}

func (s *story) member(kind history.Kind, id int64, listed ...int64) {
	s.add(history.Op{Kind: kind, ID: id, Members: listed})
}

func (s *story) anomalies(least map[history.Kind]int) (found []Anomaly) {
	s.Stopped = s.now
	expected := Expectations{
		Setup: s.setup, Nodes: nodeCount, Retention: retention, Least: least, LeastEvents: s.leastEvents, GivingUpTime: givingUpTime,
		MaxLeases: maxLeases, LongestLease: leaseTime,
	}
	for _, verdict := range All(&s.History, expected) {
		found = append(found, verdict.Anomalies...)
	}
	return found
}

func (s *story) classes() (found classes) {
	for _, anomaly := range s.anomalies(nil) {
		found = append(found, anomaly.Class)
	}
	slices.Sort(found)
	return found
}

type classes = []history.Class
