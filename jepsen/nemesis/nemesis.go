// Package nemesis injects faults, one script at a time.
//
// A script does not only wait: it states what must still work, and sees that its fault had an
// effect. After each, everything is healed and every node must catch up and serve again.
package nemesis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/cluster"
	"keelmq/jepsen/history"
	"keelmq/jepsen/workload"
)

// ErrStuck ends a schedule early. Its cause is in the history, as an incident.
var ErrStuck = errors.New("the cluster is stuck")

type Nemesis struct {
	Cluster   *cluster.Cluster
	Workloads *workload.Workloads
	Recorder  *history.Recorder
	// Patience is how long a healthy majority may take over anything.
	Patience time.Duration
	Progress io.Writer
}

// Schedule says which faults to inject, and for how long.
type Schedule struct {
	Faults   []Fault
	Seed     uint64
	Duration time.Duration
	// Complete goes on past Duration until each fault has had its turn.
	Complete bool
}

// attempts is how often a turn is tried. A fault can miss, as when the lead moves just before it.
const attempts = 3

// Run deals the faults from a deck that the seed shuffles, again and again.
func (n *Nemesis) Run(ctx context.Context, schedule Schedule) error {
	if err := n.secureTopics(ctx); err != nil {
		return err
	}
	end := n.Recorder.Now() + schedule.Duration
	random := rand.New(rand.NewPCG(schedule.Seed, 0))
	if len(schedule.Faults) == 0 {
		n.turn(ctx, random).sleep(schedule.Duration)
	}
	for round := 0; len(schedule.Faults) > 0; round++ {
		for _, index := range random.Perm(len(schedule.Faults)) {
			if n.Recorder.Now() >= end && (round > 0 || !schedule.Complete) {
				return nil
			}
			// Each turn has its own stream, so what happens in one does not change the next.
			own := rand.New(rand.NewPCG(schedule.Seed, random.Uint64()))
			for range attempts {
				bit, err := n.inject(ctx, schedule.Faults[index], own)
				if err != nil {
					return err
				}
				if bit {
					break
				}
			}
		}
	}
	return ctx.Err()
}

// secureTopics stops the master cleanly once, lest the first fault take the topics.
func (n *Nemesis) secureTopics(ctx context.Context) error {
	t := n.turn(ctx, nil)
	if n.Cluster.MayGoBack() {
		t.fault.Name = "the first restart"
		t.demand(func() error { return t.master.Terminate(n.Patience) })
		t.start(t.master)
		t.awaitRecovery()
	}
	return t.err
}

func (n *Nemesis) inject(ctx context.Context, fault Fault, random *rand.Rand) (bool, error) {
	t := n.turn(ctx, random)
	t.hold(300, 900)
	t.fault.Name, t.fault.Start = fault.Name, n.Recorder.Now()
	n.Recorder.Note("start-"+fault.Name, "")
	fault.script(t)
	t.do(n.Cluster.Heal)
	t.fault.End = n.Recorder.Now()
	n.Recorder.Note("stop-"+fault.Name, "")
	t.awaitRecovery()
	t.fault.Recovered = n.Recorder.Now()
	if n.Cluster.MayGoBack() {
		// Shows what is left, before retention takes it.
		t.readAll(t.master)
	}
	for _, node := range n.Cluster.Nodes {
		node.MayExit.Store(node.MayExit.Load() && t.err != nil)
	}

	t.fault.Detail = strings.Join(t.notes, "; ")
	n.Recorder.AddFault(t.fault)
	missed := ""
	if !t.fault.Bit {
		missed = " (did not bite)"
	}
	fmt.Fprintf(n.Progress, "%7.1f s  %-18s %s%s\n", t.fault.Start.Seconds(), fault.Name, t.fault.Detail, missed)
	return t.fault.Bit, t.err
}

// AwaitLeader waits until all members follow one leader.
func (n *Nemesis) AwaitLeader(ctx context.Context) error {
	t := n.turn(ctx, nil)
	t.awaitCatchUp(t.nodes)
	return t.err
}

// Restart heals everything and restarts every node, so that what follows comes from the disks.
func (n *Nemesis) Restart(ctx context.Context) error {
	t := n.turn(ctx, nil)
	t.fault.Name = "the last restart"
	t.do(n.Cluster.Heal)
	cluster.Kill(t.nodes...)
	t.start(t.nodes...)
	t.awaitCatchUp(t.nodes)
	return t.err
}

// AwaitAgreement records the members' states once all have applied the same entries.
func (n *Nemesis) AwaitAgreement(ctx context.Context) error {
	t := n.turn(ctx, nil)
	process := n.Recorder.Process()
	t.await("all members to apply the same entries", func() bool {
		var applied []int64
		for _, node := range t.nodes {
			status := node.Observe(process)
			if status == nil {
				return false
			}
			applied = append(applied, status.Applied)
		}
		return slices.Min(applied) == slices.Max(applied)
	})
	return t.err
}
