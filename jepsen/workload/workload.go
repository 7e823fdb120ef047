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
	strictTopic = "strict"
	stockTopic  = "stock"
	readerGroup = "readers"
	errorPause  = 50 * time.Millisecond
)

// Names lists the workloads.
var Names = []string{"queue", "groups", "register", "stock"}

type Options struct {
	Chosen []string
	// Addrs has the address of each node.
	Addrs      []string
	NameServer string
	Seed       uint64
	// Rate is the sends a second that the queue workload aims at, over all nodes.
	Rate int
	// Patience is how long a healthy cluster may keep a client waiting.
	Patience time.Duration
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
}

func New(options Options, recorder *history.Recorder) *Workloads {
	return &Workloads{Options: options, recorder: recorder, queues: queuesOf(strictTopic), stop: func() {}}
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
	for _, request := range []wire.Command{putTopic(strictTopic, 0), putTopic(stockTopic, 0), putGroup(readerGroup, 0)} {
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
		w.spawn(func(*rand.Rand) { w.runGroups(ctx) })
	}
	if w.has("register") {
		w.startRegisters(ctx)
	}
	if w.has("stock") {
		return w.startStock(ctx)
	}
	return nil
}

// Stop waits for the operations under way. The stock consumer goes on until Close.
func (w *Workloads) Stop() {
	w.stop()
	w.running.Wait()
}

func (w *Workloads) Close() {
	w.Stop()
	w.stock.close()
	w.stock = nil
}

func (w *Workloads) spawn(run func(*rand.Rand)) {
	random := rand.New(rand.NewPCG(w.Seed, w.streams.Add(1)))
	w.running.Add(1)
	go func() {
		defer w.running.Done()
		run(random)
	}()
}

// repeat has a client take steps until ctx ends, on average one for each interval.
func (w *Workloads) repeat(ctx context.Context, c *client, interval time.Duration, step func(*rand.Rand) *history.Op) {
	w.spawn(func(random *rand.Rand) {
		for ctx.Err() == nil {
			due := time.Now().Add(time.Duration(2 * random.Float64() * float64(interval)))
			if step(random).Outcome != history.OK {
				sleep(ctx, errorPause)
			}
			sleep(ctx, time.Until(due))
		}
	})
	context.AfterFunc(ctx, func() { time.AfterFunc(callTimeout, c.wire.Close) })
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

func sleep(ctx context.Context, duration time.Duration) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
}

func pick[T any](random *rand.Rand, items []T) T {
	return items[random.IntN(len(items))]
}
