use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Peer, RaftConfig};
use crate::env::Env;
use crate::env::sim::{self, SimDisk, SimNet, eventually};
use crate::replication::raft::{RaftNode, RaftOptions, open_store};
use crate::replication::{
    Batcher, BatcherOptions, GroupChange, MemberInfo, Progress, Replicator, Standing, WriteError,
};
use crate::state::tests::{LOG_OPTIONS, bodies, directory, put_topic, send};
use crate::state::{CheckpointPolicy, Machine, Outcome};
use crate::store::Identity;
use crate::store::log::LogOptions;

pub struct Node {
    pub machine: Arc<Machine>,
    pub raft: Arc<RaftNode>,
    pub batcher: Batcher,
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
            preferred_leader_name: String::new(),
            heartbeat: Duration::from_millis(50),
            election_min: Duration::from_millis(150),
            election_max: Duration::from_millis(300),
        };
        let identity = Identity::Raft {
            group: "g".into(),
            number: number as u32,
        };
        let machine = open_store(env, directory(env, identity)?, log_options, &config).await?;
        let leader_wait = Duration::from_millis(500);
        let options = RaftOptions {
            config,
            bind_address: [127, 0, 0, 1].into(),
            leader_wait,
            disk_full_percent: 90,
        };
        let raft = RaftNode::start(env, machine.clone(), options).await?;
        let batcher = Batcher::start(
            raft.clone(),
            BatcherOptions {
                max_pending_bytes: 1 << 20,
                leader_wait,
            },
        );
        Ok(Self {
            machine,
            raft,
            batcher,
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
            disks: (0..5).map(|_| SimDisk::default()).collect(),
            nodes: vec![None; 5],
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
        let env = sim::env(&self.disks[number], &self.net, &number.to_string());
        let node = Node::start(&env, number, LOG_OPTIONS).await.unwrap();
        let policy = CheckpointPolicy {
            interval: Duration::MAX,
            log_bytes: u64::MAX,
        };
        tokio::spawn(node.machine.clone().keep_files(policy));
        self.nodes[number] = Some(Arc::new(node));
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
