package nemesis

import (
	"errors"

	"keelmq/jepsen/cluster"
)

// Need is something that a fault cannot do without.
type Need int

const (
	Peers Need = 1 << iota
	Disks
	Clocks
	Tracing
	Retention
	Spares
)

type Fault struct {
	Name, Summary string
	Needs         Need
	script        func(*turn)
}

var Faults = []Fault{
	{"kill", "SIGKILL the leader, a follower, a majority or all", 0, kill},
	{"pause", "SIGSTOP through an election, then SIGCONT", 0, pause},
	{"rolling-restart", "SIGTERM and restart each node in turn", 0, rollingRestart},

	{"isolate-leader", "cut the leader off while it takes writes", Peers, isolateLeader},
	{"partition", "split the nodes in two, or all from each other", Peers, partition},
	{"one-way", "a node can send but not receive, or the reverse", Peers, oneWay},
	{"late-replies", "a deposed leader gets its followers' old replies", Peers, lateReplies},
	{"bridge", "two halves that only one node connects", Peers, bridge},
	{"flapping", "a node is cut off and returns, many times", Peers, flapping},
	{"isolated-restart", "restart a node that can learn nothing from its peers", Peers, isolatedRestart},
	{"client-partition", "cut clients off from nodes", 0, clientPartition},
	{"delay", "slow every link, and kill the leader meanwhile", 0, delay},
	{"lost-replies", "deliver requests, then cut the connection", 0, lostReplies},

	{"power-loss", "drop the unsynced writes of some nodes", Disks, powerLoss},
	{"power-loss-all", "drop them on all nodes, and again in recovery", Disks, powerLossAll},
	{"stale-majority", "a node that lost power forms a majority with ones that lag", Disks | Peers, staleMajority},
	{"io-error", "syncs or writes fail with EIO", Tracing, ioError},
	{"slow-sync", "every sync takes up to 250 ms", Tracing, slowSync},
	{"stall", "halt the leader's disk for 250 ms, which must cause no election", Disks | Peers, stall},
	{"hung-disk", "freeze a node's file system", Disks, hungDisk},
	{"full-disk", "fill all disks past the warning level, and restart a node", Disks, fullDisk},
	{"no-space", "fill a node's disk to the last block", Disks, noSpace},

	{"corrupt-log", "damage a segment of a stopped node", Peers, corruptLog},
	{"corrupt-derived", "damage its indexes, checkpoints or marks", 0, corruptDerived},
	{"corrupt-identity", "damage its manifest, vote, start, peers or base", Peers, corruptIdentity},
	{"bit-rot", "flip bits in messages under a running node", Peers, bitRot},

	{"wipe", "delete a node's store, and replace the member", Peers, wipe},
	{"amnesia", "a wiped node and ones that lag must not form a majority", Peers, amnesia},
	{"grow", "add members, move the lead, and remove them", Peers | Spares, grow},
	{"rejoin", "remove a member, wipe it, and add it again", Peers, rejoin},
	{"transfer", "move the lead on command", Peers, transfer},
	{"behind-retention", "keep a follower down past retention, and crash its catch-up", Peers | Retention, behindRetention},
	{"clock", "jump and strobe wall clocks", Clocks, clock},
}

// Obstacle returns why the fault cannot be injected on this machine, or nil.
func (f Fault) Obstacle(probed map[Need]error) error {
	for _, need := range []Need{Disks, Clocks, Tracing} {
		if f.Needs&need != 0 && probed[need] != nil {
			return probed[need]
		}
	}
	return nil
}

// Probe finds out what this machine lacks of the given needs.
func Probe(needs Need) map[Need]error {
	probes := map[Need]func() error{Disks: cluster.ProbeDisks, Clocks: cluster.ProbeClocks, Tracing: cluster.ProbeTracing}
	probed := map[Need]error{}
	for need, probe := range probes {
		if needs&need != 0 {
			probed[need] = probe()
		}
	}
	return probed
}

// Misfit returns why the fault makes no sense for such a cluster, or nil.
func (f Fault) Misfit(options cluster.Options) error {
	switch {
	case f.Needs&Peers != 0 && options.Single:
		return errors.New("needs Raft mode")
	case f.Needs&Retention != 0 && options.Retention == 0:
		return errors.New("needs retention")
	}
	return nil
}
