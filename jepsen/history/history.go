// Package history records what clients and the nemesis did, on one monotonic clock
// outside the nodes. The checkers see nothing else.
package history

import "time"

// Outcome says what is known about an operation's effect. The values are Jepsen's.
type Outcome string

const (
	OK Outcome = "ok"
	// Failed operations certainly had no effect.
	Failed Outcome = "fail"
	// Unknown operations may take effect at any later time, or never.
	Unknown Outcome = "info"
)

// Kind is what an operation asks for.
type Kind string

const (
	Send      Kind = "send"
	Poll      Kind = "poll"
	Drain     Kind = "drain"   // A poll after the last write.
	Deliver   Kind = "deliver" // A stock push consumer was handed messages.
	MaxOffset Kind = "max-offset"
	Read      Kind = "read"
	Write     Kind = "write"
	Join      Kind = "join"
	Leave     Kind = "leave"
	List      Kind = "list"
	Observe   Kind = "status"

	Lock   Kind = "lock" // It fails if another client has the queue.
	Unlock Kind = "unlock"
	// Schedule and Prepare send a message that its queue gets later: when due, or when committed.
	Schedule Kind = "schedule"
	Recall   Kind = "recall"
	Prepare  Kind = "prepare"
	Commit   Kind = "commit"
	Rollback Kind = "rollback"
	Ask      Kind = "check-back" // A broker asked a producer about a transaction.
	SendBack Kind = "send-back"  // Key is the queue that is to get the copy.

	// Key is the name of both the topic and the group.
	Pop    Kind = "pop"
	Ack    Kind = "ack"
	Extend Kind = "change-invisible"
)

const (
	// Absent is the value of a register that was never written, or was deleted.
	Absent = -1
	// AnyNode stands for the node of a client that chooses its own.
	AnyNode = -1
)

// Op is one request and its result.
type Op struct {
	Kind    Kind
	Outcome Outcome
	Error   string
	Node    int
	// Key names a queue, a register or a consumer group.
	Key                string
	Invoked, Completed time.Duration

	// A send carries the messages ID to ID+Count-1. For a group member, ID is its own.
	ID    int64
	Count int
	// Retried marks a send whose client may have made several attempts.
	Retried bool
	// Keyed marks one of several sends of a message to a topic that de-duplicates.
	Keyed bool
	// Closed marks a recall or a decision that failed because the message no longer waits.
	Closed bool
	// Ordered marks a pop by a FIFO group, and Full one that got as many messages as it asked for.
	Ordered, Full bool
	// Value is a register's value, the offset that a send got, where a poll began, or the
	// reconsume count that a send-back's copy is to have.
	Value int64
	// Position is the physical offset that a send got.
	Position int64
	// Delay is the least time until a delivery or a check-back, or for which a lock or a lease lasts.
	Delay time.Duration
	// Due is set if the delay was given as an instant, which was fixed just before the invocation.
	Due time.Duration

	Batch *Batch
	// Leases are what a pop got, or what an ack or a change of invisible time is for.
	Leases  []*Lease
	Members []int64
	Status  *Status
}

// Batch is the answer to a poll.
type Batch struct {
	Messages       []Message
	Next, Min, Max int64
}

// Message is a record as a consumer received it.
type Message struct {
	Offset, ID int64
	// Sum covers the whole record, with the fields that the broker adds.
	Sum     uint32
	Damaged bool
	// Copy is set in the topics for retries, dead letters and abandoned transactions.
	Copy *Copy
}

// Lease is one delivery by a pop. It stays the same lease when its handle changes.
type Lease struct {
	Message
	Queue string
	// Attempt counts from 0.
	Attempt int64
}

// Copy is what the broker wrote on a message that it copied.
type Copy struct {
	Position, Reconsumed int64
	// The topic and the physical offset that it gives for the original.
	OriginTopic    string
	OriginPosition int64
}

// Status is a node's account of itself, and what its process uses.
type Status struct {
	// Store counts how often the node was wiped.
	Store                int
	Role, Leader, Digest string
	Term, Applied        int64
	LogStart, LogEnd     int64
	MemoryBytes, Files   int64
	// Following is whether a slave is connected to a master.
	Following bool
}

// Fault is one turn of the nemesis.
type Fault struct {
	Name, Detail string
	// The fault began at Start and was undone at End. All nodes had caught up at Recovered.
	Start, End, Recovered time.Duration
	// Bit is whether the fault was seen to have an effect.
	Bit bool
	// ClockSkew is the distance between the extremes that a wall clock was set to.
	ClockSkew time.Duration
	// MostClocksRight is whether a majority of the nodes kept the true time meanwhile.
	MostClocksRight bool
	Stalls          []Stall
	// HeldDisk is whether writes or syncs were kept from finishing.
	HeldDisk bool
}

// Stall is a short halt of the leader's disk that went as planned, on a machine that kept up.
type Stall struct {
	// Elected is whether a new term began during it or just after.
	Elected bool
}

// Outage is a time in which some nodes could not reach a quorum, or had to refuse sends for want
// of a master or a slave.
type Outage struct {
	Nodes      []int
	Start, End time.Duration
}

// Class is a kind of anomaly.
type Class string

// The classes that are seen as they happen. The checkers find the others afterwards.
const (
	Stuck Class = "stuck"
	Crash Class = "crash"
)

// Incident is an anomaly seen during the run.
type Incident struct {
	Class Class
	Text  string
}

// History is a whole run. Ops are in order of completion.
type History struct {
	Ops       []*Op
	Faults    []Fault
	Outages   []Outage
	Setbacks  []Setback
	Incidents []Incident
	// Stopped is when the producers stopped. Consumers then waited for all that was due by then.
	Stopped time.Duration
}
