package nemesis

import (
	"time"

	"keelmq/jepsen/history"
)

const (
	stallLength = 250 * time.Millisecond
	// Past either of these, an election may be the machine's doing, and the stall is not judged.
	maxStallLength = 320 * time.Millisecond
	maxOwnLateness = 100 * time.Millisecond
	// stallAftermath is long enough for an election that a stall set off to show as a new term.
	stallAftermath = 400 * time.Millisecond

	stallsPerTurn, maxStallTries = 3, 10
)

func stall(t *turn) {
	for try := 0; try < maxStallTries && len(t.fault.Stalls) < stallsPerTurn && t.going(); try++ {
		t.awaitRecovery()
		t.stallLeader()
	}
	t.fault.Bit = len(t.fault.Stalls) > 0
}

func (t *turn) stallLeader() {
	lateness := watchLateness()
	leader, before := t.awaitLeader(t.nodes)
	began := time.Now()
	t.do(leader.Disk.Freeze)
	// Writes wait from somewhere within the call that freezes, so all of it counts.
	waited := t.within(stallLength/2, leader.WaitsForDisk)
	t.sleep(stallLength - time.Since(began))
	t.do(leader.Disk.Thaw)
	length := time.Since(began)
	t.sleep(stallAftermath)
	_, after := t.awaitLeader(t.nodes)

	elected, late := after.Term > before.Term, lateness()
	result := "no election"
	if elected {
		result = "an election"
	}
	if waited && length <= maxStallLength && late <= maxOwnLateness {
		t.fault.Stalls = append(t.fault.Stalls, history.Stall{Elected: elected})
	} else {
		result += " (not judged, suite " + late.Round(time.Millisecond).String() + " late)"
	}
	t.note("stall %v for %v: %s", leader, length.Round(time.Millisecond), result)
}

// watchLateness returns a function, to be called once, that gives the longest that this process
// has had to wait for a processor. The links between the nodes wait as long.
func watchLateness() func() time.Duration {
	const nap = 5 * time.Millisecond
	result := make(chan time.Duration)
	go func() {
		for worst, last := time.Duration(0), time.Now(); ; {
			time.Sleep(nap)
			worst, last = max(worst, time.Since(last)-nap), time.Now()
			select {
			case result <- worst:
				return
			default:
			}
		}
	}()
	return func() time.Duration { return <-result }
}
