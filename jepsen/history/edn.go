package history

import (
	"fmt"
	"strings"
	"time"
)

// event writes one map of Jepsen's history.edn. A write error stays in the buffer until Finish.
func (r *Recorder) event(at time.Duration, kind string, process any, f, rest string) {
	fmt.Fprintf(r.edn, "{:index %d, :time %d, :type :%s, :process %v, :f :%s, %s}\n",
		r.events, at, kind, process, f, rest)
	r.events++
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

func quote(text string) string {
	return `"` + escapes.Replace(text) + `"`
}

func describe(op *Op, completed bool) string {
	text := ":value " + value(op, completed && op.Outcome == OK)
	if op.Node != AnyNode {
		text += fmt.Sprintf(`, :node "n%d"`, op.Node)
	}
	if op.Error != "" {
		text += ", :error " + quote(op.Error)
	}
	return text
}

func value(op *Op, answered bool) string {
	key := quote(op.Key)
	switch {
	case op.Kind == Send && answered:
		return fmt.Sprintf("{:queue %s, :id %d, :count %d, :offset %d}", key, op.ID, op.Count, op.Value)
	case op.Kind == Send:
		return fmt.Sprintf("{:queue %s, :id %d, :count %d}", key, op.ID, op.Count)
	case op.Batch != nil && answered:
		return fmt.Sprintf("{:queue %s, :from %d, :next %d, :min %d, :max %d, :messages [%s]}",
			key, op.Value, op.Batch.Next, op.Batch.Min, op.Batch.Max, pairs(op.Batch.Messages))
	case op.Kind == Poll, op.Kind == Drain, op.Kind == Deliver:
		return fmt.Sprintf("{:queue %s, :from %d}", key, op.Value)
	case op.Kind == List && answered:
		return fmt.Sprintf("{:group %s, :member %d, :members %v}", key, op.ID, op.Members)
	case op.Kind == Join, op.Kind == Leave, op.Kind == List:
		return fmt.Sprintf("{:group %s, :member %d}", key, op.ID)
	case op.Kind == Lock, op.Kind == Unlock:
		return fmt.Sprintf("{:lock %s, :member %d}", key, op.ID)
	case op.Kind == Schedule, op.Kind == Prepare:
		return fmt.Sprintf("{:queue %s, :id %d, :delay-ms %d}", key, op.ID, op.Delay.Milliseconds())
	case op.Kind == SendBack:
		return fmt.Sprintf("{:queue %s, :id %d, :delay-ms %d, :reconsumed %d}", key, op.ID, op.Delay.Milliseconds(), op.Value)
	case op.Kind == Pop, op.Kind == Extend:
		return fmt.Sprintf("{:group %s, :invisible-ms %d, :leases [%s]}", key, op.Delay.Milliseconds(), leases(op.Leases))
	case op.Kind == Ack:
		return fmt.Sprintf("{:group %s, :leases [%s]}", key, leases(op.Leases))
	case op.Kind == Recall, op.Kind == Commit, op.Kind == Rollback, op.Kind == Ask:
		return fmt.Sprintf("{:id %d}", op.ID)
	case op.Kind == Observe && answered:
		s := op.Status
		return fmt.Sprintf("{:role %s, :term %d, :leader %s, :applied %d, :digest %s, :store %d}",
			quote(s.Role), s.Term, quote(s.Leader), s.Applied, quote(s.Digest), s.Store)
	case op.Kind == Observe:
		return "nil"
	case (answered || op.Kind == Write) && op.Value != Absent:
		return fmt.Sprintf("[%s %d]", key, op.Value)
	default:
		return fmt.Sprintf("[%s nil]", key)
	}
}

// leases lists each as [queue offset id attempt].
func leases(all []*Lease) string {
	items := make([]string, len(all))
	for i, lease := range all {
		items[i] = fmt.Sprintf("[%s %d %d %d]", quote(lease.Queue), lease.Offset, lease.ID, lease.Attempt)
	}
	return strings.Join(items, " ")
}

// pairs lists messages as [offset id], and copies as [offset id reconsume-count].
func pairs(messages []Message) string {
	items := make([]string, len(messages))
	for i, message := range messages {
		items[i] = fmt.Sprintf("[%d %d]", message.Offset, message.ID)
		if message.Damaged {
			items[i] = fmt.Sprintf("[%d :damaged]", message.Offset)
		} else if message.Copy != nil {
			items[i] = fmt.Sprintf("[%d %d %d]", message.Offset, message.ID, message.Copy.Reconsumed)
		}
	}
	return strings.Join(items, " ")
}
