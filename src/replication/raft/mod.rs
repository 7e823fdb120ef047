//! Replication by Raft: an entry is committed once a majority has synced it.
//!
//! Only this module names openraft.

mod client;
mod handshake;
mod link;
mod log_store;
mod messages;
mod network;
mod packet;
mod roster;
mod service;
mod state_machine;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, SnapshotPolicy};
use tokio::sync::{Mutex, SetOnce, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::client::Leader;
use self::log_store::LogStore;
use self::network::{INSTALL_PATIENCE, Network};
use self::roster::{Roster, Seat, number_of};
use self::state_machine::StateMachine;
use self::types::Raft;
use super::batcher::MIN_COMMIT_WAIT;
use super::{Role, Sealer, Standing};
use crate::config::RaftConfig;
use crate::env::Env;
use crate::state::Machine;

const GREETING_PAUSE: Duration = Duration::from_millis(50);
const WAITING_NOTICE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct RaftOptions {
    pub config: RaftConfig,
    pub bind_address: IpAddr,
    pub leader_wait: Duration,
}

pub struct RaftNode {
    machine: Arc<Machine>,
    roster: Arc<Roster>,
    network: Network,
    /// Unset while a new node has not met enough of its peers.
    raft: SetOnce<Raft>,
    sealer: Mutex<Sealer>,
    leader_wait: Duration,
    leader: watch::Sender<Option<Leader>>,
    role: watch::Sender<Role>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl RaftNode {
    /// Returns once the peer port is open. The group forms, or is rejoined, in the background.
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        options: RaftOptions,
    ) -> io::Result<Arc<Self>> {
        let RaftOptions {
            config,
            bind_address,
            leader_wait,
        } = options;
        let addr = SocketAddr::new(bind_address, config.own().port()).to_string();
        let listener = env.net.listen(&addr).await.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot listen for peers on {addr} (dLegerPeers): {error}"),
            )
        })?;
        let has_history = machine.log().end().after.is_some() || machine.log().vote().is_some();
        let roster = Arc::new(Roster::open(machine.dir().clone(), &config, has_history).await?);
        let patience = leader_wait.max(MIN_COMMIT_WAIT);
        let node = Arc::new(Self {
            machine,
            network: Network::new(
                env.net.clone(),
                roster.clone(),
                config.peers.clone(),
                patience,
            ),
            roster,
            raft: SetOnce::new(),
            sealer: Sealer::new(env.clock.clone()).into(),
            leader_wait,
            leader: watch::Sender::new(None),
            role: watch::Sender::new(Role {
                standing: Standing::Joining,
                term: 0,
                leader: None,
            }),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        node.spawn(service::serve(node.clone(), listener));
        let (runner, env) = (node.clone(), env.clone());
        node.spawn(async move {
            if let Err(error) = runner.run(&env, &config).await {
                env.fatal.raise(error);
            }
        });
        Ok(node)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
        self.network.close();
    }

    async fn run(&self, env: &Env, config: &RaftConfig) -> io::Result<()> {
        let seat = match self.roster.hello().seat {
            Some(seat) => seat,
            None => self.find_seat(env, config).await?,
        };
        let (log, state) = (
            LogStore(self.machine.clone()),
            StateMachine(self.machine.clone()),
        );
        let settings = Arc::new(settings(config).validate().map_err(io::Error::other)?);
        let raft = Raft::new(seat.node, settings, self.network.clone(), log, state).await;
        let raft = raft.map_err(io::Error::other)?;
        // Every founder writes the same first entry, so any majority of them can begin.
        if seat.is_founder() && self.machine.log().end().after.is_none() {
            let founders = seat
                .founders
                .iter()
                .map(|&number| (number.into(), BasicNode::default()));
            if let Err(error) = raft
                .initialize(founders.collect::<BTreeMap<u64, _>>())
                .await
            {
                tracing::debug!("waiting for the leader to send the first entry: {error}");
            }
        }
        let _ = self.raft.set(raft.clone());
        self.track_role(&raft).await;
        let cause = raft.metrics().borrow_watched().running_state.clone().err();
        Err(io::Error::other(
            cause.map_or("Raft stopped".into(), |cause| {
                format!("Raft stopped: {cause}")
            }),
        ))
    }

    /// Asks the peers until their answers show whether this node founds the group or joins it.
    async fn find_seat(&self, env: &Env, config: &RaftConfig) -> io::Result<Seat> {
        let mut noticed = Instant::now();
        loop {
            let others = config
                .peers
                .iter()
                .filter(|peer| peer.name != config.self_name);
            let greetings =
                join_all(others.map(|peer| handshake::dial(&*env.net, &peer.addr, &self.roster)));
            let heard: Vec<_> = greetings
                .await
                .into_iter()
                .flatten()
                .map(|peer| peer.hello)
                .collect();
            if let Some(seat) = self.roster.find_seat(&heard).await? {
                if !seat.is_founder() {
                    tracing::warn!(
                        "the group has run without this store, so this node is not a member"
                    );
                }
                return Ok(seat);
            }
            if noticed.elapsed() >= WAITING_NOTICE_INTERVAL {
                let heard = heard
                    .iter()
                    .map(|peer| (peer.number, &peer.group, &peer.configured));
                tracing::warn!(
                    "waiting for a majority of dLegerPeers with the same dLegerGroup and node \
                     numbers; (node, group, peers) heard so far: {:?}",
                    heard.collect::<Vec<_>>()
                );
                noticed = Instant::now();
            }
            sleep(GREETING_PAUSE).await;
        }
    }

    /// Publishes the leader and this node's role until Raft stops.
    async fn track_role(&self, raft: &Raft) {
        let mut metrics = raft.server_metrics();
        let mut applied = self.machine.watch_applied();
        loop {
            let now = metrics.borrow_and_update().clone();
            let term = now.vote.leader_id.term;
            let members = &now.membership_config;
            let leader = now.current_leader.map(|node| Leader {
                node,
                addr: members
                    .get_node(&node)
                    .map(|info| info.addr.clone())
                    .unwrap_or_default(),
            });
            let elected = now.current_leader == Some(now.id);
            let caught_up = applied
                .borrow_and_update()
                .after
                .is_some_and(|id| id.term == term);
            let standing = match now.current_leader {
                _ if members.get_node(&now.id).is_none() => Standing::Joining,
                _ if elected && caught_up => Standing::Leader,
                Some(_) if !elected => Standing::Follower,
                _ => Standing::Candidate,
            };
            let role = Role {
                standing,
                term,
                leader: now.current_leader.map(number_of),
            };
            self.leader
                .send_if_modified(|old| std::mem::replace(old, leader.clone()) != leader);
            if self
                .role
                .send_if_modified(|old| std::mem::replace(old, role) != role)
            {
                tracing::info!(term, leader = role.leader, "now {standing:?}");
            }
            tokio::select! {
                changed = metrics.changed() => if changed.is_err() { return },
                _ = applied.changed(), if elected && !caught_up => {}
            }
        }
    }
}

fn settings(config: &RaftConfig) -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        cluster_name: config.group.clone(),
        heartbeat_interval: millis(config.heartbeat),
        election_timeout_min: millis(config.election_min),
        election_timeout_max: millis(config.election_max),
        enable_pre_vote: Some(true),
        // A restarted leader that resumed its term could reuse the id of an entry that it had
        // sent but not stored, and replicas would differ without anyone noticing.
        enable_leader_restore: Some(false),
        // A leader that cannot hear a majority must fall silent, or nobody can replace it.
        quorum_loss_probe_interval: Some(4 * millis(config.election_max)),
        // Replicate while the leader's own sync runs.
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 1024,
        backoff: "10ms 20ms ...200ms".into(),
        // The log is the message store: it is purged only on our word, and then exactly.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        install_snapshot_timeout: millis(INSTALL_PATIENCE),
        ..openraft::Config::default()
    }
}
