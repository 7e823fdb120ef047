// Package cluster runs a name server and broker processes, with a proxy on every link
// and, where it may, a disk and a clock for each node.
//
// A run has a block of loopback addresses to itself, so ports are fixed and runs can overlap.
package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

// All lie below the ports that the kernel hands out by itself.
const (
	nameServerPort = 23876
	clientPort     = 23911
	frontPort      = 23920
	peerPort       = 23921
	firstLinkPort  = 23930
	// A master or a slave reaches the name server through this port of its own host.
	nameLinkPort = 23877
)

type Options struct {
	history.Setup
	Binary string
	Env    []string
	// Settings are further lines for each broker.conf.
	Settings string
	// Dir gets a folder for each node.
	Dir          string
	Size, Spares int
	// Retention of 0 keeps every message.
	Retention           time.Duration
	OwnDisks, OwnClocks bool
}

type Cluster struct {
	Options
	// Nodes are the members between faults. Spare nodes join them only during one.
	Nodes, Spare []*Node
	// Hits counts the times that a network fault got in the way of traffic.
	Hits atomic.Int64
	// Master is the node that takes the writes. It is nil under Raft, and while one is being replaced.
	Master atomic.Pointer[Node]

	recorder      *history.Recorder
	links         map[[2]*Node]*Link
	nameLinks     []*Link
	nameServer    *process
	imagesMounted bool
	stopMonitors  context.CancelFunc
	monitors      sync.WaitGroup
}

// New prepares nothing yet. Close must be called whether or not Start succeeds.
func New(options Options, recorder *history.Recorder) *Cluster {
	return &Cluster{Options: options, recorder: recorder, links: map[[2]*Node]*Link{}, stopMonitors: func() {}}
}

func (c *Cluster) host(number int) string {
	pid := os.Getpid()
	return fmt.Sprintf("127.%d.%d.%d", 1+pid>>8%254, pid&0xFF, 1+number)
}

func (c *Cluster) addr(number, port int) string {
	return fmt.Sprintf("%s:%d", c.host(number), port)
}

func (c *Cluster) NameServer() string {
	return c.addr(0, nameServerPort)
}

// Link carries the connections that one node opens to a node of Nodes.
func (c *Cluster) Link(from, to *Node) *Link {
	return c.links[[2]*Node{from, to}]
}

func (c *Cluster) all() []*Node {
	return slices.Concat(c.Nodes, c.Spare)
}

func (c *Cluster) images() string {
	return filepath.Join(c.Dir, "images")
}

func (c *Cluster) Start() (err error) {
	if c.OwnDisks {
		// In memory, the images do not feel what else the host's disk is doing.
		if err := errors.Join(os.Mkdir(c.images(), 0o755), syscall.Mount("tmpfs", c.images(), "tmpfs", 0, "")); err != nil {
			return err
		}
		c.imagesMounted = true
	}
	for number := range c.Size + c.Spares {
		if err := c.addNode(number); err != nil {
			return err
		}
	}
	for _, from := range c.all() {
		for _, to := range c.Nodes {
			if from == to {
				continue
			}
			link, err := newLink(c.addr(to.Number, firstLinkPort+from.Number), c.addr(to.Number, peerPort), &c.Hits, nil)
			if err != nil {
				return err
			}
			c.links[[2]*Node{from, to}] = link
		}
		if err := errors.Join(c.addNameLink(from), c.writeSettings(from)); err != nil {
			return err
		}
	}
	if !c.Raft() {
		c.Master.Store(c.Nodes[0])
	}
	settings := filepath.Join(c.Dir, "namesrv.conf")
	if err := os.WriteFile(settings, []byte(c.nameServerSettings()), 0o644); err != nil {
		return err
	}
	if c.nameServer, err = spawn(filepath.Join(c.Dir, "namesrv.log"), nil, c.Binary, "namesrv", "-c", settings); err != nil {
		return err
	}
	var ctx context.Context
	ctx, c.stopMonitors = context.WithCancel(context.Background())
	for _, node := range c.all() {
		c.monitors.Add(1)
		go func() {
			defer c.monitors.Done()
			node.monitor(ctx)
		}()
	}
	return c.Heal()
}

func (c *Cluster) addNode(number int) (err error) {
	node := &Node{Number: number, cluster: c}
	node.dir = filepath.Join(c.Dir, node.String())
	node.Store = node.path("disk/store")
	node.direct = &wire.Client{Addr: node.Addr()}
	if number < c.Size {
		c.Nodes = append(c.Nodes, node)
	} else {
		c.Spare = append(c.Spare, node)
	}
	if err := errors.Join(os.MkdirAll(node.path("disk"), 0o755), node.SetClock(0)); err != nil {
		return err
	}
	if node.Front, err = newLink(c.addr(number, frontPort), node.Addr(), &c.Hits, nil); err != nil {
		return err
	}
	if c.OwnDisks {
		node.Disk, err = newDisk(filepath.Join(c.images(), node.String()), node.path("disk"))
	}
	return err
}

// addNameLink lets a slave find its master through the name server, and still call it through
// a link of its own: the master's HA port is swapped for that link's, which is as long.
func (c *Cluster) addNameLink(from *Node) error {
	if !c.Classic {
		return nil
	}
	direct, linked := fmt.Append(nil, ":", peerPort), fmt.Append(nil, ":", firstLinkPort+from.Number)
	link, err := newLink(c.addr(from.Number, nameLinkPort), c.NameServer(), &c.Hits, func(reply []byte) []byte {
		return bytes.ReplaceAll(reply, direct, linked)
	})
	if err == nil {
		c.nameLinks = append(c.nameLinks, link)
	}
	return err
}

func (c *Cluster) HealNetwork() {
	for _, link := range c.links {
		link.Set(Rule{})
	}
	for _, node := range c.Nodes {
		node.Front.Set(Rule{})
	}
}

// Heal undoes every fault that can be undone, and starts the members that are down.
func (c *Cluster) Heal() (err error) {
	c.HealNetwork()
	for _, node := range c.Nodes {
		node.stopTampering()
		node.Signal(syscall.SIGCONT)
		if node.Disk != nil {
			err = errors.Join(err, node.Disk.heal())
		}
		err = errors.Join(err, node.SetClock(0), node.Start())
	}
	return err
}

// Admin runs a keelmq command, such as `member add`, through a node.
func (c *Cluster) Admin(ctx context.Context, through *Node, timeout time.Duration, args ...string) error {
	args = append(args, "--broker", through.Addr(), "--timeout", fmt.Sprintf("%.0f", timeout.Seconds()))
	return c.keelmq(ctx, timeout+5*time.Second, args...)
}

func (c *Cluster) keelmq(ctx context.Context, limit time.Duration, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if output, err := exec.CommandContext(ctx, c.Binary, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("keelmq %v: %w: %s", args, err, output)
	}
	return nil
}

// Close ends every process, records the panics in their logs, and gives the disks back.
// Each node's files are left in the folder `store` beside its log.
func (c *Cluster) Close() (err error) {
	c.Master.Store(nil)
	c.stopMonitors()
	c.monitors.Wait()
	for _, node := range c.all() {
		node.stopTampering()
		if node.Disk != nil {
			// A process that waits for a frozen disk cannot even be killed.
			err = errors.Join(err, node.Disk.Thaw())
		}
	}
	Kill(c.all()...)
	c.nameServer.end(syscall.SIGKILL)
	for _, link := range c.links {
		link.close()
	}
	for _, link := range c.nameLinks {
		link.close()
	}
	logs := []string{filepath.Join(c.Dir, "namesrv.log")}
	for _, node := range c.all() {
		logs = append(logs, node.path("broker.log"))
		err = errors.Join(err, node.close())
	}
	for _, log := range logs {
		for _, line := range grep(log, 0, "panicked at") {
			c.recorder.AddIncident(history.Crash, "%s holds %q", log, line)
		}
	}
	if c.imagesMounted {
		err = errors.Join(err, syscall.Unmount(c.images(), syscall.MNT_DETACH), os.Remove(c.images()))
	}
	return err
}

func (n *Node) close() (err error) {
	n.direct.Close()
	if n.Front != nil {
		n.Front.close()
	}
	if _, missing := os.Stat(n.Store); missing == nil {
		err = command("mv", n.Store, n.path("store"))
	}
	if n.Disk != nil {
		err = errors.Join(err, n.Disk.close())
	}
	return errors.Join(err, os.Remove(n.path("disk")))
}

// DeleteStores removes the files that Close left.
func (c *Cluster) DeleteStores() (err error) {
	for _, node := range c.all() {
		err = errors.Join(err, os.RemoveAll(node.path("store")))
	}
	return err
}
