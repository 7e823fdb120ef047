package main

import (
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Costs are medians over the rounds, so that a checkpoint in one round does not decide them.
	rounds          = 5
	inFlight        = 64
	fillingInFlight = 512
)

// cpu is the time that the three brokers have run for, read from each process's CPU clock.
func (g *group) cpu() (total time.Duration) {
	for _, pid := range g.Pids {
		var clock unix.Timespec
		// The id that clock_getcpuclockid(3) would give.
		if err := unix.ClockGettime(int32(^pid<<3|2), &clock); err != nil {
			log.Fatalf("cannot read the CPU time of process %d: %v", pid, err)
		}
		total += time.Duration(clock.Nano())
	}
	return total
}

// concurrently calls operation for each index below count, with so many calls in flight.
func concurrently(count, width int, operation func(index int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range width {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for index := int(next.Add(1)) - 1; index < count; index = int(next.Add(1)) - 1 {
				operation(index)
			}
		}()
	}
	workers.Wait()
}

// paced calls operation at a fixed rate, whether or not earlier calls have returned. Each latency
// runs from when the call was due, so a stall shows in full.
func paced(count, rate int, operation func(index int)) []time.Duration {
	latencies := make([]time.Duration, count)
	var calls sync.WaitGroup
	start := time.Now()
	for index := range count {
		due := start.Add(time.Duration(index) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		calls.Add(1)
		go func() {
			defer calls.Done()
			operation(index)
			latencies[index] = time.Since(due)
		}()
	}
	calls.Wait()
	return latencies
}

// cost is what one operation took in one round.
type cost struct{ cpu, p50, p99 time.Duration }

func (g *group) round(operation func(index int)) cost {
	latencies := make([]time.Duration, g.Round)
	before := g.cpu()
	concurrently(g.Round, inFlight, func(index int) {
		start := time.Now()
		operation(index)
		latencies[index] = time.Since(start)
	})
	cpu := (g.cpu() - before) / time.Duration(g.Round)
	return cost{cpu, percentile(latencies, 50), percentile(latencies, 99)}
}

// measure reports the cost of an operation, whose index goes on counting from round to round.
func (g *group) measure(name string, operation func(index int)) {
	var costs []cost
	for round := range rounds {
		costs = append(costs, g.round(func(index int) { operation(round*g.Round + index) }))
	}
	reportCosts(name, costs)
}

func reportCosts(name string, costs []cost) {
	var cpu, p50, p99 []time.Duration
	for _, each := range costs {
		cpu, p50, p99 = append(cpu, each.cpu), append(p50, each.p50), append(p99, each.p99)
	}
	report(name+": CPU, us", micros(percentile(cpu, 50)), "flat")
	report(name+": p50, ms", millis(percentile(p50, 50)), "")
	report(name+": p99, ms", millis(percentile(p99, 50)), "")
}

// fill reports the CPU that building the state took for each item, checkpoints and all.
func (g *group) fill(item string, count int, build func()) {
	before := g.cpu()
	build()
	g.awaitReplicas()
	report("Filling, per "+item+": CPU, us", micros(g.cpu()-before)/float64(count), "flat")
}

// steadyLoad sends at the job's rate for its length, and reports how long sends waited.
func (g *group) steadyLoad(send func(index int)) {
	before := g.cpu()
	latencies := paced(g.Seconds*g.Rate, g.Rate, send)
	report("Steady load: CPU, % of a core", 100*(g.cpu()-before).Seconds()/float64(g.Seconds), "")
	report("Steady load: send p99, ms", millis(percentile(latencies, 99)), "")
	report("Steady load: longest send, ms", millis(slices.Max(latencies)), "stall")
}

func percentile(values []time.Duration, percent int) time.Duration {
	slices.Sort(values)
	return values[len(values)*percent/100]
}

func micros(duration time.Duration) float64 { return duration.Seconds() * 1e6 }
func millis(duration time.Duration) float64 { return duration.Seconds() * 1e3 }
