package history

import (
	"regexp"
	"strings"
	"testing"
)

func TestEDNPairsEventsAndRetiresAProcessInDoubt(t *testing.T) {
	var edn strings.Builder
	recorder := NewRecorder(&edn)
	process := recorder.Process()
	send := &Op{Kind: Send, Key: "t/0", ID: 7, Count: 1}
	process.Do(send, func() { send.Outcome, send.Error = Unknown, "said \"no\"\n" })
	recorder.Note("start-kill", "n0")
	poll := &Op{Kind: Poll, Key: "t/0", Node: 1}
	process.Do(poll, func() { poll.Outcome, poll.Batch = OK, &Batch{Messages: []Message{{ID: 7}}, Next: 1, Max: 1} })
	if _, err := recorder.Finish(); err != nil {
		t.Fatal(err)
	}

	want := `{:index 0, :type :invoke, :process 1, :f :send, :value {:queue "t/0", :id 7, :count 1}, :node "n0"}
{:index 1, :type :info, :process 1, :f :send, :value {:queue "t/0", :id 7, :count 1}, :node "n0", :error "said \"no\"\n"}
{:index 2, :type :info, :process :nemesis, :f :start-kill, :value "n0"}
{:index 3, :type :invoke, :process 2, :f :poll, :value {:queue "t/0", :from 0}, :node "n1"}
{:index 4, :type :ok, :process 2, :f :poll, :value {:queue "t/0", :from 0, :next 1, :min 0, :max 1, :messages [[0 7]]}, :node "n1"}
`
	if got := regexp.MustCompile(` :time \d+,`).ReplaceAllString(edn.String(), ""); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
