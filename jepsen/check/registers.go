package check

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"

	"keelmq/jepsen/history"
)

const searchLimit = time.Minute

var registerModel = porcupine.Model{
	Init: func() any { return int64(history.Absent) },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(*history.Op)
		return op.Kind == history.Write || op.Value == state, op.Value
	},
}

// registers has Porcupine check topics, subscription groups and committed offsets.
func registers(h *history.History) Verdict {
	var keys []string
	byKey, count := map[string][]*history.Op{}, 0
	for _, op := range h.Ops {
		if op.Kind == history.Read && op.Outcome == history.OK || op.Kind == history.Write && op.Outcome != history.Failed {
			if byKey[op.Key] == nil {
				keys = append(keys, op.Key)
			}
			byKey[op.Key] = append(byKey[op.Key], op)
			count++
		}
	}
	if count == 0 {
		return Verdict{}
	}
	verdict := Verdict{Name: "registers", Summary: fmt.Sprintf("%d operations on %d registers", count, len(keys))}
	for _, key := range keys {
		switch porcupine.CheckOperationsTimeout(registerModel, operations(byKey[key]), searchLimit) {
		case porcupine.Illegal:
			op := firstInexplicable(byKey[key])
			verdict.add(NotLinearizable, "no order of the operations on %q explains that %s got %d", key, cite(op), op.Value)
		case porcupine.Unknown:
			verdict.add(Inconclusive, "the search for an order on %q took over %v", key, searchLimit)
		}
	}
	return verdict
}

// firstInexplicable returns the earliest read that makes a register's history illegal.
func firstInexplicable(ops []*history.Op) *history.Op {
	isIllegalUpTo := func(last int) bool {
		laterWrites := slices.DeleteFunc(slices.Clone(ops[last+1:]), func(op *history.Op) bool { return op.Kind == history.Read })
		shorter := operations(slices.Concat(ops[:last+1], laterWrites))
		return porcupine.CheckOperationsTimeout(registerModel, shorter, searchLimit) == porcupine.Illegal
	}
	return ops[sort.Search(len(ops)-1, isIllegalUpTo)]
}

// operations leaves a write with an unknown outcome open for ever. If no later read saw its
// value, it can as well come last, and is left out because each doubles the search.
func operations(ops []*history.Op) (kept []porcupine.Operation) {
	lastRead := map[int64]time.Duration{}
	for _, op := range ops {
		if op.Kind == history.Read {
			lastRead[op.Value] = op.Completed
		}
	}
	for _, op := range ops {
		operation := porcupine.Operation{Input: op, Call: int64(op.Invoked), Return: int64(op.Completed)}
		if op.Outcome == history.Unknown {
			if lastRead[op.Value] < op.Invoked {
				continue
			}
			operation.Return = math.MaxInt64
		}
		kept = append(kept, operation)
	}
	return kept
}

// groups checks a node's lists of consumers against the joins and leaves that it confirmed.
func groups(h *history.History) Verdict {
	joins, leaves := map[int64]*history.Op{}, map[int64]*history.Op{}
	for _, op := range h.Ops {
		if op.Kind == history.Join {
			joins[op.ID] = op
		} else if op.Kind == history.Leave {
			leaves[op.ID] = op
		}
	}
	if len(joins) == 0 {
		return Verdict{}
	}
	lists := succeeded(h, history.List)
	verdict := Verdict{Name: "groups", Summary: fmt.Sprintf("%d joins, %d leaves, %d lists", len(joins), len(leaves), len(lists))}
	for _, op := range lists {
		if leave := leaves[op.ID]; (leave == nil || leave.Invoked > op.Completed) && !slices.Contains(op.Members, op.ID) {
			verdict.add(WrongMembers, "%s lacks member %d, who asked for it", cite(op), op.ID)
		}
		for _, member := range op.Members {
			join, leave := joins[member], leaves[member]
			if join == nil || join.Key != op.Key || join.Invoked > op.Completed {
				verdict.add(WrongMembers, "%s has member %d, who had not joined %s", cite(op), member, op.Key)
			} else if leave != nil && leave.Outcome == history.OK && leave.Node == op.Node && leave.Completed < op.Invoked {
				verdict.add(WrongMembers, "%s has member %d, who left by %s", cite(op), member, cite(leave))
			}
		}
	}
	return verdict
}
