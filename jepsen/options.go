package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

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
	faultsNamed         bool
	requireAll          bool
	single              bool
	nodes, rate         int
	retention, patience time.Duration
	planted             string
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
	mode := flags.String("mode", "raft", "raft, or single for one broker with SYNC_FLUSH")
	flags.IntVar(&o.nodes, "nodes", 3, "members of the Raft group, from 3 to 5")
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

	o.single, o.workloads, o.faultsNamed = *mode == "single", strings.Split(*workloads, ","), *faults != "all"
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *mode != "raft" && !o.single:
		return o, fmt.Errorf("--mode is raft or single, not %q", *mode)
	case o.single && given["nodes"] && o.nodes != 1:
		return o, errors.New("--mode single has one node")
	case !o.single && (o.nodes < 3 || o.nodes > 5):
		return o, errors.New("--nodes must be from 3 to 5")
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
	if o.single {
		o.nodes = 1
	}
	if slices.Contains(o.workloads, "stock") && !given["retention"] {
		o.retention = stockRetention
	}
	o.faults, err = faultsNamed(*faults)
	return o, err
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
