package nemesis

import (
	"time"

	"keelmq/jepsen/cluster"
)

// watchHits makes the fault count as having bitten if, when the result is called, a link has
// got in the way of traffic.
func (t *turn) watchHits() func() {
	before := t.Cluster.Hits.Load()
	return func() { t.fault.Bit = t.Cluster.Hits.Load() > before }
}

// severance chooses between silence and resets.
func (t *turn) severance() cluster.Rule {
	if t.chance(3) {
		t.note("with resets")
		return cluster.Rule{Reset: true}
	}
	return cluster.Rule{HoldRequests: true, HoldReplies: true}
}

// setLinks gives a rule to the connections that one group opens to another.
func (t *turn) setLinks(callers, callees nodes, rule cluster.Rule) {
	for _, from := range callers {
		for _, to := range callees {
			if from != to {
				t.Cluster.Link(from, to).Set(rule)
			}
		}
	}
}

func (t *turn) setBetween(left, right nodes, rule cluster.Rule) {
	t.setLinks(left, right, rule)
	t.setLinks(right, left, rule)
}

func (t *turn) split(left, right nodes) {
	t.note("split %v from %v", left, right)
	t.setBetween(left, right, t.severance())
}

func (t *turn) isolate(minority nodes) {
	t.split(minority, t.others(minority...))
	t.withoutQuorum(minority, func() {
		t.awaitService(t.others(minority...))
		t.hold(400, 1500)
	})
}

func isolateLeader(t *turn) {
	defer t.watchHits()()
	t.isolate(t.ranked()[:1])
}

func partition(t *turn) {
	defer t.watchHits()()
	ranked, minority := t.ranked(), (len(t.nodes)-1)/2
	switch t.random.IntN(3) {
	case 0:
		t.isolate(ranked[:minority])
	case 1:
		t.isolate(ranked[len(ranked)-minority:])
	default:
		t.note("split all")
		t.setLinks(t.nodes, t.nodes, t.severance())
		t.withoutQuorum(t.nodes, func() { t.hold(800, 2000) })
	}
}

func oneWay(t *turn) {
	defer t.watchHits()()
	victim := nodes{t.one()}
	rest := t.others(victim...)
	requests, replies := cluster.Rule{HoldRequests: true}, cluster.Rule{HoldReplies: true}
	switch t.random.IntN(4) {
	case 0:
		t.note("%v receives nothing", victim)
		t.setLinks(rest, victim, requests)
		t.setLinks(victim, rest, replies)
	case 1:
		t.note("%v sends nothing", victim)
		t.setLinks(victim, rest, requests)
		t.setLinks(rest, victim, replies)
	case 2:
		t.note("%v cannot be called", victim)
		t.setLinks(rest, victim, t.severance())
	default:
		t.note("%v cannot call", victim)
		t.setLinks(victim, rest, t.severance())
	}
	t.hold(800, 1500)
	t.awaitAnyService()
}

// lateReplies hands a deposed leader the answers that its followers gave while it still led.
// It must not take them as proof that it leads now.
func lateReplies(t *turn) {
	defer t.watchHits()()
	leader := t.ranked()[:1]
	rest := t.others(leader...)
	t.setLinks(rest, leader, cluster.Rule{HoldRequests: true})
	t.setLinks(leader, rest, cluster.Rule{HoldReplies: true})
	t.note("%v receives nothing", leader)
	t.withoutQuorum(leader, func() {
		t.awaitService(rest)
		t.hold(100, 500)
	})
	t.note("then only its old replies")
	t.setLinks(leader, rest, cluster.Rule{Delay: time.Duration(t.random.IntN(3)) * time.Millisecond})
	t.hold(100, 200)
}

// awaitAnyService is for partitions in which some majority is connected, but not every
// member of it need be able to reach the leader.
func (t *turn) awaitAnyService() {
	since := t.Recorder.Now()
	t.await("any node to acknowledge a send", func() bool {
		return !every(t.nodes, func(member node) bool { return !t.Recorder.Acknowledged(member.Number, since) })
	})
}

func bridge(t *turn) {
	defer t.watchHits()()
	ranked, half := t.ranked(), len(t.nodes)/2
	// The bridge is a follower: with the leader there, the cut links would be idle.
	t.split(ranked[:half], ranked[half+1:])
	t.hold(1000, 2000)
	t.awaitAnyService()
}

func flapping(t *turn) {
	defer t.watchHits()()
	victim := t.one()
	t.note("flap %v", victim)
	rule := t.severance()
	for range 5 {
		t.setBetween(nodes{victim}, t.others(victim), rule)
		t.hold(50, 500)
		t.Cluster.HealNetwork()
		t.hold(20, 200)
	}
}

// isolatedRestart shows what a node remembers: its term and log can come only from its disk.
func isolatedRestart(t *turn) {
	// An election first, so that there is a recent vote to forget.
	t.isolate(t.ranked()[:1])
	t.Cluster.HealNetwork()
	t.awaitRecovery()
	victim := t.one()
	t.split(nodes{victim}, t.others(victim))
	t.kill(victim)
	t.start(victim)
	t.withoutQuorum(nodes{victim}, func() {
		t.fault.Bit = t.within(t.Patience, func() bool {
			status := victim.Observe(t.Recorder.Process())
			return status != nil && status.Role != "joining"
		})
		t.hold(300, 800)
	})
}

func clientPartition(t *turn) {
	defer t.watchHits()()
	victims := t.some()
	t.note("cut the clients of %v off", victims)
	rule := t.severance()
	for _, victim := range victims {
		victim.Front.Set(rule)
	}
	t.hold(500, 1500)
}

func delay(t *turn) {
	defer t.watchHits()()
	leader := t.ranked()[0]
	most := pick(t, 10, 30, 60)
	t.note("delay links by up to %d ms", most)
	slow := func() cluster.Rule {
		return cluster.Rule{Delay: time.Duration(1+t.random.IntN(most)) * time.Millisecond}
	}
	for _, from := range t.nodes {
		from.Front.Set(slow())
		for _, to := range t.nodes {
			t.setLinks(nodes{from}, nodes{to}, slow())
		}
	}
	t.hold(500, 1200)
	t.kill(leader)
	t.outlast(nodes{leader})
}

func lostReplies(t *turn) {
	defer t.watchHits()()
	rule := cluster.Rule{LoseReplies: pick(t, 0.02, 0.1, 0.5)}
	t.note("lose %.0f%% of replies", 100*rule.LoseReplies)
	t.setLinks(t.nodes, t.nodes, rule)
	for _, member := range t.nodes {
		member.Front.Set(rule)
	}
	t.hold(1000, 2000)
}

// strand leaves the log's newest entries on a bare majority: it cuts off the others, lets that
// majority acknowledge, and then cuts off all of it but one node, which it returns with the
// nodes that lag. They are a majority too, and that one node alone knows what was acknowledged.
func (t *turn) strand(harm func(witness node)) (group nodes) {
	ranked, majority := t.ranked(), len(t.nodes)/2+1
	current, lagging := ranked[:majority], ranked[majority:]
	t.split(lagging, current)
	t.awaitService(current)
	t.hold(300, 600)
	witness := pick(t, current[0], current[1])
	cluster.Kill(witness)
	group = append(nodes{witness}, lagging...)
	t.split(group, t.others(group...))
	harm(witness)
	t.setLinks(group, group, cluster.Rule{})
	t.start(witness)
	return group
}
