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
			dropped, err := victim.Disk.CutPower()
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

func slowSync(t *turn) {
	t.tamper(t.one(), "fdatasync", fmt.Sprint("delay_enter=", pick(t, 20_000, 100_000, 250_000)))
	t.hold(800, 1500)
	t.awaitService(t.nodes)
}
