package nemesis

import (
	"errors"

	"keelmq/jepsen/cluster"
)

// Need is something that a fault cannot do without.
type Need int

const (
	Raft Need = 1 << iota
	Classic
	// Replicas is either of the two.
	Replicas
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

	{"isolate-leader", "cut the leader off while it takes writes", Raft, isolateLeader},
	{"partition", "split the nodes in two, or all from each other", Raft, partition},
	{"one-way", "a node can send but not receive, or the reverse", Raft, oneWay},
	{"late-replies", "a deposed leader gets its followers' old replies", Raft, lateReplies},
	{"bridge", "two halves that only one node connects", Raft, bridge},
	{"flapping", "a node is cut off and returns, many times", Replicas, flapping},
	{"isolated-restart", "restart a node that can learn nothing from its peers", Raft, isolatedRestart},
	{"client-partition", "cut clients off from nodes", 0, clientPartition},
	{"delay", "slow every link, and kill the leader meanwhile", 0, delay},
	{"lost-replies", "deliver requests, then cut the connection", 0, lostReplies},

	{"ha-partition", "cut one slave or all off from the master", Classic, haPartition},
	{"lose-master", "kill the master while a slave lags, promote the best slave, rejoin", Classic, loseMaster},
	{"partition-promote", "cut all slaves off, kill the master later, promote, rejoin", Classic, partitionPromote},
	{"two-masters", "cut all slaves off, promote one while the master runs, rejoin", Classic, twoMasters},

	{"power-loss", "drop the unsynced writes of some nodes", Disks, powerLoss},
	{"power-loss-all", "drop them on all nodes, and again in recovery", Disks, powerLossAll},
	{"stale-majority", "a node that lost power forms a majority with ones that lag", Disks | Raft, staleMajority},
	{"io-error", "syncs or writes fail with EIO", Tracing, ioError},
	{"slow-sync", "every sync takes up to 250 ms", Tracing, slowSync},
	{"stall", "halt the leader's disk for 250 ms, which must cause no election", Disks | Raft, stall},
	{"hung-disk", "freeze a node's file system", Disks, hungDisk},
	{"full-disk", "fill all disks past the warning level, and restart a node", Disks, fullDisk},
	{"no-space", "fill a node's disk to the last block", Disks, noSpace},

	{"corrupt-log", "damage a segment of a stopped node", Raft, corruptLog},
	{"corrupt-derived", "damage its indexes, checkpoints or marks", 0, corruptDerived},
	{"corrupt-identity", "damage its manifest, vote, start, peers or base", Raft, corruptIdentity},
	{"bit-rot", "flip bits in messages under a running node", Raft, bitRot},

	{"wipe", "delete a node's store, and replace the member", Raft, wipe},
	{"amnesia", "a wiped node and ones that lag must not form a majority", Raft, amnesia},
	{"grow", "add members, move the lead, and remove them", Raft | Spares, grow},
	{"rejoin", "remove a member, wipe it, and add it again", Raft, rejoin},
	{"transfer", "move the lead on command", Raft, transfer},
	{"behind-retention", "keep a follower down past retention, and crash its catch-up", Replicas | Retention, behindRetention},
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
	case f.Needs&Raft != 0 && !options.Raft():
		return errors.New("needs Raft mode")
	case f.Needs&Classic != 0 && !options.Classic:
		return errors.New("needs classic mode")
	case f.Needs&Replicas != 0 && options.Single:
		return errors.New("needs Raft or classic mode")
	case f.Needs&Retention != 0 && options.Retention == 0:
		return errors.New("needs retention")
	}
	return nil
}
