package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/check"
	"keelmq/jepsen/history"
)

const (
	// A bug that needs a lucky moment gets several runs.
	plantedAttempts = 3
	plantedPatience = 8 * time.Second
)

// bug is one that the cargo feature planted-bugs can switch on.
type bug struct {
	name, faults, workloads string
	// caughtAs lists the anomalies that point at this bug and not just at any.
	caughtAs []history.Class
}

var bugs = []bug{
	// Nodes that notice the loss refuse to serve, which leaves the messages unseen.
	{"skip-sync", "power-loss-all", "queue", []history.Class{check.LostWrite, check.Unseen}},
	{"early-ack", "isolate-leader", "queue", []history.Class{check.LostWrite}},
	{"uncommitted-read", "isolate-leader", "queue", []history.Class{check.DirtyRead}},
	{"forget-vote", "isolated-restart", "queue", []history.Class{check.TermRegression, check.TwoLeaders}},
	{"ignore-checksum", "bit-rot", "queue", []history.Class{check.Damage}},
	{"unlogged-ack", "isolate-leader", "pop", []history.Class{check.Returned}},
}

func bugNames() (names []string) {
	for _, b := range bugs {
		names = append(names, b.name)
	}
	return names
}

// catchPlantedBugs passes if each bug is caught, and the same program and faults pass without one.
func catchPlantedBugs(ctx context.Context, o options, results *tally) (err error) {
	if o.binary == "" {
		if o.binary, err = build(ctx, o.repository, "target/planted", "dev", "--features", "planted-bugs"); err != nil {
			return err
		}
	}
	o.seconds, o.retention, o.requireAll = 1, 0, true
	var faults, workloads []string
	for _, b := range bugs {
		if o.planted != "all" && o.planted != b.name {
			continue
		}
		if !slices.Contains(faults, b.faults) {
			faults = append(faults, b.faults)
		}
		workloads = append(workloads, b.workloads)
		if err := b.hunt(ctx, o, results); err != nil {
			return err
		}
	}
	verdicts, folder, err := bug{faults: strings.Join(faults, ","), workloads: strings.Join(workloads, ",")}.run(ctx, o)
	if err != nil {
		return err
	}
	clean := !slices.ContainsFunc(verdicts, func(verdict check.Verdict) bool { return len(verdict.Anomalies) > 0 })
	results.count(clean, "no bug", "the same faults must show no anomaly; "+folder)
	for _, verdict := range verdicts {
		printAnomalies(verdict)
	}
	return nil
}

func (b bug) hunt(ctx context.Context, o options, results *tally) error {
	o.patience = plantedPatience
	var folders []string
	for range plantedAttempts {
		verdicts, folder, err := b.run(ctx, o)
		if err != nil {
			return err
		}
		for _, verdict := range verdicts {
			for _, anomaly := range verdict.Anomalies {
				if slices.Contains(b.caughtAs, anomaly.Class) {
					results.count(true, b.name, fmt.Sprintf("caught as %s: %s", anomaly.Class, anomaly.Examples[0]))
					return nil
				}
			}
		}
		folders = append(folders, folder)
		o.seed++
	}
	results.count(false, b.name, fmt.Sprintf("not caught as any of %v in %v", b.caughtAs, folders))
	return nil
}

func (b bug) run(ctx context.Context, o options) (verdicts []check.Verdict, folder string, err error) {
	if o.faults, err = faultsNamed(b.faults); err != nil {
		return nil, "", err
	}
	o.faultsNamed, o.workloads = true, strings.Split(b.workloads, ",")
	r, err := newRun(o, strings.TrimSuffix("planted-"+b.name, "-"))
	if err != nil {
		return nil, "", err
	}
	if b.name != "" {
		r.cluster.Env = []string{"KEELMQ_PLANTED_BUG=" + b.name}
	}
	verdicts, err = r.perform(ctx, io.Discard)
	return verdicts, r.cluster.Dir, err
}
