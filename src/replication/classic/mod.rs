//! Classic HA: a master streams its log to slaves, and an operator chooses the master.
//!
//! Nothing fences an old master, and a promoted slave may lack what that acknowledged. What this
//! mode does promise is that two logs that differ are never taken for one.

mod history;
mod master;
mod rejoin;
mod replicas;
mod seat;
mod slave;
mod slaves;
pub mod wire;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::rejoin::{forget_role, set_fork_aside};

use self::seat::{Post, Seat};
use self::slaves::Slaves;
use self::wire::{Master, Purpose, Verdict};
use super::local::{LocalLog, LocalOptions};
use super::{
    Census, Confirmation, GroupChange, NoteListener, Progress, Replica, Replicator, Role, Standing,
    Submission, WriteError,
};
use crate::config::{ClassicConfig, ClassicRole};
use crate::env::{Env, blocking};
use crate::state::{Machine, Write};
use crate::store::log::Position;

const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct ClassicOptions {
    pub config: ClassicConfig,
    pub broker_name: String,
    pub addr: (IpAddr, u16),
    pub local: LocalOptions,
}

pub struct ClassicNode {
    env: Env,
    config: ClassicConfig,
    broker_name: String,
    log: LocalLog,
    seat: Arc<parking_lot::Mutex<Seat>>,
    /// Held while the seat's file changes.
    saving: Arc<Mutex<()>>,
    role: watch::Sender<Role>,
    listener: OnceLock<NoteListener>,
    stopping: CancellationToken,

    slaves: Slaves,

    master_addr: watch::Sender<Option<String>>,
    linked: AtomicBool,
    /// Held while a master's entries may enter the log.
    following: Mutex<()>,
    installing: Arc<Mutex<()>>,
    /// Makes a slave drop its link.
    promoting: Notify,
}

fn role_of(seat: Seat, last_term: u64) -> Role {
    let (standing, term) = match seat.post {
        Post::Master { epoch } => (Standing::Master, epoch),
        Post::Slave { broker_id } => (Standing::Slave { broker_id }, last_term),
    };
    Role {
        standing,
        term,
        leader: None,
        voters: 1,
    }
}

impl ClassicNode {
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        options: ClassicOptions,
    ) -> io::Result<Arc<Self>> {
        let ClassicOptions {
            config,
            broker_name,
            addr,
            local,
        } = options;
        let addr = SocketAddr::from(addr).to_string();
        let listener = env.net.listen(&addr).await.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot listen on {addr} (haListenPort): {error}"),
            )
        })?;
        let (dir, broker_id) = (machine.dir().clone(), config.broker_id);
        let log = LocalLog::start(env, machine, local).await?;
        let last_term = log.last_term();
        let seat = blocking(move || {
            let seat = Seat::for_start(Seat::load(&dir)?, broker_id, last_term);
            match seat.fork {
                Some(index) => Err(io::Error::other(slave::forked(index))),
                None => seat.save(&dir).map(|()| seat),
            }
        })
        .await?;
        let role = role_of(seat, last_term);
        if role.leads() == (config.role == ClassicRole::Slave) {
            let post = if role.leads() {
                "the master"
            } else {
                "a slave"
            };
            tracing::warn!("since a promotion this node is {post}, whatever brokerRole says");
        }

        let configured_master = Some(config.master_addr.clone()).filter(|addr| !addr.is_empty());
        let node = Arc::new(Self {
            env: env.clone(),
            config,
            broker_name,
            log,
            seat: Arc::new(seat.into()),
            saving: Arc::default(),
            role: watch::Sender::new(role),
            listener: OnceLock::new(),
            stopping: CancellationToken::new(),
            slaves: Slaves::default(),

            master_addr: watch::Sender::new(configured_master),
            linked: AtomicBool::new(false),
            following: Mutex::default(),
            installing: Arc::default(),
            promoting: Notify::new(),
        });
        let runner = node.clone();
        tokio::spawn(node.stopping.clone().run_until_cancelled_owned(async move {
            tokio::join!(
                runner.clone().serve(listener),
                runner.keep_following(),
                runner.time_replies_out(),
            );
        }));
        Ok(node)
    }

    fn as_master(&self) -> Option<Master> {
        let seat = *self.seat.lock();
        let Post::Master { epoch } = seat.post else {
            return None;
        };
        let waits = match self.config.role {
            ClassicRole::Slave => seat.master_waits,
            configured => configured == ClassicRole::SyncMaster,
        };
        Some(Master {
            epoch,
            waits,
            spare_id: self.config.broker_id,
        })
    }

    async fn change_seat(&self, change: impl FnOnce(&mut Seat)) -> io::Result<()> {
        let saving = self.saving.clone().lock_owned().await;
        let mut seat = *self.seat.lock();
        change(&mut seat);
        if seat != *self.seat.lock() {
            // All in the one closure, which goes through even if the caller gives up.
            let (dir, last_term) = (self.log.machine.dir().clone(), self.log.last_term());
            let (held, role) = (self.seat.clone(), self.role.clone());
            blocking(move || {
                seat.save(&dir)?;
                *held.lock() = seat;
                role.send_replace(role_of(seat, last_term));
                drop(saving);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn promote(&self, force: bool) -> io::Result<Progress> {
        if self.linked.load(Ordering::Relaxed) && !force {
            return Ok(Progress::Refused(
                "this slave's master is still up; stop it first, or use --force".into(),
            ));
        }
        // Queued for the lock first, so that no new link gets in between.
        let (_following, ()) =
            tokio::join!(self.following.lock(), async { self.promoting.notify_one() });
        if self.as_master().is_none() {
            self.settle().await;
            // Other slaves may hold this tail, and must not be told that it is a fork.
            let log = self.log.machine.log();
            log.sync_to(log.end().position).await?;
            self.change_seat(|seat| seat.promote(self.log.last_term()))
                .await?;
            tracing::warn!("promoted to master at position {}", log.end().position);
        }
        Ok(Progress::Done(Vec::new()))
    }

    async fn time_replies_out(&self) {
        loop {
            sleep(TIMEOUT_CHECK_INTERVAL).await;
            self.slaves.answer_due();
        }
    }

    /// Lets the slaves have everything, so that one can be promoted without loss.
    async fn stop(&self) {
        self.log.close().await;
        let log = self.log.machine.log();
        let end = log.end().position;
        let handed_on = async {
            let _ = log.sync_to(end).await;
            while self
                .slaves
                .positions()
                .last()
                .is_some_and(|&slowest| slowest < end)
            {
                sleep(TIMEOUT_CHECK_INTERVAL).await;
            }
        };
        let _ = timeout(self.config.slave_timeout, handed_on).await;
        self.stopping.cancel();
    }
}

impl Replicator for ClassicNode {
    fn submit<'a>(&'a self, writes: &'a [Write]) -> BoxFuture<'a, Submission> {
        let epoch = || {
            self.as_master()
                .map(|master| master.epoch)
                .ok_or_else(|| "this broker is a slave, and takes no writes".to_owned())
        };
        Box::pin(self.log.submit(writes, epoch))
    }

    /// A slave answers from what it has, so that it is of use while its master is down.
    fn read_barrier(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(self.log.read_barrier())
    }

    fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    fn replicas(&self) -> Vec<Replica> {
        self.linked_nodes()
    }

    fn census(&self) -> watch::Receiver<Census> {
        self.log.census.clone()
    }

    fn manage(&self, change: GroupChange) -> BoxFuture<'_, Result<Progress, WriteError>> {
        Box::pin(async move {
            match change {
                GroupChange::Promote { force } => self
                    .promote(force)
                    .await
                    .map_err(|error| WriteError::Unknown(error.to_string())),
                _ => Ok(Progress::Refused(
                    "this broker is a master or a slave; it has no Raft group".into(),
                )),
            }
        })
    }

    fn hand_over(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn staying(&self) -> Option<u32> {
        None
    }

    /// Only from a slave to its master.
    fn tell_others(&self, note: Bytes) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            self.linked.load(Ordering::Relaxed)
                && matches!(
                    self.dial(Purpose::Note, vec![note]).await,
                    Ok((Verdict::NoteTaken, ..))
                )
        })
    }

    fn listen(&self, listener: NoteListener) {
        self.listener.get_or_init(|| listener);
    }

    fn confirm(&self, position: Position, then: Confirmation) {
        match self.as_master() {
            Some(Master { waits: true, .. }) => {
                if self.slaves.confirm(&self.config, position, then) {
                    self.log.machine.log().hurry();
                }
            }
            Some(_) => then(None),
            None => then(Some(super::Shortfall::NoSlave)),
        }
    }

    fn found_master(&self, ha_addr: &str) {
        let is_master = self.as_master().is_some();
        if is_master || self.config.master_addr.is_empty() {
            self.master_addr.send_if_modified(|known| {
                known.replace(ha_addr.into()).as_deref() != Some(ha_addr) || is_master
            });
        }
    }

    fn seeks_master(&self) -> bool {
        self.as_master().is_none() && !self.linked.load(Ordering::Relaxed)
    }

    fn figures(&self) -> Vec<(&'static str, String)> {
        let applied = self.log.machine.view().end.position;
        let Some(master) = self.as_master() else {
            return vec![(
                "masterConnected",
                self.linked.load(Ordering::Relaxed).to_string(),
            )];
        };
        let positions = self.slaves.positions();
        let last_needed = self.config.slaves_needed(positions.len()).checked_sub(1);
        let confirmed = match last_needed.filter(|_| master.waits) {
            Some(last) => positions
                .get(last)
                .copied()
                .unwrap_or_default()
                .min(applied),
            None => applied,
        };
        vec![
            ("slavesConnected", positions.len().to_string()),
            ("confirmOffset", confirmed.to_string()),
        ]
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stop())
    }
}
