// The chaos suite: it runs real brokers under clients and faults, and checks the history.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"keelmq/jepsen/check"
)

// tally counts checks for the closing line.
type tally struct {
	passed, failed, skipped int
}

func (t *tally) count(passed bool, name, text string) {
	word := "ok"
	if passed {
		t.passed++
	} else {
		t.failed++
		word = "FAILED"
	}
	fmt.Printf("%-7s %-18s %s\n", word, name, text)
}

func (t *tally) skip(name, reason string) {
	t.skipped++
	fmt.Printf("%-7s %-18s %s\n", "not run", name, reason)
}

func main() {
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "jepsen/run:", err)
		os.Exit(2)
	}
	// The handler stays in place, so no further signal can cut the thawing and unmounting short.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	// Nor can a reader of our output that goes away.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var results tally
	if o.planted != "" {
		err = catchPlantedBugs(ctx, o, &results)
	} else {
		err = testBroker(ctx, o, &results)
	}
	if ctx.Err() != nil {
		results.count(false, "the suite", "interrupted")
	} else if err != nil {
		results.count(false, "the suite", err.Error())
	}
	closing := fmt.Sprintf("%d passed, %d failed", results.passed, results.failed)
	if results.skipped > 0 {
		closing += fmt.Sprintf(", %d skipped", results.skipped)
	}
	fmt.Println(closing)
	if results.failed > 0 {
		os.Exit(1)
	}
}

func testBroker(ctx context.Context, o options, results *tally) (err error) {
	if o.binary == "" {
		if o.binary, err = build(ctx, o.repository, "target", "release"); err != nil {
			return err
		}
	}
	r, err := newRun(o, fmt.Sprint("seed-", o.seed))
	if err != nil {
		return err
	}
	fmt.Printf("%s\nresults go to %s\n", r.describe(), r.cluster.Dir)
	verdicts, err := r.perform(ctx, os.Stdout)
	if err != nil {
		return err
	}
	for _, verdict := range verdicts {
		results.count(len(verdict.Anomalies) == 0, verdict.Name, verdict.Summary)
		printAnomalies(verdict)
	}
	for _, omitted := range r.omitted {
		if o.requireAll {
			results.count(false, omitted.Name, "not run: "+omitted.Reason)
		} else {
			results.skip(omitted.Name, omitted.Reason)
		}
	}
	fmt.Println("report:", filepath.Join(r.cluster.Dir, reportFile))
	return nil
}

func printAnomalies(verdict check.Verdict) {
	for _, anomaly := range verdict.Anomalies {
		fmt.Printf("        %s: %d\n", anomaly.Class, anomaly.Count)
		for _, example := range anomaly.Examples {
			fmt.Println("         ", example)
		}
	}
}

// build compiles keelmq and returns the program's path.
func build(ctx context.Context, repository, targetDir, profile string, args ...string) (string, error) {
	args = append([]string{"build", "--locked", "--bin", "keelmq", "--target-dir", targetDir, "--profile", profile}, args...)
	cargo := exec.CommandContext(ctx, "cargo", args...)
	cargo.Dir, cargo.Stdout, cargo.Stderr = repository, os.Stderr, os.Stderr
	if err := cargo.Run(); err != nil {
		return "", fmt.Errorf("cargo %v: %w", args, err)
	}
	if profile == "dev" {
		profile = "debug"
	}
	return filepath.Join(repository, targetDir, profile, "keelmq"), nil
}
