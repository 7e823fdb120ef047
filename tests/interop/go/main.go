// Runs scenarios side by side with rocketmq-client-go: NAMESRV TOPIC_PREFIX SCENARIO...
// Without arguments, lists each with its act. harness/acts.py describes the acts.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

var scenarios = []struct {
	act, name string
	run       func(*stage)
}{
	{"basics", "sync-send", syncSend},
	{"basics", "async-send", asyncSend},
	{"basics", "oneway-send", onewaySend},
	{"basics", "batch-send", batchSend},
	{"basics", "content", content},
	{"basics", "auto-topic", autoTopic},
	{"basics", "create-topic", createTopic},
	{"basics", "push", push},
	{"basics", "pull", pull},
	{"basics", "lite-pull", poll},
	{"basics", "tag-filter", tagFilter},
	{"basics", "long-polling", longPolling},
	{"basics", "resume", resume},
	{"basics", "broadcast", broadcast},
	{"basics", "rebalance", rebalance},
	{"solo", "failover", failover},
	{"solo", "planned-stop", plannedStop},
	{"standby-go", "standby-routes", standbyRoutes},
	{"kinds", "orderly", orderly},
	{"kinds", "retry", retry},
	{"kinds", "delay-levels", delayLevels},
	{"kinds", "timers", timers},
	{"kinds", "transactions", transactions},
	{"kinds", "request-reply", requestReply},
	{"kinds", "sql-consumer", sqlConsumer},
	{"kinds", "light-queues", lightQueues},
	{"kinds", "reset-online", resetOnline},
	{"kinds", "trace", trace},
	{"kinds", "permissions", permissions},
	{"kinds", "namespaces", namespaces},
	{"restricted", "no-transactions", noTransactions},
	{"access", "accounts", accounts},
	{"failover", "failover-pending", failoverPending},
}

func main() {
	var running sync.WaitGroup
	for _, scenario := range scenarios {
		if len(os.Args) == 1 {
			fmt.Println(scenario.act, scenario.name)
		} else if slices.Contains(os.Args[3:], scenario.name) {
			running.Add(1)
			go func() {
				defer running.Done()
				perform(scenario.run, &stage{
					scenario: scenario.name, namesrv: os.Args[1], topic: os.Args[2] + "-" + scenario.name})
			}()
		}
	}
	running.Wait()
}

func perform(run func(*stage), s *stage) {
	defer func() {
		if failure := recover(); failure != nil {
			debug.PrintStack()
			s.ask("failed", failure)
		}
	}()
	run(s)
	s.ask("passed")
}

var runner sync.Mutex

// ask has the runner act on the cluster, waits until it has and returns its answer.
// harness/stagehand.py lists the requests.
func (s *stage) ask(request ...any) string {
	runner.Lock()
	defer runner.Unlock()
	fmt.Println("@"+s.scenario, strings.Join(strings.Fields(fmt.Sprintln(request...)), " "))
	var answer string
	must(fmt.Scanln(&answer))
	if answer == "failed" {
		fail("the runner could not serve %v", request)
	}
	return answer
}
