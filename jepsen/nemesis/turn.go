package nemesis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"keelmq/jepsen/cluster"
	"keelmq/jepsen/history"
)

const checkInterval = 20 * time.Millisecond

type (
	node  = *cluster.Node
	nodes = []*cluster.Node
)

// turn is one run of a fault's script. After an error its steps do nothing, so that a
// script can be read as a plain list of them.
type turn struct {
	*Nemesis
	ctx    context.Context
	random *rand.Rand
	nodes  nodes
	// master is nil under Raft.
	master node
	fault  history.Fault
	notes  []string
	err    error
}

func (n *Nemesis) turn(ctx context.Context, random *rand.Rand) *turn {
	return &turn{Nemesis: n, ctx: ctx, random: random, nodes: n.Cluster.Nodes, master: n.Cluster.Master.Load()}
}

func (t *turn) going() bool {
	if t.err == nil {
		t.err = t.ctx.Err()
	}
	return t.err == nil
}

// do runs a step whose failure is the suite's or the machine's, not the broker's.
func (t *turn) do(step func() error) {
	if t.going() {
		t.err = step()
	}
}

// demand runs a step whose failure is the broker's.
func (t *turn) demand(step func() error) {
	if !t.going() {
		return
	}
	if err := step(); err != nil && t.going() {
		t.Recorder.AddIncident(history.Stuck, "%s: %v; %s", t.fault.Name, err, t.standings())
		t.err = ErrStuck
	}
}

func (t *turn) standings() (text string) {
	for _, member := range t.nodes {
		if status, err := member.Status(); err != nil {
			text += fmt.Sprintf("[%v: %v]", member, err)
		} else {
			text += fmt.Sprintf("[%v: %s in term %d, applied %d]", member, status.Role, status.Term, status.Applied)
		}
	}
	return text
}

func (t *turn) note(format string, args ...any) {
	if t.going() {
		t.notes = append(t.notes, fmt.Sprintf(format, args...))
		t.Recorder.Note(t.fault.Name, t.notes[len(t.notes)-1])
	}
}

func (t *turn) sleep(duration time.Duration) {
	if t.going() {
		select {
		case <-t.ctx.Done():
		case <-time.After(duration):
		}
	}
}

// hold leaves things as they are for a random number of milliseconds.
func (t *turn) hold(least, most int) {
	t.sleep(time.Duration(least+t.random.IntN(most-least)) * time.Millisecond)
}

// within returns whether a condition comes true in time.
func (t *turn) within(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); t.going(); t.sleep(checkInterval) {
		late := time.Now().After(deadline)
		if condition() {
			return true
		}
		if late {
			break
		}
	}
	return false
}

// await is for a condition that the broker owes us.
func (t *turn) await(what string, condition func() bool) {
	t.demand(func() error {
		if !t.within(t.Patience, condition) {
			return fmt.Errorf("waited %v for %s", t.Patience, what)
		}
		return nil
	})
}

func every(group nodes, holds func(node) bool) bool {
	return !slices.ContainsFunc(group, func(member node) bool { return !holds(member) })
}

// writers leaves the slaves out of a group.
func (t *turn) writers(group nodes) nodes {
	return slices.DeleteFunc(slices.Clone(group), func(member node) bool { return t.Cluster.Classic && member != t.master })
}

// suffice is whether these nodes can acknowledge a send without the others.
func (t *turn) suffice(group nodes) bool {
	if t.Cluster.Classic {
		return slices.Contains(group, t.master) && (len(group) > 1 || !t.Cluster.SyncMaster)
	}
	return 2*len(group) > len(t.nodes)
}

// awaitService demands that each node but a slave acknowledge a new send, if together they suffice.
func (t *turn) awaitService(group nodes) {
	if !t.suffice(group) {
		return
	}
	group = t.writers(group)
	since := t.Recorder.Now()
	t.await(fmt.Sprintf("%v to acknowledge a send", group), func() bool {
		return every(group, func(member node) bool { return t.Recorder.Acknowledged(member.Number, since) })
	})
}

// leaderOf returns the node that leads in the highest term, or nil.
func leaderOf(group nodes) (leader node, its history.Status) {
	for _, member := range group {
		status, err := member.Status()
		if err == nil && slices.Contains([]string{"leader", "master", "single"}, status.Role) && status.Term >= its.Term {
			leader, its = member, status
		}
	}
	return leader, its
}

func (t *turn) awaitLeader(group nodes) (leader node, status history.Status) {
	t.await("a leader", func() bool { leader, status = leaderOf(group); return leader != nil })
	if leader == nil {
		leader = group[0]
	}
	return leader, status
}

// awaitCatchUp demands that each node apply what the leader has applied by now.
func (t *turn) awaitCatchUp(group nodes) {
	_, goal := t.awaitLeader(group)
	t.await(fmt.Sprintf("%v to catch up", group), func() bool {
		return every(group, func(member node) bool {
			status, err := member.Status()
			adrift := status.Role == "joining" || status.Role == "candidate" || status.Role == "slave" && !status.Following
			return err == nil && !adrift && status.Applied >= goal.Applied
		})
	})
}

func (t *turn) awaitRecovery() {
	t.awaitCatchUp(t.nodes)
	t.awaitService(t.nodes)
}

// withoutQuorum leaves things as they are for a while, in which group must acknowledge nothing.
func (t *turn) withoutQuorum(group nodes, wait func()) {
	outage := history.Outage{Start: t.Recorder.Now()}
	for _, member := range group {
		outage.Nodes = append(outage.Nodes, member.Number)
	}
	if t.going() {
		wait()
		outage.End = t.Recorder.Now()
		t.Recorder.AddOutage(outage)
	}
}

func (t *turn) start(group ...node) {
	for _, member := range group {
		t.do(member.Start)
	}
}

func (t *turn) kill(group ...node) bool {
	t.note("kill %v", group)
	return t.going() && cluster.Kill(group...)
}

func (t *turn) chance(oneIn int) bool {
	return t.random.IntN(oneIn) == 0
}

// ranked lists the leader, and then the others in a random order.
func (t *turn) ranked() nodes {
	leader, _ := t.awaitLeader(t.nodes)
	followers := t.others(leader)
	t.random.Shuffle(len(followers), func(i, j int) { followers[i], followers[j] = followers[j], followers[i] })
	t.note("%v leads", leader)
	return append(nodes{leader}, followers...)
}

func (t *turn) others(group ...node) nodes {
	return slices.DeleteFunc(slices.Clone(t.nodes), func(member node) bool { return slices.Contains(group, member) })
}

// one picks the leader or a follower.
func (t *turn) one() node {
	ranked := t.ranked()
	return ranked[t.random.IntN(min(2, len(ranked)))]
}

// some picks the leader, a follower, the largest minority, a majority or all nodes.
func (t *turn) some() nodes {
	ranked, half := t.ranked(), len(t.nodes)/2
	choices := []nodes{ranked[:1], ranked[len(ranked)-1:], ranked[:max(1, half)], ranked[:half+1], ranked[half:], ranked}
	return pick(t, choices...)
}

func pick[T any](t *turn, choices ...T) T {
	return choices[t.random.IntN(len(choices))]
}
