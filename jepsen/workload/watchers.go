package workload

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"keelmq/jepsen/history"
)

// watchInterval is short, because a delivery shows as early only if it is read in time.
const watchInterval = 5 * time.Millisecond

// watchers read the queues that the broker fills later, on every replica. They outlast the
// producers, and keep accounts only to know when they may stop. Judging is left to the checkers.
type watchers struct {
	watched      []queue
	watchContext context.Context
	stopWatching context.CancelFunc
	watching     sync.WaitGroup

	accountsLock sync.Mutex
	accounts     map[debt]*account
}

// debt is a message that a queue is to get.
type debt struct {
	queue
	id, reconsumed int64
}

type account struct {
	due  []time.Duration
	paid int
}

func (w *Workloads) enter(d debt, change func(*account)) {
	w.accountsLock.Lock()
	defer w.accountsLock.Unlock()
	if w.accounts[d] == nil {
		w.accounts[d] = &account{}
	}
	change(w.accounts[d])
}

// owe must be called before its operation completes, so that no checker expects the message sooner.
func (w *Workloads) owe(d debt, delay time.Duration) {
	w.enter(d, func(a *account) { a.due = append(a.due, w.recorder.Now()+delay) })
}

// settle notes that a message came, or need not.
func (w *Workloads) settle(d debt) {
	w.enter(d, func(a *account) { a.paid++ })
}

func (w *Workloads) settledUpTo(end time.Duration) bool {
	w.accountsLock.Lock()
	defer w.accountsLock.Unlock()
	for _, a := range w.accounts {
		owed := 0
		for _, due := range a.due {
			if due < end {
				owed++
			}
		}
		if owed > a.paid {
			return false
		}
	}
	return true
}

// AwaitDue waits, as long as patience lasts, for the messages that are due by now.
func (w *Workloads) AwaitDue(ctx context.Context) {
	end := w.recorder.MarkStop()
	w.persist(ctx, func() bool { return w.settledUpTo(end) })
	if w.has("pop") {
		w.awaitPopped(ctx)
	}
}

// watch calls receive once for each offset of a queue, whichever replica serves it first.
func (w *Workloads) watch(from queue, receive func(history.Message)) {
	w.watched = append(w.watched, from)
	var lock sync.Mutex
	next := int64(0)
	once := func(message history.Message) {
		lock.Lock()
		defer lock.Unlock()
		if message.Offset >= next && !message.Damaged {
			next = message.Offset + 1
			receive(message)
		}
	}
	for node := range w.Addrs {
		w.spawnIn(&w.watching, func(random *rand.Rand) {
			c := w.client(node)
			defer c.wire.Close()
			loop(w.watchContext, random, watchInterval, c.follow(w.watchContext, from, once))
		})
	}
}

// offer drops an item for which there is no room.
func offer[T any](items chan<- T, item T) {
	select {
	case items <- item:
	default:
	}
}
