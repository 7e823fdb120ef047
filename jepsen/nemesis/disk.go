package nemesis

import (
	"fmt"
	"time"
)

// biteTime is how long a disk fault is given to show an effect.
const biteTime = 5 * time.Second

// cutPower returns whether unsynced writes were seen to be dropped.
func (t *turn) cutPower(victims ...node) (bit bool) {
	t.kill(victims...)
	t.note("cut their power")
	for _, victim := range victims {
		t.do(func() error {
			dropped, err := victim.CutPower()
			bit = bit || dropped
			return err
		})
	}
	return bit
}

func powerLoss(t *turn) {
	victims := t.some()
	t.fault.Bit = t.cutPower(victims...)
	t.outlast(victims)
}

func powerLossAll(t *turn) {
	t.fault.Bit = t.cutPower(t.nodes...)
	t.start(t.nodes...)
	t.hold(5, 700)
	t.cutPower(t.nodes...)
}

func staleMajority(t *turn) {
	group := t.strand(func(witness node) { t.fault.Bit = t.cutPower(witness) })
	t.awaitService(group)
}

func (t *turn) tamper(victim node, calls, action string) {
	t.note("%s on %v: %s", calls, victim, action)
	var hit func() bool
	t.do(func() (err error) {
		hit, err = victim.Tamper(calls, action)
		return err
	})
	t.fault.Bit = t.within(biteTime, func() bool { return hit() })
}

func ioError(t *turn) {
	victim := t.one()
	victim.MayExit.Store(true)
	exits := victim.Exits.Load()
	t.tamper(victim, pick(t, "fdatasync", "fdatasync,fsync", "pwritev"), "error=EIO")
	if t.fault.Bit {
		t.await(fmt.Sprint(victim, " to stop after the error"), func() bool { return victim.Exits.Load() > exits })
	}
	// What the failed call left in the page cache must not be what keeps a promise.
	if victim.Disk != nil && t.chance(2) {
		t.cutPower(victim)
	}
	t.awaitService(t.others(victim))
}

func slowSync(t *turn) {
	t.fault.HeldDisk = true
	t.tamper(t.one(), "fdatasync", fmt.Sprint("delay_enter=", pick(t, 20_000, 100_000, 250_000)))
	t.hold(800, 1500)
	t.awaitService(t.nodes)
}

func hungDisk(t *turn) {
	victim := t.one()
	victim.MayExit.Store(true)
	t.note("freeze the disk of %v", victim)
	t.fault.HeldDisk = true
	t.do(victim.Disk.Freeze)
	t.hold(800, 1500)
	t.fault.Bit = t.within(biteTime, victim.WaitsForDisk)
	if t.Cluster.Pool {
		// A slave may go on confirming from its memory.
		t.awaitService(t.others(victim))
	} else {
		t.outlast(nodes{victim})
	}
}

func fullDisk(t *turn) {
	t.note("fill all disks to 96%%")
	for _, member := range t.nodes {
		t.do(func() error { return member.Disk.Fill(0.04) })
	}
	since := t.Recorder.Now()
	t.fault.Bit = t.within(biteTime, func() bool {
		return every(t.writers(t.nodes), func(member node) bool { return t.Recorder.RefusedForSpace(member.Number, since) })
	})
	victim := t.one()
	t.kill(victim)
	t.start(victim)
	t.readAll(victim)
}

func noSpace(t *turn) {
	victim := t.one()
	victim.MayExit.Store(true)
	exits, since := victim.Exits.Load(), t.Recorder.Now()
	logged := victim.WatchLog()
	t.note("fill the disk of %v", victim)
	t.fault.HeldDisk = true
	t.fault.Bit = t.within(biteTime, func() bool {
		// Retention keeps freeing a little.
		t.do(func() error { return victim.Disk.Fill(0) })
		return victim.Exits.Load() > exits || t.Recorder.RefusedForSpace(victim.Number, since) || logged("disk")
	})
	t.hold(500, 1200)
	t.awaitService(t.others(victim))
}

// audit demands that a node come back, catch up, and serve every message that it retains.
func (t *turn) audit(member node) {
	t.start(member)
	t.awaitCatchUp(t.nodes)
	t.readAll(member)
}

func (t *turn) readAll(member node) {
	t.demand(func() error { return t.Workloads.Audit(t.ctx, member.Number) })
}
