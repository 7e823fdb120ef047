// Package check judges a history. It knows what the broker promises, and nothing of how it works.
//
// Each checker takes time about linear in the history, except the search for a linearization,
// which the workloads keep small by using each register only briefly.
package check

import (
	"fmt"
	"slices"
	"time"

	"keelmq/jepsen/history"
)

// The classes of anomaly, beside history.Stuck and history.Crash.
const (
	LostWrite          history.Class = "lost-write"
	Unseen             history.Class = "unseen"
	DirtyRead          history.Class = "dirty-read"
	EarlyExpiry        history.Class = "early-expiry"
	InconsistentOffset history.Class = "inconsistent-offset"
	Duplicate          history.Class = "duplicate"
	AbortedRead        history.Class = "aborted-read"
	Phantom            history.Class = "phantom"
	Damage             history.Class = "damage"
	SendOrder          history.Class = "send-order"
	PollSkip           history.Class = "poll-skip"
	PollRewind         history.Class = "poll-rewind"
	Hole               history.Class = "hole"
	SplitBatch         history.Class = "split-batch"
	Divergence         history.Class = "divergence"
	TwoLeaders         history.Class = "two-leaders"
	TermRegression     history.Class = "term-regression"
	NoQuorum           history.Class = "answer-without-quorum"
	StaleOffset        history.Class = "stale-offset"
	NotLinearizable    history.Class = "not-linearizable"
	WrongMembers       history.Class = "wrong-members"
	Undelivered        history.Class = "undelivered"
	Leak               history.Class = "leak"
	NeedlessElection   history.Class = "needless-election"
	OtherReceipt       history.Class = "other-receipt"
	TwoHolders         history.Class = "two-holders"
	Early              history.Class = "early"
	ExtraCopy          history.Class = "extra-copy"
	WrongOrigin        history.Class = "wrong-origin"
	TwoEndings         history.Class = "two-endings"
	WrongAttempt       history.Class = "wrong-attempt"
	FIFOOrder          history.Class = "fifo-order"
	// Returned is the delivery of a message that was acknowledged by its consumer, or is a dead letter.
	Returned history.Class = "returned"
	// RevokedRead is the delivery of a message that was recalled, or not committed.
	RevokedRead history.Class = "revoked-read"
	// Forgotten is a timer or a transaction that the broker lost while it waited.
	Forgotten history.Class = "forgotten"
	// Inconclusive means that the run proves too little to pass.
	Inconclusive history.Class = "inconclusive"
)

const examplesPerClass = 5

// Expectations are what the checkers must know of a run beside its history.
type Expectations struct {
	history.Setup
	Nodes int
	// Retention of 0 lets no message go.
	Retention time.Duration
	// Least gives, for kinds of operation, how many must have succeeded.
	Least map[history.Kind]int
	// LeastEvents gives how often the checkers must have met each event.
	LeastEvents map[Event]int
	// GivingUpTime is the least time from a transaction's first check-back until it is abandoned.
	GivingUpTime time.Duration
	// MaxLeases is how often a message is leased before it is a dead letter, and LongestLease for how long at most.
	MaxLeases    int
	LongestLease time.Duration
}

// Anomaly is all that a checker found of one class.
type Anomaly struct {
	Class    history.Class
	Count    int
	Examples []string
}

// Verdict is one checker's result. It passed if there are no anomalies.
type Verdict struct {
	Name string
	// Summary says how much was checked.
	Summary   string
	Anomalies []Anomaly
	events    map[Event]int
}

func (v *Verdict) add(class history.Class, format string, args ...any) {
	index := slices.IndexFunc(v.Anomalies, func(found Anomaly) bool { return found.Class == class })
	if index < 0 {
		index, v.Anomalies = len(v.Anomalies), append(v.Anomalies, Anomaly{Class: class})
	}
	anomaly := &v.Anomalies[index]
	if anomaly.Count++; anomaly.Count <= examplesPerClass {
		anomaly.Examples = append(anomaly.Examples, fmt.Sprintf(format, args...))
	}
}

// All runs every checker that the history has something for.
func All(h *history.History, expected Expectations) []Verdict {
	var allowed Verdict
	whole, exposed := h, exposures(h, expected.Setup)
	if expected.MayGoBack() {
		var excused map[sighting]bool
		allowed, excused = loss(whole, exposed, expected)
		h = binding(whole, exposed, excused)
	}
	messages := newLedger(h)
	verdicts := []Verdict{
		allowed,
		durability(messages, expected),
		integrity(messages),
		order(messages),
		polls(whole, exposed),
		replicas(messages),
		elections(h, expected),
		freshness(messages, expected),
		registers(h),
		groups(h),
		dedup(h),
		locks(h),
		retries(messages),
		delays(messages, expected),
		transactions(messages, expected),
		leases(messages, expected),
		deliveries(messages),
		incidents(h, "liveness", history.Stuck),
		incidents(h, "crashes", history.Crash),
		resources(whole, expected),
	}
	verdicts = append(verdicts, coverage(whole, expected, verdicts))
	return slices.DeleteFunc(verdicts, func(verdict Verdict) bool { return verdict.Name == "" })
}

// succeeded returns the operations of some kinds that ended OK, in order of completion.
func succeeded(h *history.History, kinds ...history.Kind) []*history.Op {
	return slices.DeleteFunc(attempted(h, kinds...), func(op *history.Op) bool { return op.Outcome != history.OK })
}

// attempted is like succeeded, whatever the outcome.
func attempted(h *history.History, kinds ...history.Kind) (ops []*history.Op) {
	for _, op := range h.Ops {
		if slices.Contains(kinds, op.Kind) {
			ops = append(ops, op)
		}
	}
	return ops
}

// cite lets a reader find an operation in history.edn.
func cite(op *history.Op) string {
	where := ""
	if op.Node != history.AnyNode {
		where = fmt.Sprint(" on n", op.Node)
	}
	return fmt.Sprintf("the %s%s at %.3f-%.3f s", op.Kind, where, op.Invoked.Seconds(), op.Completed.Seconds())
}

// floor is the highest value that operations have shown so far, as it rose over time.
type floor []step

type step struct {
	value int64
	op    *history.Op
}

// raise must be called in order of completion.
func (f *floor) raise(value int64, op *history.Op) {
	if len(*f) == 0 || value > (*f)[len(*f)-1].value {
		*f = append(*f, step{value, op})
	}
}

// contradicts returns an operation that showed more than value, and ended before op began.
func (f floor) contradicts(value int64, op *history.Op) (step, bool) {
	earlier, _ := slices.BinarySearchFunc(f, op.Invoked, func(s step, at time.Duration) int { return int(s.op.Completed - at) })
	if earlier == 0 || f[earlier-1].value <= value {
		return step{}, false
	}
	return f[earlier-1], true
}

// floors has a floor for each key.
type floors map[string]floor

func (f floors) raise(key string, value int64, op *history.Op) {
	one := f[key]
	one.raise(value, op)
	f[key] = one
}
