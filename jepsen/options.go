package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/nemesis"
	"keelmq/jepsen/workload"
)

const (
	defaultRetention = 15 * time.Second
	// The stock consumer can be away for a minute, and must still find its messages.
	stockRetention = 3 * time.Minute
)

type options struct {
	repository, binary string
	seconds            int
	seed               uint64
	workloads          []string
	faults             []nemesis.Fault
	// faultsNamed is whether the user listed the faults, and so expects each to run.
	faultsNamed             bool
	requireAll, requireLoss bool
	setup                   history.Setup
	nodes, rate             int
	retention, patience     time.Duration
	planted                 string
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("jepsen/run", flag.ExitOnError)
	flags.StringVar(&o.repository, "repository", ".", "the `folder` of keelmq's source; results go to its target/chaos")
	flags.StringVar(&o.binary, "binary", "", "a keelmq `program` to test, in place of a release build")
	flags.IntVar(&o.seconds, "seconds", 60, "how long to inject faults")
	flags.Uint64Var(&o.seed, "seed", uint64(time.Now().Unix()), "decides the schedule; the default is the time")
	workloads := flags.String("workloads", strings.Join(workload.Strict, ","), "a `list` out of "+strings.Join(workload.Names, ","))
	faults := flags.String("faults", "all", "a `list` of faults, all or none")
	flags.BoolVar(&o.requireAll, "require-all-faults", false, "go on until each fault has run, and fail if one cannot")
	mode := flags.String("mode", "raft", "raft, classic for a master and slaves, or single")
	role := flags.String("role", "SYNC_MASTER", "in classic mode, SYNC_MASTER or ASYNC_MASTER")
	flush := flags.String("flush", "SYNC_FLUSH", "outside Raft, SYNC_FLUSH or ASYNC_FLUSH")
	pool := flags.Bool("transient-pool", false, "with ASYNC_FLUSH, set transientStorePoolEnable")
	flags.BoolVar(&o.requireLoss, "require-loss", false, "fail unless acknowledged messages are lost, as the settings allow")
	flags.IntVar(&o.nodes, "nodes", 3, "from 3 to 5; in classic mode, from 2")
	flags.IntVar(&o.rate, "rate", 200, "sends a second that the queue workload aims at")
	flags.DurationVar(&o.retention, "retention", defaultRetention, "how long messages are kept, 3m with stock clients; 0 keeps all")
	flags.DurationVar(&o.patience, "patience", 30*time.Second, "how long a healthy majority may take over anything")
	flags.StringVar(&o.planted, "planted", "", "test the suite itself: all, or the `name` of one of "+strings.Join(bugNames(), ","))
	flags.Usage = func() {
		fmt.Fprintln(os.Stderr, "Runs keelmq under clients and faults, and checks what happened.\n\nOptions:")
		flags.PrintDefaults()
		fmt.Fprintln(os.Stderr, "\nFaults:")
		for _, fault := range nemesis.Faults {
			fmt.Fprintf(os.Stderr, "  %-18s %s\n", fault.Name, fault.Summary)
		}
	}
	flags.Parse(args)
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })

	if o.setup, err = setupOf(*mode, *role, *flush, *pool); err != nil {
		return o, err
	}
	o.workloads, o.faultsNamed = strings.Split(*workloads, ","), *faults != "all"
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case given["role"] && !o.setup.Classic:
		return o, errors.New("--role needs --mode classic")
	case o.requireLoss && (!o.setup.MayGoBack() || o.setup.SyncMaster):
		return o, errors.New("--require-loss needs ASYNC_MASTER, or a single node with ASYNC_FLUSH")
	case o.planted != "" && !o.setup.Raft():
		return o, errors.New("--planted needs --mode raft")
	case o.setup.Single && given["nodes"] && o.nodes != 1:
		return o, errors.New("--mode single has one node")
	case o.setup.Raft() && o.nodes < 3, o.setup.Classic && o.nodes < 2, o.nodes > 5:
		return o, errors.New("--nodes must be from 3 to 5, or in classic mode from 2")
	case o.seconds < 1 || o.rate < 1 || o.patience < time.Second:
		return o, errors.New("--seconds, --rate and --patience must be at least 1, 1 and 1s")
	case o.retention < 0 || o.retention%time.Second != 0:
		return o, errors.New("--retention must be a whole number of seconds")
	case o.planted != "" && o.planted != "all" && !slices.Contains(bugNames(), o.planted):
		return o, fmt.Errorf("there is no planted bug %q; see --help", o.planted)
	}
	for _, name := range o.workloads {
		if !slices.Contains(workload.Names, name) {
			return o, fmt.Errorf("there is no workload %q; see --help", name)
		}
	}
	if o.setup.Single {
		o.nodes = 1
	}
	if slices.Contains(o.workloads, "stock") && !given["retention"] {
		o.retention = stockRetention
	}
	if o.faults, err = faultsNamed(*faults); err != nil {
		return o, err
	}
	// Without disks of their own, the nodes cannot lose power.
	hasDisks := slices.ContainsFunc(o.faults, func(fault nemesis.Fault) bool { return fault.Needs&nemesis.Disks != 0 })
	if o.setup.Classic || o.setup.Pool || o.setup.AsyncFlush && hasDisks {
		if given["workloads"] && *workloads != "queue" {
			return o, errors.New("only the queue workload can be judged where these settings and faults may take the end of the log")
		}
		o.workloads = []string{"queue"}
	}
	return o, nil
}

func setupOf(mode, role, flush string, pool bool) (history.Setup, error) {
	setup := history.Setup{Single: mode == "single", Classic: mode == "classic", AsyncFlush: flush == "ASYNC_FLUSH", Pool: pool}
	setup.SyncMaster = setup.Classic && role == "SYNC_MASTER"
	switch {
	case setup.Raft() && mode != "raft":
		return setup, fmt.Errorf("--mode is raft, classic or single, not %q", mode)
	case role != "SYNC_MASTER" && role != "ASYNC_MASTER":
		return setup, fmt.Errorf("--role is SYNC_MASTER or ASYNC_MASTER, not %q", role)
	case flush != "SYNC_FLUSH" && !setup.AsyncFlush:
		return setup, fmt.Errorf("--flush is SYNC_FLUSH or ASYNC_FLUSH, not %q", flush)
	case setup.Raft() && setup.AsyncFlush:
		return setup, errors.New("--flush ASYNC_FLUSH needs --mode classic or single: Raft always syncs")
	case pool && !setup.AsyncFlush:
		return setup, errors.New("--transient-pool needs --flush ASYNC_FLUSH")
	}
	return setup, nil
}

func faultsNamed(list string) (faults []nemesis.Fault, err error) {
	switch list {
	case "all":
		return nemesis.Faults, nil
	case "none":
		return nil, nil
	}
	for _, name := range strings.Split(list, ",") {
		index := slices.IndexFunc(nemesis.Faults, func(fault nemesis.Fault) bool { return fault.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("there is no fault %q; see --help", name)
		}
		faults = append(faults, nemesis.Faults[index])
	}
	return faults, nil
}
