package cluster

import (
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Rule is what a link does to its traffic. The zero value passes everything.
type Rule struct {
	// Held bytes arrive when the rule is lifted, as they do when TCP retransmits after silent loss.
	HoldRequests, HoldReplies bool
	// Reset breaks every connection, old or new.
	Reset bool
	// Delay is paid for each read, so it also limits the rate.
	Delay time.Duration
	// LoseReplies is the chance that a reply is dropped and its connection cut.
	LoseReplies float64
}

// Link is a TCP proxy for the connections that one party opens to another.
type Link struct {
	listener net.Listener
	target   string
	// hits counts the times that a rule got in the way of traffic.
	hits *atomic.Int64
	// edit, if set, changes each piece of a reply.
	edit func([]byte) []byte

	lock    sync.Mutex
	changed *sync.Cond
	rule    Rule
	open    map[net.Conn]bool
}

func newLink(addr, target string, hits *atomic.Int64, edit func([]byte) []byte) (*Link, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	link := &Link{listener: listener, target: target, hits: hits, edit: edit, open: map[net.Conn]bool{}}
	link.changed = sync.NewCond(&link.lock)
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go link.serve(caller)
		}
	}()
	return link, nil
}

func (l *Link) Addr() string {
	return l.listener.Addr().String()
}

func (l *Link) Set(rule Rule) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.rule = rule
	if rule.Reset {
		for caller := range l.open {
			l.hits.Add(1)
			caller.(*net.TCPConn).SetLinger(0)
			caller.Close()
		}
	}
	l.changed.Broadcast()
}

func (l *Link) close() {
	l.listener.Close()
	l.Set(Rule{Reset: true})
}

func (l *Link) serve(caller net.Conn) {
	l.lock.Lock()
	l.open[caller] = true
	l.lock.Unlock()
	defer func() {
		caller.Close()
		l.lock.Lock()
		defer l.lock.Unlock()
		delete(l.open, caller)
	}()
	if !l.admit(false) {
		return
	}
	callee, err := net.DialTimeout("tcp", l.target, time.Second)
	if err != nil {
		return
	}
	go l.pump(caller, callee, false)
	l.pump(callee, caller, true)
}

func (l *Link) pump(from, to net.Conn, replies bool) {
	defer from.Close()
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		count, err := from.Read(buffer)
		// The end of a stream is held like its bytes.
		if !l.admit(replies) || err != nil {
			return
		}
		piece := buffer[:count]
		if replies && l.edit != nil {
			piece = l.edit(piece)
		}
		if _, err := to.Write(piece); err != nil {
			return
		}
	}
}

// admit waits for as long as the rule says, and returns whether the connection survives.
func (l *Link) admit(reply bool) bool {
	l.lock.Lock()
	for reply && l.rule.HoldReplies || !reply && l.rule.HoldRequests {
		l.hits.Add(1)
		l.changed.Wait()
	}
	rule := l.rule
	l.lock.Unlock()

	cut := rule.Reset || reply && rand.Float64() < rule.LoseReplies
	if cut || rule.Delay > 0 {
		l.hits.Add(1)
	}
	time.Sleep(rule.Delay)
	return !cut
}
