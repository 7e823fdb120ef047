package check

import (
	"testing"
	"time"

	"keelmq/jepsen/history"
)

const (
	wait       = 10 * time.Second
	retryQueue = "%RETRY%g/0"
	deadQueue  = "%DLQ%g/0"
)

// do is an operation on message 1, with a delay of wait.
func (s *story) do(kind history.Kind, outcome history.Outcome) *history.Op {
	return s.add(history.Op{Kind: kind, Outcome: outcome, ID: 1, Count: 1, Delay: wait})
}

func (s *story) after(pause time.Duration) *story {
	s.now += pause
	return s
}

// copied reads a copy of message 1.
func (s *story) copied(in string, offset, reconsumed int64) *history.Copy {
	op := s.poll(offset, 1)
	op.Key, op.Batch.Messages[0].Copy = in, &history.Copy{Reconsumed: reconsumed, OriginTopic: "t"}
	return op.Batch.Messages[0].Copy
}

func (s *story) jumpClocks(mostRight bool) {
	s.Faults = append(s.Faults, history.Fault{Start: s.now, Recovered: s.now, Bit: true, ClockSkew: time.Hour, MostClocksRight: mostRight})
}

func TestDedup(t *testing.T) {
	send := func(s *story, outcome history.Outcome, offset int64) *history.Op {
		return s.add(history.Op{Kind: history.Send, Outcome: outcome, ID: 1, Count: 1, Value: offset, Keyed: true})
	}
	cases{
		"same receipt":        {nil, func(s *story) { send(s, ok, 0); s.ack(2, 1); send(s, ok, 0); s.drain(0, 1, 2) }},
		"refused, then taken": {nil, func(s *story) { send(s, failed, 0); send(s, ok, 0); send(s, failed, 0); s.drain(0, 1) }},
		"the first's queue":   {nil, func(s *story) { send(s, unknown, 0).Key = "t/1"; send(s, ok, 0); s.drain(0, 1) }},
		"always refused":      {classes{AbortedRead}, func(s *story) { send(s, failed, 0); send(s, failed, 0); s.drain(0, 1) }},
		"stored twice":        {classes{Duplicate}, func(s *story) { send(s, unknown, 0); send(s, ok, 1); s.drain(0, 1, 1) }},
		"two offsets":         {classes{Duplicate, OtherReceipt}, func(s *story) { send(s, ok, 0); send(s, ok, 1); s.drain(0, 1, 1) }},
		"two positions":       {classes{OtherReceipt}, func(s *story) { send(s, ok, 0); send(s, ok, 0).Position = 9; s.drain(0, 1) }},
	}.run(t)
}

func TestLocks(t *testing.T) {
	lock := func(s *story, client int64) *history.Op { op := s.do(history.Lock, ok); op.ID = client; return op }
	two := classes{TwoHolders}
	cases{
		"renewed":              {nil, func(s *story) { lock(s, 1); lock(s, 1) }},
		"taken":                {two, func(s *story) { lock(s, 1); lock(s.after(wait/2), 2) }},
		"refused":              {nil, func(s *story) { lock(s, 1); lock(s, 2).Outcome = failed }},
		"another queue":        {nil, func(s *story) { lock(s, 1); lock(s, 2).Key = "t/1" }},
		"lapsed":               {nil, func(s *story) { lock(s, 1); lock(s.after(wait), 2) }},
		"renewal forgotten":    {two, func(s *story) { lock(s, 1); lock(s.after(wait/2), 1); lock(s.after(wait/2), 2) }},
		"cut short by a clock": {two, func(s *story) { lock(s, 1); s.jumpClocks(false); lock(s, 2) }},
		"unlocked":             {nil, func(s *story) { lock(s, 1); s.do(history.Unlock, ok); lock(s, 2) }},
		"perhaps unlocked":     {nil, func(s *story) { lock(s, 1); s.do(history.Unlock, unknown); lock(s, 2) }},
		"unlock refused":       {two, func(s *story) { lock(s, 1); s.do(history.Unlock, failed); lock(s, 2) }},
		"unlocked too late":    {two, func(s *story) { lock(s, 1); lock(s, 2); s.do(history.Unlock, ok) }},
		"unlocked by another":  {two, func(s *story) { lock(s, 2); s.do(history.Unlock, ok); lock(s, 1) }},
		"stale unlock":         {two, func(s *story) { s.do(history.Unlock, unknown); lock(s, 1); lock(s, 2) }},
		"slow reply":           {nil, func(s *story) { lock(s.after(wait), 1); lock(s, 2).Invoked = 0 }},
	}.run(t)
}

func TestDelays(t *testing.T) {
	sent := func(s *story) *story { s.do(history.Schedule, ok); return s }
	recalled := func(s *story, outcome history.Outcome) *story {
		s.do(history.Recall, outcome).Closed = outcome == failed
		return s
	}
	cases{
		"on time":        {nil, func(s *story) { sent(s).after(wait).poll(0, 1) }},
		"early":          {classes{Early}, func(s *story) { sent(s).after(wait-50*time.Millisecond).poll(0, 1) }},
		"at its instant": {nil, func(s *story) { s.do(history.Schedule, ok).Due = wait / 2; s.after(wait/2).poll(0, 1) }},
		"twice":          {classes{Duplicate}, func(s *story) { sent(s).after(wait).poll(0, 1, 1) }},
		"lost":           {classes{Undelivered}, func(s *story) { sent(s).after(2 * wait) }},
		"not yet due":    {nil, func(s *story) { sent(s).after(wait / 2) }},
		"unknown":        {nil, func(s *story) { s.do(history.Schedule, unknown); s.after(2 * wait) }},
		"refused":        {classes{AbortedRead}, func(s *story) { s.do(history.Schedule, failed); s.after(wait).poll(0, 1) }},
		"expired unread": {nil, func(s *story) { sent(s).after(2 * wait).drain(1) }},
		"two missing, one unread": {classes{Undelivered},
			func(s *story) { sent(s).do(history.Schedule, ok).ID = 2; s.after(2 * wait).drain(1) }},

		"most clocks jump":      {nil, func(s *story) { sent(s).jumpClocks(false); s.poll(0, 1) }},
		"one clock jumps":       {classes{Early}, func(s *story) { sent(s).jumpClocks(true); s.poll(0, 1) }},
		"one clock, 2 s early":  {nil, func(s *story) { sent(s).jumpClocks(true); s.after(wait-2*time.Second).poll(0, 1) }},
		"clocks jumped earlier": {classes{Early}, func(s *story) { s.jumpClocks(false); sent(s.after(wait)).poll(0, 1) }},

		"recalled":             {nil, func(s *story) { recalled(sent(s), ok).after(2 * wait) }},
		"recalled, yet read":   {classes{RevokedRead}, func(s *story) { recalled(sent(s), ok).after(wait).poll(0, 1) }},
		"perhaps recalled":     {nil, func(s *story) { recalled(recalled(sent(s), unknown), failed).after(2 * wait) }},
		"recalled too late":    {nil, func(s *story) { recalled(sent(s).after(wait), failed).poll(0, 1) }},
		"too late, yet lost":   {classes{Undelivered}, func(s *story) { recalled(sent(s).after(wait), failed) }},
		"recall finds nothing": {classes{Forgotten}, func(s *story) { recalled(sent(s), failed) }},
	}.run(t)
}

func TestRetries(t *testing.T) {
	back := func(s *story, outcomes ...history.Outcome) *story {
		s.send(unknown, 1, 1)
		for _, outcome := range outcomes {
			op := s.do(history.SendBack, outcome)
			op.Key, op.Value = retryQueue, 1
		}
		return s
	}
	due := func(s *story, outcomes ...history.Outcome) *story { return back(s, outcomes...).after(2 * wait) }
	twice := func(s *story) { s.copied(retryQueue, 0, 1); s.copied(retryQueue, 1, 1) }
	cases{
		"one, read twice":   {nil, func(s *story) { due(s, ok).copied(retryQueue, 0, 1); s.copied(retryQueue, 0, 1) }},
		"lost":              {classes{Undelivered}, func(s *story) { due(s, ok) }},
		"not yet due":       {nil, func(s *story) { back(s, ok) }},
		"early":             {classes{Early}, func(s *story) { back(s, ok).copied(retryQueue, 0, 1) }},
		"doubled":           {classes{ExtraCopy}, func(s *story) { twice(due(s, ok)) }},
		"two for two":       {nil, func(s *story) { twice(due(s, ok, ok)) }},
		"one for two":       {classes{Undelivered}, func(s *story) { due(s, ok, ok).copied(retryQueue, 0, 1) }},
		"the second early":  {classes{Early}, func(s *story) { twice(back(due(s, ok), ok)) }},
		"unknown, none":     {nil, func(s *story) { due(s, unknown) }},
		"unknown, one":      {nil, func(s *story) { due(s, unknown).copied(retryQueue, 0, 1) }},
		"unknown, two":      {classes{ExtraCopy}, func(s *story) { twice(due(s, unknown)) }},
		"refused":           {classes{ExtraCopy}, func(s *story) { due(s, failed).copied(retryQueue, 0, 1) }},
		"count not raised":  {classes{ExtraCopy, Undelivered}, func(s *story) { due(s, ok).copied(retryQueue, 0, 0) }},
		"dead too soon":     {classes{ExtraCopy, Undelivered}, func(s *story) { due(s, ok).copied(deadQueue, 0, 1) }},
		"topic lost":        {classes{WrongOrigin}, func(s *story) { due(s, ok).copied(retryQueue, 0, 1).OriginTopic = "" }},
		"another origin id": {classes{WrongOrigin}, func(s *story) { due(s, ok).copied(retryQueue, 0, 1).OriginPosition = 7 }},
	}.run(t)
}

func TestTransactions(t *testing.T) {
	const commit, rollback, closed = history.Commit, history.Rollback, history.Outcome("closed")
	half := func(s *story) *story { s.do(history.Prepare, ok); return s }
	decide := func(s *story, kind history.Kind, outcome history.Outcome) *story {
		if op := s.do(kind, outcome); outcome == closed {
			op.Outcome, op.Closed = failed, true
		}
		return s
	}
	abandon := func(s *story) *story { s.after(wait+givingUpTime).copied(abandonedQueue, 0, 0); return s }
	cases{
		"committed":          {nil, func(s *story) { decide(half(s), commit, ok).poll(0, 1) }},
		"committed one-way":  {nil, func(s *story) { decide(half(s), commit, unknown).poll(0, 1) }},
		"commit lost":        {classes{Undelivered}, func(s *story) { decide(half(s), commit, ok) }},
		"delivered twice":    {classes{Duplicate}, func(s *story) { decide(decide(half(s), commit, ok), commit, ok).poll(0, 1, 1) }},
		"read while open":    {classes{RevokedRead}, func(s *story) { half(s).poll(0, 1); decide(s, commit, ok) }},
		"rolled back":        {nil, func(s *story) { decide(decide(half(s), rollback, ok), commit, closed).after(2 * wait) }},
		"rolled back, read":  {classes{RevokedRead}, func(s *story) { decide(decide(half(s), rollback, ok), commit, closed).poll(0, 1) }},
		"late commit wins":   {classes{TwoEndings}, func(s *story) { decide(decide(half(s), rollback, ok), commit, unknown).poll(0, 1) }},
		"late rollback wins": {classes{TwoEndings}, func(s *story) { decide(decide(half(s), commit, ok), rollback, ok).poll(0, 1) }},
		"closed by nobody":   {classes{Forgotten}, func(s *story) { decide(half(s), commit, closed) }},
		"still open":         {nil, func(s *story) { half(s) }},
		"never ends":         {classes{Forgotten}, func(s *story) { decide(half(s), commit, unknown).after(2 * wait) }},

		"asked":                {nil, func(s *story) { half(s).after(wait).do(history.Ask, ok); decide(s, rollback, ok) }},
		"asked early":          {classes{Early}, func(s *story) { half(s).do(history.Ask, ok) }},
		"asked of a refusal":   {classes{Phantom}, func(s *story) { s.do(history.Prepare, failed); s.do(history.Ask, ok) }},
		"abandoned":            {nil, func(s *story) { decide(abandon(half(s)), commit, closed) }},
		"abandoned early":      {classes{Early}, func(s *story) { half(s).after(wait).copied(abandonedQueue, 0, 0) }},
		"abandoned twice":      {classes{ExtraCopy}, func(s *story) { abandon(half(s)).copied(abandonedQueue, 1, 0) }},
		"abandoned, delivered": {classes{TwoEndings}, func(s *story) { decide(abandon(half(s)), commit, ok).poll(0, 1) }},
	}.run(t)
}

func TestTooFewEventsFail(t *testing.T) {
	wanted := func(s *story) *story { s.leastEvents = map[Event]int{Deliveries: 1}; return s }
	cases{
		"enough":  {nil, func(s *story) { wanted(s).do(history.Schedule, ok); s.after(wait).poll(0, 1) }},
		"too few": {classes{Inconclusive}, func(s *story) { wanted(s).do(history.Schedule, ok) }},
		"no work": {classes{Inconclusive}, func(s *story) { wanted(s) }},
	}.run(t)
}
