package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// ProbeTracing returns why system calls cannot be tampered with here, or nil.
func ProbeTracing() error {
	if _, err := exec.LookPath("strace"); err != nil {
		return errors.New("needs strace")
	}
	// Others may be allowed to trace only their own children.
	if os.Geteuid() != 0 {
		return errors.New("needs root")
	}
	return nil
}

// Tamper applies an strace action, such as error=EIO, to the node's calls until it exits or is
// healed. The function returned says whether a call has been hit.
func (n *Node) Tamper(calls, action string) (func() bool, error) {
	log := n.path("strace.log")
	if err := os.RemoveAll(log); err != nil {
		return nil, err
	}
	var err error
	n.tracer, err = spawn(log, nil, "strace", "-f", "-qq", "-s", "0", "-p", fmt.Sprint(n.pid()),
		"-e", "trace="+calls, "-e", "inject="+calls+":"+action)
	return func() bool { return len(grep(log, 0, "(INJECTED)"))+len(grep(log, 0, "(DELAYED)")) > 0 }, err
}

func (n *Node) stopTampering() {
	n.tracer.end(syscall.SIGTERM)
	n.tracer = nil
}

func clockLibrary() string {
	for _, pattern := range []string{"/usr/lib/*/faketime", "/usr/lib*/faketime", "/usr/local/lib/faketime"} {
		if found, _ := filepath.Glob(pattern + "/libfaketimeMT.so.1"); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}

// ProbeClocks returns why the nodes cannot have wall clocks of their own, or nil.
func ProbeClocks() error {
	if clockLibrary() == "" {
		return errors.New("needs libfaketime")
	}
	return nil
}

func (n *Node) environment() []string {
	if !n.cluster.OwnClocks {
		return n.cluster.Env
	}
	return append(slices.Clone(n.cluster.Env),
		"LD_PRELOAD="+clockLibrary(),
		"FAKETIME_TIMESTAMP_FILE="+n.path("clock"),
		"FAKETIME_NO_CACHE=1",
		"FAKETIME_DONT_FAKE_MONOTONIC=1")
}

// SetClock puts the node's wall clock at a distance from the host's, in whole seconds.
func (n *Node) SetClock(skew time.Duration) error {
	draft := n.path("clock.new")
	if err := os.WriteFile(draft, fmt.Appendf(nil, "%+d\n", skew/time.Second), 0o644); err != nil {
		return err
	}
	return os.Rename(draft, n.path("clock"))
}
