package nemesis

import (
	"fmt"
	"slices"
	"strings"
)

// admin runs one of keelmq's commands, through a node that it does not concern.
func (t *turn) admin(subject node, args ...string) {
	through := pick(t, t.others(subject)...)
	t.note("%s", strings.Join(args[:2], " ")+" "+subject.String())
	t.demand(func() error { return t.Cluster.Admin(t.ctx, through, t.Patience, args...) })
}

func (t *turn) wipe(victim node) {
	t.note("wipe %v", victim)
	t.do(victim.Wipe)
}

// awaitJoining starts an empty node, which must not take itself for a member.
func (t *turn) awaitJoining(newcomer node) {
	t.start(newcomer)
	t.await(fmt.Sprint(newcomer, " to wait for admission"), func() bool {
		status, err := newcomer.Status()
		return err == nil && status.Role == "joining"
	})
}

func (t *turn) replace(wiped node) {
	t.awaitJoining(wiped)
	t.admin(wiped, "member", "replace", wiped.String())
}

func (t *turn) add(newcomer node) {
	t.awaitJoining(newcomer)
	t.admin(newcomer, "member", "add", newcomer.Peer())
}

// remove also wipes the node, which is free to exit once it is no member.
func (t *turn) remove(member node) {
	member.MayExit.Store(true)
	t.admin(member, "member", "remove", member.String())
	t.wipe(member)
	member.MayExit.Store(false)
}

// handOver returns whether the node was seen to lead afterwards.
func (t *turn) handOver(to node) bool {
	t.admin(to, "leader", "transfer", to.String())
	return t.within(biteTime, func() bool { leader, _ := leaderOf(nodes{to}); return leader != nil })
}

// renew takes a member's store away, and brings it back empty once the rest have served alone.
func (t *turn) renew(member node, takeAway, bringBack func(node)) {
	takeAway(member)
	t.awaitService(t.others(member))
	bringBack(member)
	t.fault.Bit = t.going()
	t.audit(member)
}

func wipe(t *turn) {
	t.renew(t.one(), t.wipe, t.replace)
}

func amnesia(t *turn) {
	var wiped node
	group := t.strand(func(witness node) {
		wiped = witness
		t.wipe(witness)
	})
	t.withoutQuorum(group, func() { t.hold(1500, 2500) })
	t.fault.Bit = t.going()
	t.Cluster.HealNetwork()
	t.awaitService(t.others(wiped))
	t.replace(wiped)
}

func grow(t *turn) {
	spares := t.Cluster.Spare[:1+t.random.IntN(len(t.Cluster.Spare))]
	for _, spare := range spares {
		t.add(spare)
	}
	members := slices.Concat(t.nodes, spares)
	t.awaitCatchUp(members)
	t.fault.Bit = t.handOver(spares[0])
	t.awaitService(t.nodes)
	if t.chance(2) {
		victim := pick(t, members...)
		t.kill(victim)
		t.awaitService(t.others(victim))
		t.start(victim)
		t.awaitCatchUp(members)
	}
	for _, spare := range spares {
		t.remove(spare)
	}
}

func rejoin(t *turn) {
	t.renew(t.one(), t.remove, t.add)
}

func transfer(t *turn) {
	for range 3 {
		t.fault.Bit = t.handOver(t.ranked()[1]) || t.fault.Bit
		t.hold(50, 400)
	}
}

func behindRetention(t *turn) {
	ranked := t.ranked()
	victim, rest := ranked[1], t.others(ranked[1])
	t.kill(victim)
	t.awaitService(rest)
	_, then := t.awaitLeader(rest)
	t.sleep(t.Cluster.Retention)
	t.fault.Bit = t.within(t.Patience, func() bool {
		return every(rest, func(member node) bool {
			status, err := member.Status()
			return err == nil && status.LogStart > then.LogEnd
		})
	})
	sender, _ := t.awaitLeader(rest)
	t.start(victim)
	t.hold(10, 400)
	crashed := pick(t, victim, sender)
	if crashed.Disk != nil {
		t.cutPower(crashed)
	} else {
		t.kill(crashed)
	}
	t.start(crashed)
	t.audit(victim)
}
