package history

import "time"

// Setup is the brokers' configuration, as far as it decides what they promise. The zero value is Raft.
type Setup struct {
	Single, Classic bool
	// SyncMaster tells SYNC_MASTER from ASYNC_MASTER.
	SyncMaster bool
	// Pool is transientStorePoolEnable, and comes only with AsyncFlush.
	AsyncFlush, Pool bool
}

func (s Setup) Raft() bool {
	return !s.Single && !s.Classic
}

// MayGoBack is whether some fault can take the end of the log away.
func (s Setup) MayGoBack() bool {
	return s.Classic || s.AsyncFlush
}

// Cause is what befell the node that took the writes.
type Cause string

const (
	// Death is any end of the process but a clean stop.
	Death     Cause = "kill"
	PowerCut  Cause = "power cut"
	Promotion Cause = "promotion"
)

// Setback is a moment outside Raft at which the log may have gone back.
type Setback struct {
	Cause Cause
	// Node was the single node or the master. Successor is the slave that was promoted.
	Node, Successor int
	// It struck no sooner than Since. After Until, Node serves nothing that the setback took.
	Since, Until time.Duration
}
