package nemesis

import (
	"fmt"

	"keelmq/jepsen/cluster"
	"keelmq/jepsen/history"
)

func haPartition(t *turn) {
	defer t.watchHits()()
	ranked := t.ranked()
	victims := pick(t, ranked[1:2], ranked[1:])
	switch t.random.IntN(4) {
	case 0:
		t.note("%v cannot report", victims)
		t.setLinks(victims, ranked[:1], cluster.Rule{HoldRequests: true})
	case 1:
		t.note("%v receive nothing", victims)
		t.setLinks(victims, ranked[:1], cluster.Rule{HoldReplies: true})
	default:
		t.split(victims, ranked[:1])
	}
	t.outlast(victims)
	// Long enough, at times, for both ends to give a silent link up.
	t.hold(100, 1500)
}

func loseMaster(t *turn) {
	ranked := t.ranked()
	master, slaves := ranked[0], ranked[1:]
	if len(slaves) > 1 {
		// Then it matters which slave is promoted.
		t.split(slaves[:1], nodes{master})
		t.outlast(slaves[:1])
	}
	t.failOver(master, func() { t.takeDown(master) })
}

func partitionPromote(t *turn) {
	ranked := t.ranked()
	t.failOver(ranked[0], func() {
		t.split(ranked[1:], ranked[:1])
		t.outlast(ranked[1:])
		t.takeDown(ranked[0])
	})
}

func twoMasters(t *turn) {
	ranked := t.ranked()
	t.failOver(ranked[0], func() {
		t.split(ranked[1:], ranked[:1])
		t.outlast(ranked[1:])
	})
}

func (t *turn) takeDown(victim node) {
	if victim.Disk != nil && t.chance(2) {
		t.cutPower(victim)
	} else {
		t.kill(victim)
	}
}

// failOver does what the manual asks of an operator who has lost the master.
func (t *turn) failOver(old node, lose func()) {
	setback := history.Setback{Cause: history.Promotion, Node: old.Number, Since: t.Recorder.Now()}
	// From here on, what befalls it is part of this one setback.
	t.Cluster.Master.Store(nil)
	lose()
	slaves := t.others(old)
	// Bytes that a link still holds must not reach a slave after the choice.
	t.setBetween(nodes{old}, slaves, cluster.Rule{Reset: true})
	successor := t.furthest(slaves)
	t.readAll(successor)
	t.note("promote %v", successor)
	t.demand(func() error { return successor.Promote(t.ctx) })
	t.master = successor
	t.Cluster.Master.Store(successor)
	t.awaitCatchUp(slaves)
	t.awaitService(slaves)
	t.fault.Bit = t.going()
	t.hold(100, 600)

	forked := t.bringBack(old)
	setback.Successor, setback.Until = successor.Number, t.Recorder.Now()
	t.Recorder.AddSetback(setback)
	if forked {
		t.note("rejoin %v", old)
		t.demand(func() error { return old.Rejoin(t.ctx) })
	}
}

// furthest returns the slave with the longest log, once none has a master.
func (t *turn) furthest(slaves nodes) (best node) {
	best, longest := slaves[0], int64(-1)
	for _, slave := range slaves {
		var status history.Status
		t.await(fmt.Sprint(slave, " to miss its master"), func() bool {
			var err error
			status, err = slave.Status()
			return err == nil && !status.Following
		})
		if status.LogEnd > longest {
			best, longest = slave, status.LogEnd
		}
	}
	return best
}

// bringBack lets a deposed master meet its successor. If it has a forked tail, it is left stopped.
func (t *turn) bringBack(old node) (forked bool) {
	old.MayExit.Store(true)
	exits, logged := old.Exits.Load(), old.WatchLog()
	t.Cluster.HealNetwork()
	t.start(old)
	t.await(fmt.Sprint(old, " to follow, or to exit and ask for a rejoin"), func() bool {
		forked = old.Exits.Load() > exits && logged("keelmq store rejoin")
		status, err := old.Status()
		return forked || err == nil && status.Following
	})
	if forked {
		cluster.Kill(old)
	}
	return forked
}
