package nemesis

import (
	"syscall"
	"time"

	"keelmq/jepsen/history"
)

// outlast holds a fault that has put some nodes out of action. The rest must serve if they
// suffice, and must not if they do not.
func (t *turn) outlast(victims nodes) {
	rest := t.others(victims...)
	if t.suffice(rest) {
		t.awaitService(rest)
		t.hold(100, 800)
	} else {
		t.withoutQuorum(rest, func() { t.hold(500, 1500) })
	}
}

func kill(t *turn) {
	victims := t.some()
	t.fault.Bit = t.kill(victims...)
	t.outlast(victims)
}

func pause(t *turn) {
	victims := t.some()
	t.note("pause %v", victims)
	for _, victim := range victims {
		victim.Signal(syscall.SIGSTOP)
	}
	t.fault.Bit = every(victims, func(victim node) bool {
		t.hold(10, 20)
		_, err := victim.Status()
		return err != nil
	})
	t.outlast(victims)
}

func rollingRestart(t *turn) {
	for _, member := range t.ranked() {
		t.note("restart %v", member)
		t.do(func() error {
			if err := member.Terminate(t.Patience); err != nil {
				t.Recorder.AddIncident(history.Crash, "%v did not stop cleanly on SIGTERM: %v", member, err)
			}
			t.fault.Bit = true
			return member.Start()
		})
		t.awaitRecovery()
	}
}

func clock(t *turn) {
	ranked := t.ranked()
	victims := ranked[:1+t.random.IntN(len(ranked))]
	// Store times do not go back, so a long jump ahead would stop retention for as long.
	ahead := time.Duration(3+t.random.IntN(15)) * time.Second
	behind := pick(t, 2*time.Second, time.Minute, time.Hour)
	t.fault.ClockSkew, t.fault.MostClocksRight = ahead+behind, 2*len(victims) < len(ranked)
	set := func(skew time.Duration) {
		for _, victim := range victims {
			t.do(func() error { return victim.SetClock(skew) })
		}
	}
	t.note("set %v ahead by %v, back by %v, and to and fro", victims, ahead, behind)
	set(ahead)
	t.fault.Bit = t.within(2*time.Second, func() bool { return t.Workloads.ClockLead(ranked[0].Number) > ahead/2 })
	t.hold(300, 800)
	set(-behind)
	t.awaitService(t.nodes)
	t.hold(300, 800)
	for range 20 {
		set(pick(t, ahead, -behind, 0))
		t.hold(10, 60)
	}
}
