// Package workload holds the clients. Each is tied to one node, as in Jepsen, so that a
// node that is cut off keeps getting requests.
package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

const (
	strictTopic   = "strict"
	stockTopic    = "stock"
	readerGroup   = "readers"
	producerGroup = "chaos"
	errorPause    = 50 * time.Millisecond
)

var (
	// Strict lists the workloads that use the suite's own client.
	Strict = []string{"queue", "groups", "register", "dedup", "locks", "retries", "delays", "transactions", "pop"}
	Names  = append(Strict, "stock")
)

// Settings returns the lines of broker.conf that the chosen workloads rely on.
func Settings(chosen []string, retention time.Duration) (text string) {
	has := func(name string) bool { return slices.Contains(chosen, name) }
	if has("locks") {
		text += fmt.Sprintf("rebalanceLockMaxLiveTime=%d\n", lockLife.Milliseconds())
	}
	if has("retries") || has("delays") {
		text += "recallMessageEnable=true\nmessageDelayLevel="
		for _, delay := range delayLevels(retention) {
			text += fmt.Sprintf(" %dms", delay.Milliseconds())
		}
		text += "\n"
	}
	if has("transactions") {
		text += fmt.Sprintf("transactionTimeOut=%d\ntransactionCheckInterval=%d\ntransactionCheckMax=%d\n",
			transactionTimeout.Milliseconds(), checkInterval.Milliseconds(), maxChecks)
	}
	return text
}

type Options struct {
	Chosen []string
	// Addrs has the address of each node.
	Addrs      []string
	NameServer string
	Seed       uint64
	// Rate is the sends a second that the queue workload aims at, over all nodes.
	Rate int
	// Writers is how many of the nodes take sends at a time.
	Writers int
	// Patience is how long a healthy cluster may keep a client waiting.
	Patience  time.Duration
	Retention time.Duration
}

type Workloads struct {
	Options
	recorder *history.Recorder
	queues   []queue
	lastID   atomic.Int64
	streams  atomic.Uint64
	running  sync.WaitGroup
	stop     context.CancelFunc
	stock    *stockClients
	// shared has, for each node, the connection that stories use.
	shared []*wire.Client
	watchers
}

// step is one turn of a client's loop.
type step func(*rand.Rand) *history.Op

func New(options Options, recorder *history.Recorder) *Workloads {
	w := &Workloads{Options: options, recorder: recorder, queues: queuesOf(strictTopic), stop: func() {}}
	w.watchContext, w.stopWatching = context.WithCancel(context.Background())
	w.accounts = map[debt]*account{}
	for _, addr := range options.Addrs {
		w.shared = append(w.shared, &wire.Client{Addr: addr})
	}
	return w
}

func (w *Workloads) has(name string) bool {
	return slices.Contains(w.Chosen, name)
}

// newIDs reserves consecutive numbers that nothing else in the run has, and returns the first.
func (w *Workloads) newIDs(count int) int64 {
	return w.lastID.Add(int64(count)) - int64(count) + 1
}

// Start creates the topics and sets the clients going.
func (w *Workloads) Start(ctx context.Context) error {
	admin := &wire.Client{Addr: w.Addrs[0]}
	defer admin.Close()
	for _, request := range []wire.Command{
		putTopic(strictTopic, 0), putTopic(stockTopic, 0), putTopic(delayedQueue.topic, 0), putTopic(committedQueue.topic, 0),
		putDedupTopic(), putGroup(readerGroup, 0), putGroup(retryGroup, maxRetries),
		putTopic(popTopic, 0), putGroup(popTopic, MaxLeases-1), putTopic(fifoTopic, 0), putGroup(fifoTopic, MaxLeases-1),
	} {
		var err error
		if !w.persist(ctx, func() bool { _, err = admin.Demand(request, callTimeout); return err == nil }) {
			return fmt.Errorf("cannot create the topics: %w", err)
		}
	}
	ctx, w.stop = context.WithCancel(ctx)
	for node := range w.Addrs {
		w.startProbe(ctx, node)
		if w.has("queue") {
			w.startQueue(ctx, node)
		}
	}
	if w.has("groups") {
		w.spawn(func(*rand.Rand) { w.runGroups(ctx, "consumers", len(w.Addrs)+1, (*client).beMember) })
	}
	if w.has("locks") {
		w.spawn(func(*rand.Rand) { w.runGroups(ctx, "ordered", contenders, (*client).contend) })
	}
	// First among the stories, because it must listen on the shared connections from their start.
	if w.has("transactions") {
		w.startTransactions(ctx)
	}
	if w.has("dedup") {
		w.startDedup(ctx)
	}
	if w.has("retries") {
		w.startRetries(ctx)
	}
	if w.has("delays") {
		w.startDelays(ctx)
	}
	if w.has("pop") {
		w.startPop(ctx)
	}
	if w.has("register") {
		w.startRegisters(ctx)
	}
	if w.has("stock") {
		return w.startStock(ctx)
	}
	return nil
}

// Stop waits for the operations under way. The stock consumer, those that pop and the watchers go on until Close.
func (w *Workloads) Stop() {
	w.stop()
	w.running.Wait()
}

func (w *Workloads) Close() {
	w.Stop()
	w.stopWatching()
	w.watching.Wait()
	for _, connection := range w.shared {
		connection.Close()
	}
	w.stock.close()
	w.stock = nil
}

func (w *Workloads) spawn(run func(*rand.Rand)) {
	w.spawnIn(&w.running, run)
}

func (w *Workloads) spawnIn(group *sync.WaitGroup, run func(*rand.Rand)) {
	random := rand.New(rand.NewPCG(w.Seed, w.streams.Add(1)))
	group.Add(1)
	go func() {
		defer group.Done()
		run(random)
	}()
}

// repeat has a client take steps until ctx ends, on average one for each interval.
func (w *Workloads) repeat(ctx context.Context, c *client, interval time.Duration, take step) {
	w.spawn(func(random *rand.Rand) { loop(ctx, random, interval, take) })
	context.AfterFunc(ctx, func() { time.AfterFunc(callTimeout, c.wire.Close) })
}

func loop(ctx context.Context, random *rand.Rand, interval time.Duration, take step) {
	for ctx.Err() == nil {
		due := time.Now().Add(upTo(random, 2*interval))
		if take(random).Outcome != history.OK {
			sleep(ctx, errorPause)
		}
		sleep(ctx, time.Until(due))
	}
}

// tell begins stories until ctx ends, on average one for each interval. A story is the life of one
// message, and takes each step on any node. Each ends in bounded time, which bounds their number.
func (w *Workloads) tell(ctx context.Context, interval time.Duration, story func(*rand.Rand)) {
	w.spawn(func(random *rand.Rand) {
		for sleep(ctx, upTo(random, 2*interval)) {
			w.spawn(story)
		}
	})
}

// persist tries until it succeeds or patience ends.
func (w *Workloads) persist(ctx context.Context, try func() bool) bool {
	for deadline := time.Now().Add(w.Patience); !try(); sleep(ctx, errorPause) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// sleep returns whether ctx lasts.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Float64() * float64(limit))
}

func pick[T any](random *rand.Rand, items []T) T {
	return items[random.IntN(len(items))]
}
