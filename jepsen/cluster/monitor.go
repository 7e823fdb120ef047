package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"keelmq/jepsen/history"
)

const sampleInterval = 100 * time.Millisecond

// monitor records the node's status for as long as the cluster exists.
func (n *Node) monitor(ctx context.Context) {
	process := n.cluster.recorder.Process()
	for ; ctx.Err() == nil; time.Sleep(sampleInterval) {
		if n.pid() != 0 {
			n.Observe(process)
		}
	}
}

// Observe records the node's status and returns it, or nil if the node does not answer.
func (n *Node) Observe(process *history.Process) *history.Status {
	op := &history.Op{Kind: history.Observe, Node: n.Number}
	process.Do(op, func() {
		status, err := n.Status()
		if err != nil {
			op.Outcome, op.Error = history.Failed, err.Error()
			return
		}
		status.MemoryBytes, status.Files = usage(n.pid())
		op.Outcome, op.Status = history.OK, &status
	})
	return op.Status
}

// WaitsForDisk reports whether a thread of the node is in uninterruptible sleep.
func (n *Node) WaitsForDisk() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", n.pid()))
	return slices.ContainsFunc(threads, func(path string) bool {
		stat, _ := os.ReadFile(path)
		return strings.Contains(string(stat), ") D ")
	})
}

// usage returns a process's anonymous memory and open descriptors, or zeros if it has gone.
func usage(pid int) (memoryBytes, files int64) {
	var size, resident, shared int64
	pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	fmt.Sscan(string(pages), &size, &resident, &shared)
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return (resident - shared) * int64(os.Getpagesize()), int64(len(descriptors))
}
