use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::config::{Peer, RaftConfig};
use crate::env::sim::{self, SimDisk, SimNet, eventually};
use crate::env::{Env, Fatal};
use crate::replication::raft::{RaftNode, RaftOptions, open_store};
use crate::replication::{
    Batcher, BatcherOptions, GroupChange, MemberInfo, Progress, Replicator, Standing, WriteError,
};
use crate::state::tests::{LOG_OPTIONS, bodies, directory, put_topic, send};
use crate::state::{CheckpointPolicy, Machine, Operation, Outcome};
use crate::store::Identity;
use crate::store::log::{self, LogOptions};

const HOSTS: usize = 10;

pub struct Node {
    pub machine: Arc<Machine>,
    pub raft: Arc<RaftNode>,
    pub batcher: Batcher,
    pub fatal: Fatal,
}

impl Node {
    pub async fn start(env: &Env, number: usize, log_options: LogOptions) -> io::Result<Self> {
        let peer = |number| Peer {
            name: format!("n{number}"),
            number,
            addr: format!("sim:{number}"),
        };
        let config = RaftConfig {
            group: "g".into(),
            self_name: format!("n{number}"),
            peers: (0..3.max(number as u32 + 1)).map(peer).collect(),
            listen_port: number as u16,
            preferred_leader_name: String::new(),
            heartbeat: Duration::from_millis(50),
            election_min: Duration::from_millis(150),
            election_max: Duration::from_millis(300),
        };
        let identity = Identity::Raft {
            group: "g".into(),
            number: number as u32,
        };
        let (dir, bind_address) = (directory(env, identity)?, [127, 0, 0, 1].into());
        let machine = open_store(env, dir, log_options, &config, bind_address).await?;
        let leader_wait = Duration::from_millis(500);
        let options = RaftOptions {
            config,
            bind_address,
            leader_wait,
            disk_full_percent: 90,
        };
        let raft = RaftNode::start(env, machine.clone(), options).await?;
        let batcher = Batcher::start(
            raft.clone(),
            BatcherOptions {
                max_pending_bytes: 1 << 20,
                max_queued: usize::MAX,
                max_queue_time: Some(Duration::from_secs(1)),
                log_wait: Duration::ZERO,
                leader_wait,
            },
        );
        Ok(Self {
            machine,
            raft,
            batcher,
            fatal: env.fatal.clone(),
        })
    }
}

pub struct Group {
    pub net: SimNet,
    pub disks: Vec<SimDisk>,
    nodes: Vec<Option<Arc<Node>>>,
}

impl Group {
    /// Three nodes and the topic `T`.
    pub async fn start() -> Self {
        Self::start_with(&[0, 1, 2]).await
    }

    pub async fn start_with(numbers: &[usize]) -> Self {
        let mut group = Self {
            net: SimNet::default(),
            disks: (0..HOSTS).map(|_| SimDisk::default()).collect(),
            nodes: vec![None; HOSTS],
        };
        for &number in numbers {
            group.boot(number).await;
        }
        eventually("the topic exists", async || {
            group.node(0).batcher.write(put_topic("T", 1)).await.ok()
        })
        .await
        .unwrap();
        group.settled().await;
        group
    }

    pub async fn boot(&mut self, number: usize) {
        self.boot_together(&[number]).await;
    }

    /// For nodes that cannot start without each other.
    pub async fn boot_together(&mut self, numbers: &[usize]) {
        let start = async |&number: &usize| {
            let env = sim::env(&self.disks[number], &self.net, &number.to_string());
            let node = Node::start(&env, number, LOG_OPTIONS).await.unwrap();
            let policy = CheckpointPolicy {
                interval: Duration::MAX,
                log_bytes: u64::MAX,
            };
            tokio::spawn(node.machine.clone().keep_files(policy));
            (number, Arc::new(node))
        };
        let started =
            tokio::time::timeout(Duration::from_secs(60), join_all(numbers.iter().map(start)))
                .await
                .expect("the nodes did not start");
        for (number, node) in started {
            self.nodes[number] = Some(node);
        }
    }

    /// Leaves the marks up to date, and no checkpoint: the next start scans the whole log.
    pub async fn stop(&mut self, number: usize) {
        let node = self.node(number);
        node.raft.shutdown().await;
        node.machine.log().close().await;
        self.cut_power(number).await;
    }

    pub async fn allow_elections(&self, numbers: &[usize], allowed: bool) {
        for &number in numbers {
            let node = self.node(number);
            node.raft.raft.wait().await.runtime_config().elect(allowed);
        }
    }

    /// Cuts the leader off, with an entry that no other node has. Returns it, then the other two.
    pub async fn strand_an_entry(&self) -> [usize; 3] {
        // A leader takes writes only while its lease lasts, so a slow machine may need two tries.
        eventually("a leader holds an orphan", async || {
            self.net.heal();
            self.settled().await;
            let cast @ [old, ..] = self.cast().await;
            let end = self.node(old).machine.log().end();
            self.isolate(old);
            assert!(self.try_send(old, "orphan").await.is_err());
            (self.node(old).machine.log().end() != end).then_some(cast)
        })
        .await
    }

    /// Expires every message, and waits until these nodes have purged their logs.
    pub async fn trim(&self, numbers: &[usize]) {
        let node = self.node(numbers[0]);
        let write = async |operation: Operation| {
            let attempt = async || node.batcher.write(operation.clone()).await.ok();
            eventually("the write is committed", attempt).await.unwrap();
        };
        write(Operation::Anchor { millis: 0 }).await;
        eventually("the node is current", async || {
            node.raft.read_barrier().await.ok()
        })
        .await;
        let mark = *node.machine.view().state.anchors.last().unwrap();
        write(Operation::Trim {
            index: mark.end.index(),
        })
        .await;
        let purged = |&number: &usize| {
            log::saved_start(self.node(number).machine.dir()).unwrap() == mark.end
                && self.disks[number].find(".log").len() == 1
        };
        eventually("the logs are purged", async || {
            numbers.iter().all(purged).then_some(())
        })
        .await;
    }

    /// Nothing unsynced survives.
    pub async fn cut_power(&mut self, number: usize) {
        self.disks[number].cut_power(None);
        self.nodes[number].take().unwrap().raft.shutdown().await;
    }

    /// Everything unsynced survives.
    pub async fn kill(&mut self, number: usize) {
        self.disks[number].halt();
        self.nodes[number].take().unwrap().raft.shutdown().await;
    }

    pub fn isolate(&self, number: usize) {
        for other in (0..3).filter(|&other| other != number) {
            self.net.cut(&number.to_string(), &other.to_string());
            self.net.cut(&other.to_string(), &number.to_string());
        }
    }

    pub fn node(&self, number: usize) -> Arc<Node> {
        self.nodes[number].clone().expect("the node is up")
    }

    pub fn standing(&self, number: usize) -> Option<Standing> {
        Some(self.nodes[number].as_ref()?.raft.role().borrow().standing)
    }

    pub async fn leader_among(&self, numbers: &[usize]) -> usize {
        let leads = |number: &usize| self.standing(*number) == Some(Standing::Leader);
        eventually("there is a leader", async || {
            numbers.iter().copied().find(leads)
        })
        .await
    }

    /// The leader, then the other two.
    pub async fn cast(&self) -> [usize; 3] {
        let leader = self.leader_among(&[0, 1, 2]).await;
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    pub async fn try_send(&self, through: usize, body: &str) -> Result<Outcome, WriteError> {
        self.node(through)
            .batcher
            .write(send("T", 0, &[body]))
            .await
    }

    /// Stores `body` exactly once, whatever elections a busy machine causes.
    pub async fn send(&self, through: usize, body: &str) {
        let node = self.node(through);
        let mut unsure = false;
        eventually("a send is acknowledged", async || {
            if unsure {
                // A later write that commits settles the fate of every earlier one.
                node.batcher.write(put_topic("T", 1)).await.ok()?.unwrap();
                node.raft.read_barrier().await.ok()?;
                if bodies(&node.machine, "T")
                    .await
                    .iter()
                    .any(|stored| stored == body)
                {
                    return Some(());
                }
            }
            let result = self.try_send(through, body).await;
            unsure = matches!(result, Err(WriteError::Unknown(_)));
            result
                .ok()
                .map(|outcome| assert!(outcome.is_ok(), "{outcome:?}"))
        })
        .await;
    }

    pub async fn manage(
        &self,
        through: usize,
        change: GroupChange,
    ) -> Result<Vec<MemberInfo>, String> {
        eventually("the change ends", async || {
            match self.node(through).raft.manage(change.clone()).await.ok()? {
                Progress::Done(members) => Some(Ok(members)),
                Progress::Refused(cause) => Some(Err(cause)),
                Progress::Working(_) => None,
            }
        })
        .await
    }

    /// Waits until the running nodes have applied one and the same log, and returns its bodies.
    pub async fn settled(&self) -> Vec<String> {
        let nodes: Vec<_> = self.nodes.iter().flatten().collect();
        eventually("the nodes agree", async || {
            nodes[0].raft.read_barrier().await.ok()?;
            let end = nodes[0].machine.log().end();
            let there = |node: &&Arc<Node>| {
                node.machine.view().end == end && node.machine.log().end() == end
            };
            nodes.iter().all(there).then_some(())
        })
        .await;
        let first = bodies(&nodes[0].machine, "T").await;
        for node in &nodes[1..] {
            assert_eq!(node.machine.view().state, nodes[0].machine.view().state);
            let own = bodies(&node.machine, "T").await;
            assert!(
                own.ends_with(&first) || first.ends_with(&own),
                "{own:?} and {first:?}"
            );
        }
        first
    }
}
