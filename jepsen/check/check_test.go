package check

import (
	"slices"
	"strings"
	"testing"
	"time"

	"keelmq/jepsen/history"
)

const (
	ok      = history.OK
	failed  = history.Failed
	unknown = history.Unknown
)

// A case must give exactly these anomalies. Those with none are the nearest legal histories.
type cases map[string]struct {
	want classes
	tell func(*story)
}

func (all cases) run(t *testing.T) {
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			var s story
			c.tell(&s)
			slices.Sort(c.want)
			if got := s.classes(); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v: %+v", got, c.want, s.anomalies(nil))
			}
		})
	}
}

func TestDurability(t *testing.T) {
	cases{
		"all kept":         {nil, func(s *story) { s.ack(1, 0); s.poll(0, 1); s.ack(2, 1); s.drain(0, 1, 2) }},
		"unknown, dropped": {nil, func(s *story) { s.send(unknown, 1, 1); s.ack(2, 0); s.drain(0, 2) }},
		"unknown, late":    {nil, func(s *story) { s.send(unknown, 1, 1); s.ack(2, 0); s.drain(0, 2, 1) }},
		"overwritten": {classes{LostWrite, InconsistentOffset, SendOrder},
			func(s *story) { s.ack(1, 0); s.ack(2, 0); s.drain(0, 2) }},
		"overwritten, then expired": {classes{LostWrite, InconsistentOffset, SendOrder},
			func(s *story) { s.ack(1, 0); s.ack(2, 0); s.now += retention; s.ack(3, 1); s.drain(1, 3) }},
		"lost on one replica": {classes{LostWrite, DirtyRead, InconsistentOffset},
			func(s *story) { s.send(unknown, 2, 1); s.ack(1, 0); s.drainOn(0, 0, 2); s.drainOn(1, 0, 1) }},
		"short replica":  {classes{Unseen}, func(s *story) { s.ack(1, 0); s.ack(2, 1); s.drainOn(0, 0, 1, 2); s.drainOn(1, 0, 1) }},
		"silent replica": {classes{Unseen}, func(s *story) { s.ack(1, 0); s.drainOn(0, 0, 1) }},
		"read, then gone": {classes{DirtyRead, InconsistentOffset},
			func(s *story) { s.send(unknown, 1, 1); s.poll(0, 1); s.ack(2, 0); s.drain(0, 2) }},
		"expired in time": {nil, func(s *story) { s.ack(1, 0); s.now += retention; s.ack(2, 1); s.drain(1, 2) }},
		"expired early":   {classes{EarlyExpiry}, func(s *story) { s.ack(1, 0); s.now += retention / 2; s.ack(2, 1); s.drain(1, 2) }},
		"expired by a clock jump": {nil, func(s *story) {
			s.ack(1, 0)
			s.Faults = []history.Fault{{Start: s.now, Recovered: s.now + 1, Bit: true, ClockSkew: retention}}
			s.ack(2, 1)
			s.drain(1, 2)
		}},
		"expired early, after a clock jump": {classes{EarlyExpiry}, func(s *story) {
			s.Faults = []history.Fault{{Bit: true, ClockSkew: retention}}
			s.ack(1, 0)
			s.ack(2, 1)
			s.drain(1, 2)
		}},
	}.run(t)
}

func TestLossSaysWhichPartWent(t *testing.T) {
	for lost, part := range []string{"prefix", "middle", "tail"} {
		var s story
		s.send(unknown, 9, 1)
		left := []int64{1, 2, 3}
		for offset, id := range left {
			s.ack(id, int64(offset))
		}
		left[lost] = 9
		s.drain(0, left...)
		if found := s.anomalies(nil)[0]; found.Class != LostWrite || !strings.Contains(found.Examples[0], part) {
			t.Errorf("for the %s, got %+v", part, found)
		}
	}
}

func TestIntegrity(t *testing.T) {
	cases{
		"duplicate":       {classes{Duplicate}, func(s *story) { s.ack(1, 0); s.drain(0, 1, 1) }},
		"aborted read":    {classes{AbortedRead}, func(s *story) { s.send(failed, 1, 1); s.drain(0, 1) }},
		"never sent":      {classes{Phantom}, func(s *story) { s.drain(0, 7) }},
		"not yet sent":    {classes{Phantom}, func(s *story) { s.poll(0, 1); s.send(unknown, 1, 1) }},
		"wrong queue":     {classes{Phantom}, func(s *story) { s.send(unknown, 1, 1).Key = "t/1"; s.drain(0, 1) }},
		"damaged":         {classes{Damage}, func(s *story) { s.ack(1, 0); s.poll(0, 1).Batch.Messages[0].Damaged = true; s.drain(0, 1) }},
		"never delivered": {classes{Undelivered}, func(s *story) { s.ack(1, 0).Retried = true; s.drain(0, 1) }},
		"a retry's copy": {nil, func(s *story) {
			s.ack(1, 1).Retried = true
			s.poll(0, 1).Kind = history.Deliver
			s.drain(0, 1, 1)
		}},
	}.run(t)
}

func TestOrder(t *testing.T) {
	cases{
		"reversed":    {classes{SendOrder}, func(s *story) { s.ack(1, 1); s.ack(2, 0); s.drain(0, 2, 1) }},
		"overlapping": {nil, func(s *story) { s.ack(1, 1); s.ack(2, 0).Invoked = 0; s.drain(0, 2, 1) }},
		"unknown send jumps ahead": {classes{SendOrder},
			func(s *story) { s.ack(1, 1); s.send(unknown, 2, 1); s.drain(0, 2, 1) }},
		"whole batch":       {nil, func(s *story) { s.send(ok, 1, 3); s.drain(0, 1, 2, 3) }},
		"batch's end lost":  {classes{SplitBatch}, func(s *story) { s.send(unknown, 1, 2); s.ack(3, 1); s.drain(0, 1, 3) }},
		"batch's head lost": {classes{SplitBatch}, func(s *story) { s.send(unknown, 1, 2); s.drain(0, 2) }},
		"interleaved batch": {classes{SplitBatch}, func(s *story) { s.send(unknown, 1, 2); s.ack(3, 1); s.drain(0, 1, 3, 2) }},
	}.run(t)
}

func TestPolls(t *testing.T) {
	sent := func(s *story) *story { s.send(unknown, 1, 1); s.send(unknown, 2, 1); return s }
	cases{
		"starts late":   {classes{PollSkip}, func(s *story) { sent(s).poll(1, 1).Value = 0 }},
		"starts early":  {classes{PollRewind}, func(s *story) { sent(s).poll(0, 1).Value = 1 }},
		"leads too far": {classes{PollSkip}, func(s *story) { sent(s).poll(0, 1).Batch.Next = 2 }},
		"leads back":    {classes{PollRewind}, func(s *story) { s.poll(5).Batch.Next = 3 }},
		"leads past what expired": {nil,
			func(s *story) { *s.poll(0).Batch = history.Batch{Next: 4, Min: 4, Max: 4} }},
		"hole": {classes{Hole}, func(s *story) {
			batch := sent(s).poll(0, 1, 2).Batch
			batch.Messages[1].Offset, batch.Next = 2, 3
		}},
	}.run(t)
}

func TestConsensus(t *testing.T) {
	type status = history.Status
	maxOffset := func(s *story, end int64) *history.Op { return s.add(history.Op{Kind: history.MaxOffset, Value: end}) }
	cases{
		"records differ": {classes{Divergence},
			func(s *story) { s.ack(1, 0); s.drain(0, 1); s.poll(0, 1).Batch.Messages[0].Sum = 1 }},
		"states differ": {classes{Divergence},
			func(s *story) {
				s.status(0, status{Applied: 5, Digest: "a"})
				s.status(1, status{Applied: 5, Digest: "b"})
			}},
		"two leaders": {classes{TwoLeaders},
			func(s *story) { s.status(0, status{Term: 2, Leader: "n0"}); s.status(1, status{Term: 2, Leader: "n1"}) }},
		"term forgotten":  {classes{TermRegression}, func(s *story) { s.status(0, status{Term: 2}); s.status(0, status{Term: 1}) }},
		"term of another": {nil, func(s *story) { s.status(0, status{Term: 2}); s.status(1, status{Term: 1}) }},
		"term wiped":      {nil, func(s *story) { s.status(0, status{Term: 2}); s.status(0, status{Term: 1, Store: 1}) }},
		"election without a fault": {classes{NeedlessElection}, func(s *story) {
			s.status(0, status{Term: 1, Leader: "n0"})
			s.ack(1, 0)
			s.status(0, status{Term: 2, Leader: "n1"})
			s.poll(0, 1)
			s.drain(0, 1)
		}},
		"end before an acknowledgement": {classes{StaleOffset}, func(s *story) { s.ack(1, 0); maxOffset(s, 0); s.drain(0, 1) }},
		"end during one":                {nil, func(s *story) { s.ack(1, 0); maxOffset(s, 0).Invoked = 0; s.drain(0, 1) }},
		"end goes back":                 {classes{StaleOffset}, func(s *story) { maxOffset(s, 2); maxOffset(s, 1) }},
		"acknowledged alone": {classes{NoQuorum}, func(s *story) {
			s.Outages = []history.Outage{{Nodes: []int{0}, End: s.ack(1, 0).Completed + 1}}
			s.drain(0, 1)
		}},
		"acknowledged after the outage": {nil, func(s *story) {
			s.Outages = []history.Outage{{Nodes: []int{0}, End: s.ack(1, 0).Completed - 1}}
			s.drain(0, 1)
		}},
	}.run(t)
}

func TestStalls(t *testing.T) {
	stalls := func(elections, all int) func(*story) {
		return func(s *story) {
			for i := range all {
				s.Faults = append(s.Faults, history.Fault{Bit: true, Stalls: []history.Stall{{Elected: i < elections}}})
			}
		}
	}
	cases{
		"a lone election":    {nil, stalls(1, 3)},
		"two":                {classes{NeedlessElection}, stalls(2, 3)},
		"rare in a long run": {nil, stalls(2, 60)},
		"common in one":      {classes{NeedlessElection}, stalls(7, 60)},
	}.run(t)
}

func TestRegisters(t *testing.T) {
	illegal := classes{NotLinearizable}
	cases{
		"fresh":             {nil, func(s *story) { s.read(history.Absent); s.write(ok, 1); s.read(1) }},
		"stale":             {illegal, func(s *story) { s.write(ok, 1); s.write(ok, 2); s.read(1) }},
		"concurrent":        {nil, func(s *story) { s.write(ok, 1); s.write(ok, 2); s.read(1).Invoked = 0 }},
		"forgotten":         {illegal, func(s *story) { s.write(ok, 1); s.read(history.Absent) }},
		"undeleted":         {illegal, func(s *story) { s.write(ok, 1); s.write(ok, history.Absent); s.read(1) }},
		"refused, yet read": {illegal, func(s *story) { s.write(failed, 1); s.read(1) }},
		"unknown, late":     {nil, func(s *story) { s.write(unknown, 1); s.write(ok, 2); s.read(2); s.read(1) }},
		"unknown, twice":    {illegal, func(s *story) { s.write(unknown, 1); s.read(1); s.write(ok, 2); s.read(1) }},
		"many unknown": {illegal, func(s *story) {
			for value := range int64(200) {
				s.write(unknown, 10+value)
			}
			s.read(1)
		}},
	}.run(t)
}

func TestAStaleReadIsNamed(t *testing.T) {
	var s story
	s.write(ok, 1)
	s.read(1)
	s.write(ok, 2)
	stale := s.read(1)
	s.read(2)
	if found := s.anomalies(nil)[0]; !strings.Contains(found.Examples[0], cite(stale)) {
		t.Errorf("%s is stale, but got %+v", cite(stale), found)
	}
}

func TestGroups(t *testing.T) {
	const join, leave, list = history.Join, history.Leave, history.List
	wrong := classes{WrongMembers}
	cases{
		"both":       {nil, func(s *story) { s.member(join, 1); s.member(join, 2); s.member(list, 1, 1, 2) }},
		"left":       {nil, func(s *story) { s.member(join, 1); s.member(join, 2); s.member(leave, 1); s.member(list, 1, 2) }},
		"forgotten":  {wrong, func(s *story) { s.member(join, 1); s.member(join, 2); s.member(list, 1, 2) }},
		"stranger":   {wrong, func(s *story) { s.member(join, 1); s.member(list, 1, 1, 2) }},
		"still here": {wrong, func(s *story) { s.member(join, 1); s.member(leave, 1); s.member(list, 1, 1) }},
	}.run(t)
}

func TestRun(t *testing.T) {
	type status = history.Status
	cases{
		"stuck":       {classes{history.Stuck}, func(s *story) { s.Incidents = []history.Incident{{Class: history.Stuck}} }},
		"crash":       {classes{history.Crash}, func(s *story) { s.Incidents = []history.Incident{{Class: history.Crash}} }},
		"memory":      {classes{Leak}, func(s *story) { s.status(0, status{MemoryBytes: 1 << 30}) }},
		"descriptors": {classes{Leak}, func(s *story) { s.status(0, status{Files: 5000}) }},
		"log grows":   {classes{Leak}, func(s *story) { s.status(0, status{}); s.now += time.Hour; s.status(0, status{}) }},
		"log moves":   {nil, func(s *story) { s.status(0, status{}); s.now += time.Hour; s.status(0, status{LogStart: 1}) }},
		"never bit":   {classes{Inconclusive}, func(s *story) { s.Faults = []history.Fault{{Name: "a", Bit: true}, {Name: "b"}} }},
		"bit once":    {nil, func(s *story) { s.Faults = []history.Fault{{Name: "a", Bit: true}, {Name: "a"}} }},
	}.run(t)
}

func TestTooFewAcknowledgementsFail(t *testing.T) {
	var s story
	s.ack(1, 0)
	s.send(unknown, 2, 1)
	s.drain(0, 1)
	if found := s.anomalies(map[history.Kind]int{history.Send: 1}); len(found) != 0 {
		t.Errorf("one is enough, but got %+v", found)
	}
	if found := s.anomalies(map[history.Kind]int{history.Send: 2}); len(found) != 1 || found[0].Class != Inconclusive {
		t.Errorf("one is too few, but got %+v", found)
	}
}
