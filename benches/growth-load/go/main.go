// The load behind benches/growth. It takes a job as JSON in its one argument and prints a figure per
// line. It fails on any answer that is wrong, and never because of how long an answer took.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime/debug"

	"keelmq/jepsen/wire"
)

type job struct {
	Part  string
	Stage string
	// Size is how many timers, light queues or keys are in place during every measurement.
	Size int
	// Round is how many operations one measurement of cost makes.
	Round int
	// Seconds and Rate, in sends a second, describe the steady load.
	Seconds int
	Rate    int
	Leader  int
	Ports   []int
	Pids    []int
}

// A part is one kind of state that grows.
type part interface {
	// grow brings the state to its size and measures what operations then cost.
	grow()
	// steady follows a restart. It runs a moderate load and checks what the state holds.
	steady()
}

func main() {
	log.SetFlags(0)
	// The brokers share the cores, so spend memory instead of time.
	debug.SetGCPercent(1000)
	if len(os.Args) != 2 {
		log.Fatal("run this through benches/growth")
	}
	var job job
	if err := json.Unmarshal([]byte(os.Args[1]), &job); err != nil {
		log.Fatalf("cannot read the job: %v", err)
	}
	group := &group{job: job, leader: connect(job.Leader)}
	parts := map[string]part{"timers": timers{group}, "light-queues": light{group}, "keys": keys{group}}
	part, known := parts[job.Part]
	switch {
	case known && job.Stage == "grow":
		part.grow()
	case known && job.Stage == "steady":
		part.steady()
	default:
		log.Fatalf("there is no stage %q of part %q", job.Stage, job.Part)
	}
}

// report prints a figure. The target, if any, names a rule in benches/growth.
func report(name string, value float64, target string) {
	fmt.Printf("%s\n", wire.JSON(map[string]any{"name": name, "value": value, "target": target}))
}
