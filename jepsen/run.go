package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/check"
	"keelmq/jepsen/cluster"
	"keelmq/jepsen/history"
	"keelmq/jepsen/nemesis"
	"keelmq/jepsen/report"
	"keelmq/jepsen/workload"
)

const (
	historyFile = "history.edn"
	reportFile  = "report.html"
	spareNodes  = 2
)

// run is one cluster's life, from its first start to the report.
type run struct {
	options
	cluster cluster.Options
	// runnable are the chosen faults that this machine can inject.
	runnable []nemesis.Fault
	omitted  []report.Omission
}

func newRun(o options, name string) (*run, error) {
	r := &run{options: o}
	r.cluster = cluster.Options{Setup: o.setup, Binary: o.binary, Size: o.nodes, Retention: o.retention}
	r.cluster.Settings = workload.Settings(o.workloads, o.retention)
	var wanted, needed nemesis.Need
	for _, fault := range o.faults {
		wanted |= fault.Needs
	}
	probed := nemesis.Probe(wanted)
	for _, fault := range o.faults {
		if misfit := fault.Misfit(r.cluster); misfit != nil {
			if o.faultsNamed {
				return nil, fmt.Errorf("the fault %s %w", fault.Name, misfit)
			}
		} else if obstacle := fault.Obstacle(probed); obstacle != nil {
			r.omitted = append(r.omitted, report.Omission{Name: fault.Name, Reason: obstacle.Error()})
		} else {
			r.runnable, needed = append(r.runnable, fault), needed|fault.Needs
		}
	}
	if len(r.omitted) > 0 && len(r.runnable) == 0 {
		return nil, fmt.Errorf("none of the faults can run: %s %s", r.omitted[0].Name, r.omitted[0].Reason)
	}
	r.cluster.OwnDisks, r.cluster.OwnClocks = needed&nemesis.Disks != 0, needed&nemesis.Clocks != 0
	if needed&nemesis.Spares != 0 {
		r.cluster.Spares = spareNodes
	}
	var err error
	r.cluster.Dir, err = makeFolder(o.repository, name)
	return r, err
}

// makeFolder returns a path without links, as the kernel reports those of disk images.
func makeFolder(repository, name string) (string, error) {
	parent, err := filepath.Abs(filepath.Join(repository, "target", "chaos"))
	if err != nil {
		return "", err
	}
	folder := filepath.Join(parent, fmt.Sprintf("%s-%s-%d", time.Now().Format("20060102-150405"), name, os.Getpid()))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(folder)
}

func (r *run) describe() string {
	mode := fmt.Sprintf("Raft with %d nodes", r.nodes)
	if r.setup.Single {
		mode = "a single node with " + r.cluster.Flush()
	} else if r.setup.Classic {
		mode = fmt.Sprintf("%s with %d nodes and %s", r.cluster.Role(), r.nodes, r.cluster.Flush())
	}
	if r.setup.Pool {
		mode += " from the transient pool"
	}
	return fmt.Sprintf("seed %d, %d s, %s, workloads %s, %d sends/s, retention %v",
		r.seed, r.seconds, mode, strings.Join(r.workloads, ","), r.rate, r.retention)
}

// perform returns an error only if the suite itself could not do its work.
func (r *run) perform(ctx context.Context, progress io.Writer) ([]check.Verdict, error) {
	edn, err := os.Create(filepath.Join(r.cluster.Dir, historyFile))
	if err != nil {
		return nil, err
	}
	defer edn.Close()
	recorder := history.NewRecorder(edn)
	nodes := cluster.New(r.cluster, recorder)
	err = r.exercise(ctx, nodes, recorder, progress)
	h, unwritten := recorder.Finish()
	if err := errors.Join(err, unwritten); err != nil {
		return nil, err
	}

	for _, fault := range r.runnable {
		if !slices.ContainsFunc(h.Faults, func(turn history.Fault) bool { return turn.Name == fault.Name }) {
			r.omitted = append(r.omitted, report.Omission{Name: fault.Name, Reason: "the run ended before its turn"})
		}
	}
	began, checked := time.Now(), make(chan []check.Verdict, 1)
	go func() { checked <- check.All(h, r.expectations()) }()
	var verdicts []check.Verdict
	select {
	case verdicts = <-checked:
		fmt.Fprintf(progress, "checked %d operations in %.1f s\n", len(h.Ops), time.Since(began).Seconds())
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	page := report.Page{Settings: r.describe(), History: h, Verdicts: verdicts, Omitted: r.omitted}
	if err := page.Write(filepath.Join(r.cluster.Dir, reportFile)); err != nil || !page.Passed() {
		return verdicts, err
	}
	return verdicts, nodes.DeleteStores()
}

func (r *run) exercise(ctx context.Context, nodes *cluster.Cluster, recorder *history.Recorder, progress io.Writer) (err error) {
	defer func() { err = errors.Join(err, nodes.Close()) }()
	if err := nodes.Start(); err != nil {
		return err
	}
	chosen := workload.Options{
		Chosen: r.workloads, NameServer: nodes.NameServer(), Seed: r.seed, Rate: r.rate, Patience: r.patience, Retention: r.retention,
	}
	if chosen.Writers = r.nodes; r.setup.Classic {
		chosen.Writers = 1
	}
	for _, node := range nodes.Nodes {
		chosen.Addrs = append(chosen.Addrs, node.Front.Addr())
	}
	clients := workload.New(chosen, recorder)
	defer clients.Close()
	faults := nemesis.Nemesis{Cluster: nodes, Workloads: clients, Recorder: recorder, Patience: r.patience, Progress: progress}

	if err := faults.AwaitLeader(ctx); err != nil {
		return fmt.Errorf("the cluster did not form; see the logs in %s: %w", r.cluster.Dir, err)
	}
	if err := clients.Start(ctx); err != nil {
		return err
	}
	schedule := nemesis.Schedule{Faults: r.runnable, Seed: r.seed, Duration: time.Duration(r.seconds) * time.Second, Complete: r.requireAll}
	// A stuck cluster is a finding, and what it still holds is worth checking.
	if err := faults.Run(ctx, schedule); err != nil && err != nemesis.ErrStuck {
		return err
	}
	clients.Stop()
	clients.AwaitDue(ctx)
	clients.AwaitDeliveries(ctx)
	clients.Close()
	if err = faults.Restart(ctx); err == nil {
		writer := cmp.Or(nodes.Master.Load(), nodes.Nodes[0])
		clients.Drain(ctx, writer.Number)
		err = faults.AwaitAgreement(ctx)
	}
	if err == nemesis.ErrStuck {
		return nil
	}
	return err
}

// expectations asks for a small part of what the workloads do on a busy machine.
func (r *run) expectations() check.Expectations {
	least := map[history.Kind]int{history.Send: 3 * r.seconds, history.Drain: r.nodes, history.Observe: r.seconds}
	kinds := map[string][]history.Kind{
		"queue":    {history.Poll, history.MaxOffset},
		"groups":   {history.List, history.Read, history.Write},
		"register": {history.Read, history.Write},
		"stock":    {history.Deliver},
	}
	for _, name := range r.workloads {
		for _, kind := range kinds[name] {
			least[kind] = 1 + r.seconds/4
		}
	}
	if slices.Contains(r.workloads, "queue") {
		least[history.Send] += r.seconds * min(r.rate, 1000) / 20
	}
	return check.Expectations{
		Setup: r.setup, Nodes: r.nodes, Retention: r.retention,
		Least: least, LeastEvents: r.leastEvents(), GivingUpTime: workload.GivingUpTime,
		MaxLeases: workload.MaxLeases, LongestLease: workload.LongestLease,
	}
}

// leastEvents asks for an event only of a run that is long enough to meet it for certain.
func (r *run) leastEvents() map[check.Event]int {
	common, rare, pastRetention := r.seconds/5, r.seconds/30, 0
	if r.retention > 0 {
		pastRetention = max(0, r.seconds-int(r.retention.Seconds())-15) / 30
	}
	byWorkload := map[string]map[check.Event]int{
		"dedup":   {check.Repeats: common, check.UnknownRepeats: rare},
		"locks":   {check.Grants: common, check.Unlocks: rare, check.Lapses: rare / 2},
		"retries": {check.Retries: common, check.DeadLetters: common},
		"delays":  {check.Deliveries: common, check.Recalls: rare, check.LongDeliveries: pastRetention},
		"pop": {
			check.Leased: 5 * common, check.LeasedInOrder: common, check.LeasedAgain: common,
			check.Extensions: common, check.Acks: common, check.Exhausted: rare,
		},
		"transactions": {
			check.Commits: common, check.Rollbacks: common, check.SecondDecisions: common,
			check.CheckBacks: common, check.Abandonments: rare, check.LongCommits: pastRetention,
		},
	}
	least := map[check.Event]int{}
	if r.requireLoss {
		least[check.Losses] = 1
	}
	for _, name := range r.workloads {
		maps.Copy(least, byWorkload[name])
	}
	return least
}
