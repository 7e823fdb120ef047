package history

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// Recorder builds a History, and writes it out as EDN while it grows.
type Recorder struct {
	began time.Time

	lock      sync.Mutex
	edn       *bufio.Writer
	events    int
	processes int
	history   History
	// By node, when the newest send of each sort was invoked.
	acknowledged, refusedForSpace map[int]time.Duration
}

func NewRecorder(edn io.Writer) *Recorder {
	return &Recorder{
		began:           time.Now(),
		edn:             bufio.NewWriterSize(edn, 1<<16),
		acknowledged:    map[int]time.Duration{},
		refusedForSpace: map[int]time.Duration{},
	}
}

func (r *Recorder) Now() time.Duration {
	return time.Since(r.began)
}

// Process is a client that has one operation under way at a time.
type Process struct {
	recorder *Recorder
	id       int
}

func (r *Recorder) Process() *Process {
	return &Process{recorder: r}
}

// Do records op around perform, which sets its outcome and results.
func (p *Process) Do(op *Op, perform func()) *Op {
	r := p.recorder
	r.lock.Lock()
	if p.id == 0 {
		r.processes++
		p.id = r.processes
	}
	op.Invoked = r.Now()
	r.event(op.Invoked, "invoke", p.id, string(op.Kind), describe(op, false))
	r.lock.Unlock()

	perform()

	r.lock.Lock()
	defer r.lock.Unlock()
	op.Completed = r.Now()
	r.event(op.Completed, string(op.Outcome), p.id, string(op.Kind), describe(op, true))
	r.history.Ops = append(r.history.Ops, op)
	switch {
	case op.Outcome == Unknown:
		// In Jepsen's model the operation is still open, so its process can do no other.
		p.id = 0
	case op.Kind == Send && op.Outcome == OK:
		r.acknowledged[op.Node] = max(r.acknowledged[op.Node], op.Invoked)
	case op.Kind == Send && strings.Contains(op.Error, "disk"):
		r.refusedForSpace[op.Node] = max(r.refusedForSpace[op.Node], op.Invoked)
	}
	return op
}

// Acknowledged reports whether node has acknowledged a send that was invoked after since.
func (r *Recorder) Acknowledged(node int, since time.Duration) bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.acknowledged[node] > since
}

// RefusedForSpace is like Acknowledged, for refusals that blame the disk.
func (r *Recorder) RefusedForSpace(node int, since time.Duration) bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.refusedForSpace[node] > since
}

// Note writes an action of the nemesis to the EDN history.
func (r *Recorder) Note(action, text string) {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.event(r.Now(), "info", ":nemesis", action, ":value "+quote(text))
}

func (r *Recorder) AddFault(fault Fault) {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.history.Faults = append(r.history.Faults, fault)
}

// MarkStop sets History.Stopped, and returns it.
func (r *Recorder) MarkStop() time.Duration {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.history.Stopped = r.Now()
	return r.history.Stopped
}

func (r *Recorder) AddOutage(outage Outage) {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.history.Outages = append(r.history.Outages, outage)
}

func (r *Recorder) AddSetback(setback Setback) {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.history.Setbacks = append(r.history.Setbacks, setback)
}

// BlamePower turns the last setback, a death, into a power cut.
func (r *Recorder) BlamePower() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.history.Setbacks[len(r.history.Setbacks)-1].Cause = PowerCut
}

func (r *Recorder) AddIncident(class Class, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	r.Note(string(class), text)
	r.lock.Lock()
	defer r.lock.Unlock()
	text = fmt.Sprintf("at %.3f s, %s", r.Now().Seconds(), text)
	r.history.Incidents = append(r.history.Incidents, Incident{class, text})
}

// Finish returns the history, once everything that adds to it has stopped.
func (r *Recorder) Finish() (*History, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	return &r.history, r.edn.Flush()
}
