package cluster

import (
	"fmt"
	"os"
	"strings"
)

// Segments are tiny and checkpoints frequent, so that both happen during every fault. The wait
// for a leader is short, so that brief faults lead to refusals too.
const commonSettings = `brokerName=chaos
flushDiskType=SYNC_FLUSH
mappedFileSizeCommitLog=262144
checkpointIntervalMillis=2000
cleanFileForciblyEnable=false
cleanResourceInterval=500
shutdownGraceMillis=200
leaderWaitMillis=700
`

func (c *Cluster) writeSettings(node *Node) error {
	text := commonSettings + c.Settings + fmt.Sprintf("bindAddress=%s\nlistenPort=%d\nnamesrvAddr=%s\nstorePathRootDir=%s\n",
		c.host(node.Number), clientPort, c.NameServer(), node.Store)
	if c.Retention > 0 {
		text += fmt.Sprintf("fileReservedTime=%.0fs\ndeleteWhen=*\n", c.Retention.Seconds())
	}
	if !c.Single {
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
