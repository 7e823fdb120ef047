//! Three machines, each with a supervisor that starts its node again whenever it dies.
//!
//! A node dies when its disk is halted. From that instant it can neither write nor send, so
//! the tasks that it leaves behind wind down unseen.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::crash_points::Traps;
use super::model::Model;
use crate::env::Env;
use crate::env::sim::{self, SimClock, SimDisk, SimNet};
use crate::replication::Replicator;
use crate::replication::raft::tests::group::Node;
use crate::state::CheckpointPolicy;
use crate::store::log::{Flush, LogOptions};

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

/// What happened in a run, kept for the report of a failure.
#[derive(Default)]
pub struct Journal {
    pub story: RefCell<Vec<String>>,
    pub counts: RefCell<BTreeMap<&'static str, u64>>,
}

/// One run of a node's process.
pub struct Process {
    pub number: usize,
    pub node: Node,
    halted: CancellationToken,
}

impl Process {
    /// `None` if the process dies first: its clients would hear nothing.
    pub async fn answer<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let answer = self.halted.run_until_cancelled(request).await;
        answer.filter(|_| !self.halted.is_cancelled())
    }
}

#[derive(Default)]
pub struct Host {
    pub disk: SimDisk,
    process: RefCell<Option<Rc<Process>>>,
    pub down_until: Cell<Option<Instant>>,
    /// Excuses one stop.
    pub syncs_fail: Cell<bool>,
    /// Excuses reads that fail, and a stop to pass damage that has expired.
    pub damaged: Cell<bool>,
}

impl Host {
    pub fn process(&self) -> Option<Rc<Process>> {
        let process = self.process.borrow().clone();
        process.filter(|process| !process.halted.is_cancelled())
    }

    pub fn cut_power(&self) {
        self.disk.cut_power(Some(fastrand::u64(..)));
    }
}

pub struct World {
    pub net: SimNet,
    pub hosts: [Host; 3],
    pub traps: Arc<Mutex<Traps>>,
    pub model: RefCell<Model>,
    /// Whether a crash at a trap takes the power with it. Left to chance if unset.
    pub traps_cut_power: Cell<Option<bool>>,
    journal: Rc<Journal>,
    epoch: Instant,
}

impl World {
    pub fn start(journal: Rc<Journal>) -> Rc<Self> {
        let world = Rc::new(Self {
            net: SimNet::default(),
            hosts: Default::default(),
            traps: Arc::default(),
            model: RefCell::default(),
            traps_cut_power: Cell::new(None),
            journal,
            epoch: Instant::now(),
        });
        for (number, host) in world.hosts.iter().enumerate() {
            let traps = world.traps.clone();
            host.disk
                .set_tripwire(move |point| traps.lock().spring(number, point));
            tokio::task::spawn_local(world.clone().supervise(number));
        }
        world
    }

    pub fn note(&self, event: impl Display) {
        let line = format!("{:7.3} s  {event}", self.epoch.elapsed().as_secs_f64());
        tracing::warn!("{line}");
        self.journal.story.borrow_mut().push(line);
    }

    pub fn count(&self, what: &'static str) {
        *self.journal.counts.borrow_mut().entry(what).or_default() += 1;
    }

    pub fn processes(&self) -> Vec<Rc<Process>> {
        self.hosts.iter().filter_map(Host::process).collect()
    }

    pub async fn any_process(&self) -> Rc<Process> {
        loop {
            match fastrand::choice(self.processes()) {
                Some(process) => return process,
                None => sleep(millis(20..60)).await,
            }
        }
    }

    pub fn leader(&self) -> Option<usize> {
        let role = |process: &Rc<Process>| *process.node.raft.role().borrow();
        let leaders = self.processes().into_iter().filter(|it| role(it).leads());
        Some(leaders.max_by_key(|it| role(it).term)?.number)
    }

    async fn supervise(self: Rc<Self>, number: usize) {
        let host = &self.hosts[number];
        loop {
            let halted = host.disk.halted();
            let env = Env {
                clock: Arc::new(SimClock {
                    epoch: self.epoch,
                    skew_millis: fastrand::i64(0..10_000),
                }),
                ..sim::env(&host.disk, &self.net, &number.to_string())
            };
            let cause = tokio::select! {
                biased;
                () = halted.cancelled() => String::new(),
                cause = env.fatal.raised() => cause.to_owned(),
                error = self.run_process(&env, number, halted.clone()) => error.to_string(),
            };
            let syncs_failed = host.syncs_fail.take();
            if !halted.is_cancelled() {
                let skips_damage = host.damaged.get() && cause.contains("the peers have expired");
                assert!(
                    syncs_failed || skips_damage,
                    "node {number} stopped: {cause}"
                );
                self.note(format!("node {number} stops: {cause}"));
                self.count(match skips_damage {
                    true => "stops at expired damage",
                    false => "stops at a failed sync",
                });
            }
            host.disk.halt();
            if let Some(process) = host.process.take() {
                self.check_vote(&process.node);
                let raft = process.node.raft.clone();
                tokio::spawn(async move { raft.shutdown().await });
            }
            let sprung = self.traps.lock().sprung[number].take();
            if let Some(point) = sprung {
                let cut = self.traps_cut_power.get().unwrap_or_else(fastrand::bool);
                self.note(format!("node {number} dies at `{point}`; power cut: {cut}"));
                self.count("crashes at a crash point");
                if cut {
                    host.cut_power();
                }
            }
            sleep(millis(1..100)).await;
            while let Some(until) = host.down_until.take() {
                sleep_until(until).await;
            }
        }
    }

    /// Does what the server does, and watches the node. Returns only if the node fails.
    async fn run_process(
        &self,
        env: &Env,
        number: usize,
        halted: CancellationToken,
    ) -> std::io::Error {
        let options = LogOptions::plain(fastrand::u64(1000..8000), Flush::InWriter);
        let node = match Node::start(env, number, options).await {
            Ok(node) => node,
            Err(error) => return error,
        };
        self.note(format!("node {number} is up"));
        let process = Rc::new(Process {
            number,
            node,
            halted,
        });
        self.hosts[number].process.replace(Some(process.clone()));
        let machine = &process.node.machine;
        let policy = CheckpointPolicy {
            interval: millis(200..3000),
            log_bytes: fastrand::u64(4000..40_000),
        };
        let repairs = async {
            tokio::join!(
                machine.clone().rebuild_damaged_queues(),
                machine.log().clone().scrub(100_000),
            )
        };
        tokio::select! {
            error = machine.clone().keep_files(policy) => error,
            _ = repairs => unreachable!("repairs go on for ever"),
            () = self.watch(&process) => unreachable!("the node outlives its watcher"),
        }
    }

    async fn watch(&self, Process { number, node, .. }: &Process) {
        let (mut roles, mut bases) = (node.raft.role(), node.machine.watch_base());
        loop {
            self.check_vote(node);
            tokio::select! {
                Ok(()) = roles.changed() => {
                    let role = *roles.borrow_and_update();
                    if role.leads() {
                        self.note(format!("node {number} leads term {}", role.term));
                        let store_id = node.machine.dir().store_id;
                        self.model.borrow_mut().saw_leader(role.term, store_id);
                    }
                }
                // A node that trims by itself has applied the trim, which lies past the anchor.
                Ok(()) = bases.changed() => if node.machine.base() == node.machine.view().end {
                    self.note(format!("node {number} installs an anchor"));
                    self.count("anchors installed");
                },
                else => return,
            }
        }
    }

    fn check_vote(&self, node: &Node) {
        let (store_id, vote) = (node.machine.dir().store_id, node.machine.log().vote());
        self.model.borrow_mut().saw_vote(store_id, vote);
    }
}
