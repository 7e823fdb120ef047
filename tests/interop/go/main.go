// Runs one scenario with rocketmq-client-go: SCENARIO NAMESRV TOPIC.
// Without arguments, lists the scenarios.
package main

import (
	"fmt"
	"os"
)

var scenarios = []struct {
	name string
	run  func(*stage)
}{
	{"sync-send", syncSend},
	{"async-send", asyncSend},
	{"oneway-send", onewaySend},
	{"batch-send", batchSend},
	{"content", content},
	{"auto-topic", autoTopic},
	{"create-topic", createTopic},
	{"push", push},
	{"pull", pull},
	{"lite-pull", poll},
	{"tag-filter", tagFilter},
	{"long-polling", longPolling},
	{"resume", resume},
	{"broadcast", broadcast},
	{"rebalance", rebalance},
	{"failover", failover},
	{"planned-stop", plannedStop},
	{"standby-routes", standbyRoutes},
}

func main() {
	if len(os.Args) == 1 {
		for _, scenario := range scenarios {
			fmt.Println(scenario.name)
		}
		return
	}
	for _, scenario := range scenarios {
		if len(os.Args) == 4 && scenario.name == os.Args[1] {
			s := &stage{namesrv: os.Args[2], topic: os.Args[3]}
			scenario.run(s)
			ask("finished")
			return
		}
	}
	fail("expected SCENARIO NAMESRV TOPIC, got %q", os.Args[1:])
}

// ask has the runner act on the cluster, waits until it has and returns its answer.
func ask(request ...any) string {
	fmt.Print("@", fmt.Sprintln(request...))
	var answer string
	must(fmt.Scanln(&answer))
	return answer
}
