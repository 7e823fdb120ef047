package cluster

import (
	"fmt"
	"os"
	"strings"
)

// Segments are tiny and checkpoints frequent, so that both happen during every fault. The wait
// for a leader is short, so that brief faults lead to refusals too.
const commonSettings = `brokerName=chaos
mappedFileSizeCommitLog=262144
checkpointIntervalMillis=2000
cleanFileForciblyEnable=false
cleanResourceInterval=500
shutdownGraceMillis=200
leaderWaitMillis=700
`

// Likewise, brief faults make replies time out and links get dropped.
const classicSettings = `slaveTimeout=700
haSendHeartbeatInterval=300
haHousekeepingInterval=1500
registerNameServerPeriod=1000
`

// Flush and Role return the values of flushDiskType and of the first master's brokerRole.
func (o Options) Flush() string {
	if o.AsyncFlush {
		return "ASYNC_FLUSH"
	}
	return "SYNC_FLUSH"
}

func (o Options) Role() string {
	if o.SyncMaster {
		return "SYNC_MASTER"
	}
	return "ASYNC_MASTER"
}

func (c *Cluster) writeSettings(node *Node) error {
	nameServer := c.NameServer()
	if c.Classic {
		nameServer = c.addr(node.Number, nameLinkPort)
	}
	text := commonSettings + c.Settings + fmt.Sprintf("bindAddress=%s\nlistenPort=%d\nnamesrvAddr=%s\nstorePathRootDir=%s\n",
		c.host(node.Number), clientPort, nameServer, node.Store)
	text += fmt.Sprintf("flushDiskType=%s\n", c.Flush())
	if c.Pool {
		text += "transientStorePoolEnable=true\n"
	}
	if c.Retention > 0 {
		text += fmt.Sprintf("fileReservedTime=%.0fs\ndeleteWhen=*\n", c.Retention.Seconds())
	}
	if c.Classic {
		role := "SLAVE"
		if node.Number == 0 {
			role = c.Role()
		}
		text += classicSettings + fmt.Sprintf("brokerRole=%s\nbrokerId=%d\nbrokerIP2=%s\nhaListenPort=%d\n",
			role, node.Number, c.host(node.Number), peerPort)
	}
	if c.Raft() {
		peers := []string{node.Peer()}
		for _, other := range c.Nodes {
			if other != node {
				peers = append(peers, other.String()+"-"+c.Link(node, other).Addr())
			}
		}
		text += fmt.Sprintf("enableDLegerCommitLog=true\ndLegerSelfId=%v\ndLegerPeers=%s\n",
			node, strings.Join(peers, ";"))
	}
	return os.WriteFile(node.path("broker.conf"), []byte(text), 0o644)
}

func (c *Cluster) nameServerSettings() string {
	return fmt.Sprintf("bindAddress=%s\nlistenPort=%d\nkvConfigPath=%s/kv.json\n", c.host(0), nameServerPort, c.Dir)
}
