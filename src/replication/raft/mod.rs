//! Replication by Raft: an entry is committed once a majority has synced it.
//!
//! Only this module names openraft.

mod adoption;
mod base_repair;
mod client;
mod copies;
mod handshake;
mod link;
mod log_store;
mod membership;
pub mod messages;
mod monitor;
mod network;
mod readmission;
mod relay;
mod replicas;
pub mod roster;
mod service;
mod state_machine;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, SnapshotPolicy};
use tokio::sync::{Mutex, Notify, SetOnce, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::adoption::found_group_on;
pub use self::readmission::open_store;

use self::link::Link;
use self::log_store::LogStore;
use self::monitor::{Report, Roll};
use self::network::{Channel, INSTALL_PATIENCE, Network};
use self::roster::{Roster, Seat};
use self::state_machine::StateMachine;
use self::types::Raft;
use super::batcher::MIN_COMMIT_WAIT;
use super::health::Vitals;
use super::{Census, NoteListener, Role, Sealer, Standing};
use crate::config::RaftConfig;
use crate::env::Env;
use crate::state::Machine;
use crate::store::log::{Position, Vote};

const GREETING_PAUSE: Duration = Duration::from_millis(50);
const WAITING_NOTICE_INTERVAL: Duration = Duration::from_secs(10);
const PURGE_RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct RaftOptions {
    pub config: RaftConfig,
    pub bind_address: IpAddr,
    pub leader_wait: Duration,
    pub disk_full_percent: u8,
}

pub struct RaftNode {
    env: Env,
    config: RaftConfig,
    leader_wait: Duration,
    machine: Arc<Machine>,
    roster: Arc<Roster>,
    network: Network,
    /// Unset while a new node has not met enough of its peers.
    raft: SetOnce<Raft>,
    sealer: Mutex<Sealer>,
    vitals: Arc<Vitals>,
    passing_lead: Mutex<()>,
    leader: watch::Sender<Option<u64>>,
    role: watch::Sender<Role>,
    roll: watch::Sender<Roll>,
    /// The other members' latest.
    reports: watch::Sender<BTreeMap<u64, Report>>,
    census: watch::Sender<Census>,
    base_unreadable: Arc<Notify>,
    /// Sent each time that apply fails to pass damage, with where it lies.
    apply_stuck_at: watch::Sender<Position>,
    stopping: CancellationToken,
    tasks: TaskTracker,
    listener: OnceLock<NoteListener>,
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
            disk_full_percent,
        } = options;
        let listener = service::listen(env, &config, bind_address).await?;
        let has_history = machine.log().end().after.is_some() || machine.log().vote().is_some();
        let roster = Arc::new(Roster::open(machine.dir().clone(), &config, has_history).await?);
        let patience = leader_wait.max(MIN_COMMIT_WAIT);
        let node = Arc::new(Self {
            env: env.clone(),
            leader_wait,
            network: Network::new(
                env.net.clone(),
                roster.clone(),
                config.peers.clone(),
                patience,
                machine.watch_base(),
            ),
            config,
            roster,
            raft: SetOnce::new(),
            passing_lead: Mutex::new(()),
            sealer: Sealer::new(env.clock.clone()).into(),
            vitals: Vitals::new(machine.clone(), env.clock.clone(), disk_full_percent).await,
            machine,
            leader: watch::Sender::new(None),
            role: watch::Sender::new(Role {
                standing: Standing::Joining,
                term: 0,
                leader: None,
                voters: 0,
            }),
            roll: watch::Sender::default(),
            reports: watch::Sender::default(),
            census: watch::Sender::default(),
            base_unreadable: Arc::default(),
            apply_stuck_at: watch::Sender::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            listener: OnceLock::new(),
        });
        node.machine
            .log()
            .repair_from(Arc::new(copies::Peers(Arc::downgrade(&node))));
        node.spawn(service::serve(node.clone(), listener));
        node.spawn(node.vitals.clone().watch_disk());
        let runner = node.clone();
        node.spawn(async move {
            let ended = tokio::try_join!(
                runner.run(),
                runner.keep_base_whole(),
                runner.skip_expired_damage()
            );
            if let Err(error) = ended {
                runner.env.fatal.raise(error);
            }
        });
        Ok(node)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    fn link(&self, node: u64, channel: Channel) -> Link {
        let addr = self.roll.borrow().addresses.get(&node).cloned();
        self.network.link(node, &addr.unwrap_or_default(), channel)
    }

    async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
        self.network.retain(&BTreeMap::new());
    }

    async fn run(&self) -> io::Result<()> {
        let seat = match self.roster.hello().seat {
            Some(seat) => seat,
            None => self.find_seat().await?,
        };
        let founders: BTreeMap<u64, _> = seat
            .founders
            .iter()
            .map(|&number| (number.into(), String::new()))
            .collect();
        // Starting Raft reads the log, which may need repair from the peers.
        let applied_members = self.machine.view().members.clone();
        self.roll.send_modify(|roll| {
            roll.addresses = applied_members.map_or(founders.clone(), |(_, it)| it.addresses)
        });

        self.catch_up_vote(seat.node).await?;
        let log = LogStore {
            machine: self.machine.clone(),
            stopping: self.stopping.clone(),
            apply_stuck_at: self.apply_stuck_at.clone(),
        };
        let settings = Arc::new(
            settings(&self.config)
                .validate()
                .map_err(io::Error::other)?,
        );
        let raft = Raft::new(
            seat.node,
            settings,
            self.network.clone(),
            log,
            StateMachine {
                machine: self.machine.clone(),
                base_unreadable: self.base_unreadable.clone(),
            },
        )
        .await;
        let raft = raft.map_err(io::Error::other)?;
        // Every founder writes the same first entry, so any majority of them can begin.
        if seat.is_founder() && self.machine.log().end().after.is_none() {
            let founders: BTreeMap<_, _> = founders
                .into_iter()
                .map(|(node, addr)| (node, BasicNode { addr }))
                .collect();
            if let Err(error) = raft.initialize(founders).await {
                tracing::debug!("waiting for the leader to send the first entry: {error}");
            }
        }
        let _ = self.raft.set(raft.clone());
        tokio::select! {
            () = self.track_role(&raft) => {}
            () = self.watch_group(&raft) => {}
            () = self.purge_to_base(&raft) => {}
        }
        let cause = raft.metrics().borrow_watched().running_state.clone().err();
        Err(io::Error::other(
            cause.map_or("Raft stopped".into(), |cause| {
                format!("Raft stopped: {cause}")
            }),
        ))
    }

    /// A base that a repair brought may be from a term that this node never heard of, and Raft
    /// takes for granted that a vote is no older than the log. That term has had its leader, so
    /// a vote for oneself in it decides nothing.
    async fn catch_up_vote(&self, own: u64) -> io::Result<()> {
        let log = self.machine.log();
        let term = log.end().after.map_or(0, |last| last.term);
        // The planted bug forgets the term with the vote, and this would bring that back.
        if term <= self.saved_term() || crate::planted::bug("forget-vote") {
            return Ok(());
        }
        log.save_vote(Vote {
            term,
            voted_for: own,
            committed: false,
        })
        .await
    }

    /// Asks the peers until their answers show whether this node founds the group or joins it.
    async fn find_seat(&self) -> io::Result<Seat> {
        let mut noticed = Instant::now();
        loop {
            let addrs: Vec<_> = self.config.others().map(|peer| &peer.addr).collect();
            let greetings = join_all(
                addrs
                    .iter()
                    .map(|addr| handshake::dial(&*self.env.net, addr, &self.roster)),
            );
            let heard: Vec<_> = greetings
                .await
                .into_iter()
                .flatten()
                .map(|peer| peer.hello)
                .collect();
            if let Some(seat) = self.roster.find_seat(&heard).await? {
                if !seat.is_founder() {
                    let own = self.config.own();
                    tracing::warn!(
                        "this store is new to a group that already runs, and cannot vote until you run \
                         `keelmq member replace {0}` (if {0} was wiped) or `keelmq member add {0}-{1}`",
                        own.name,
                        own.addr,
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

    /// Offers the base anchor to openraft as a snapshot, after which it purges up to there.
    async fn purge_to_base(&self, raft: &Raft) {
        let mut bases = self.machine.watch_base();
        loop {
            let base = *bases.borrow_and_update();
            if base.next_index() > self.machine.log().start().next_index() {
                let _ = raft.trigger().snapshot().await;
                // A leader postpones a purge for its followers, and forgets it if it loses the lead.
                let offered = raft
                    .metrics()
                    .borrow_watched()
                    .snapshot
                    .map(types::entry_id)
                    == base.after;
                if offered
                    && !self.leads(raft)
                    && base.next_index() < self.machine.log().end().next_index()
                {
                    // A failure has stopped the node.
                    let _ = self.machine.log().purge(base).await;
                }
                sleep(PURGE_RETRY_PAUSE).await;
            } else {
                let _ = bases.changed().await;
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
        // A follower may come back from damage with a shorter log. Refusing to refill it would
        // add no safety: that is the business of `readmission`.
        allow_log_reversion: Some(true),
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
