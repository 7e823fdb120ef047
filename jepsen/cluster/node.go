package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	restartPause   = 300 * time.Millisecond
	statusTimeout  = 500 * time.Millisecond
	commandTimeout = time.Minute
)

// Node is one broker. Between Start and Kill or Terminate it is supervised: if it exits,
// it is started again.
type Node struct {
	Number int
	// Store is its data directory.
	Store string
	// Disk is nil if the store lies on the host's file system.
	Disk *Disk
	// Front is the link through which the strict clients reach it.
	Front *Link
	// MayExit is set while a fault gives it a reason to.
	MayExit atomic.Bool
	// Exits counts the times that it ended by itself.
	Exits atomic.Int64

	cluster *Cluster
	dir     string
	direct  *wire.Client
	wipes   atomic.Int64

	lock       sync.Mutex
	process    *process
	supervised bool
	tracer     *process
}

func (n *Node) String() string {
	return fmt.Sprint("n", n.Number)
}

// Addr is its client port, which no network fault touches.
func (n *Node) Addr() string {
	return n.cluster.addr(n.Number, clientPort)
}

// Peer is the entry for dLegerPeers that leads straight to it.
func (n *Node) Peer() string {
	return n.String() + "-" + n.cluster.addr(n.Number, peerPort)
}

func (n *Node) path(name string) string {
	return filepath.Join(n.dir, name)
}

// Start does nothing if the node is running.
func (n *Node) Start() error {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.supervised = true
	return n.launch()
}

func (n *Node) launch() error {
	if !n.supervised || n.process.alive() {
		return nil
	}
	log := n.path("broker.log")
	from := fileSize(log)
	child, err := spawn(log, n.environment(), n.cluster.Binary, "broker", "-c", n.path("broker.conf"))
	if err == nil {
		n.process = child
		go n.supervise(child, from)
	}
	return err
}

func (n *Node) supervise(child *process, logStart int64) {
	<-child.ended
	n.lock.Lock()
	unasked := n.supervised && n.process == child
	n.lock.Unlock()
	if !unasked {
		return
	}
	n.noteDeath(n.cluster.recorder.Now())
	n.Exits.Add(1)
	// An exit for a good reason has a status that says so, and is not a signal.
	if !n.MayExit.Load() || child.state.ExitCode() <= 0 {
		lines := grep(n.path("broker.log"), logStart, "")
		n.cluster.recorder.AddIncident(history.Crash, "%v ended (%v) after logging %q",
			n, child.state, lines[max(0, len(lines)-2):])
	}
	time.Sleep(restartPause)
	n.lock.Lock()
	defer n.lock.Unlock()
	if err := n.launch(); err != nil {
		n.cluster.recorder.AddIncident(history.Crash, "%v cannot be started: %v", n, err)
	}
}

func (n *Node) noteDeath(since time.Duration) {
	if recorder := n.cluster.recorder; n.cluster.Master.Load() == n {
		recorder.AddSetback(history.Setback{Cause: history.Death, Node: n.Number, Since: since, Until: recorder.Now()})
	}
}

// release ends supervision, and returns the process if there is one.
func (n *Node) release() *process {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.supervised = false
	if !n.process.alive() {
		return nil
	}
	return n.process
}

// Kill ends the nodes at the same moment, and returns whether all had been running.
func Kill(nodes ...*Node) bool {
	victims := map[*Node]*process{}
	var since time.Duration
	for _, node := range nodes {
		if child := node.release(); child != nil {
			since, victims[node] = node.cluster.recorder.Now(), child
			child.Kill()
		}
	}
	for node, child := range victims {
		<-child.ended
		node.noteDeath(since)
	}
	return len(victims) == len(nodes)
}

// CutPower is Disk.CutPower, for a node that has just died.
func (n *Node) CutPower() (bool, error) {
	if n.cluster.Master.Load() == n {
		n.cluster.recorder.BlamePower()
	}
	return n.Disk.CutPower()
}

func (n *Node) Promote(ctx context.Context) error {
	return n.cluster.keelmq(ctx, commandTimeout, "promote", n.Addr())
}

// Rejoin sets a stopped node's forked tail aside.
func (n *Node) Rejoin(ctx context.Context) error {
	return n.cluster.keelmq(ctx, commandTimeout, "store", "rejoin", "-c", n.path("broker.conf"))
}

// Terminate asks the node to stop, and returns an error unless it does so cleanly.
func (n *Node) Terminate(patience time.Duration) error {
	child := n.release()
	if child == nil {
		return errors.New("it was not running")
	}
	child.Signal(syscall.SIGTERM)
	select {
	case <-child.ended:
	case <-time.After(patience):
		child.end(syscall.SIGKILL)
		return fmt.Errorf("it still ran after %v", patience)
	}
	if !child.state.Success() {
		return errors.New(child.state.String())
	}
	return nil
}

// Signal returns whether there was a process to receive it.
func (n *Node) Signal(signal syscall.Signal) bool {
	n.lock.Lock()
	defer n.lock.Unlock()
	return n.process.alive() && n.process.Signal(signal) == nil
}

// pid is 0 while the node is down.
func (n *Node) pid() int {
	n.lock.Lock()
	defer n.lock.Unlock()
	if !n.process.alive() {
		return 0
	}
	return n.process.Pid
}

// Wipe kills the node and deletes its store.
func (n *Node) Wipe() error {
	Kill(n)
	n.wipes.Add(1)
	return errors.Join(os.RemoveAll(n.Store), syncPath(filepath.Dir(n.Store)))
}

// Status asks the node how it stands.
func (n *Node) Status() (history.Status, error) {
	store := n.wipes.Load()
	response, err := n.direct.Demand(wire.Command{Code: wire.RuntimeInfo}, statusTimeout)
	if err != nil {
		return history.Status{}, err
	}
	if store != n.wipes.Load() {
		return history.Status{}, errors.New("wiped meanwhile")
	}
	var body struct{ Table wire.Fields }
	err = json.Unmarshal(response.Body, &body)
	return history.Status{
		Store:     int(store),
		Role:      body.Table["role"],
		Leader:    body.Table["leaderId"],
		Digest:    body.Table["stateDigest"],
		Term:      body.Table.Number("term"),
		Applied:   body.Table.Number("appliedIndex"),
		LogStart:  body.Table.Number("commitLogMinOffset"),
		LogEnd:    body.Table.Number("commitLogMaxOffset"),
		Following: body.Table["masterConnected"] == "true",
	}, err
}

// WatchLog returns a function that says whether the node has logged some text since now.
func (n *Node) WatchLog() func(text string) bool {
	log := n.path("broker.log")
	from := fileSize(log)
	return func(text string) bool { return len(grep(log, from, text)) > 0 }
}
