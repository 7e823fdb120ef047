//! How the nodes of a group are doing: what retention, hand-overs and refusals are decided on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::env::{Clock, blocking};
use crate::state::Machine;

pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// Healthy disks take a quarter of this now and then.
const HUNG_AFTER: Duration = Duration::from_secs(1);
/// A disk that hung is not trusted with the lead again for this long.
const PROBATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub disk_used_percent: u8,
    pub disk_full: bool,
    pub disk_hung: bool,
    pub disk_hung_lately: bool,
    pub stopping: bool,
    pub clock_millis: i64,
}

impl Health {
    pub fn can_lead(&self) -> bool {
        !(self.disk_full || self.disk_hung || self.stopping)
    }
}

/// The voters' health, as far as they answer.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub heard: Vec<Health>,
    pub voters: usize,
}

impl Census {
    pub fn has_majority(&self) -> bool {
        self.heard.len() > self.voters / 2
    }

    pub fn fullest_percent(&self) -> u8 {
        self.heard
            .iter()
            .map(|health| health.disk_used_percent)
            .max()
            .unwrap_or(0)
    }

    /// How full the disks are that a majority cannot do without.
    pub fn needed_percent(&self) -> u8 {
        let mut used: Vec<_> = self
            .heard
            .iter()
            .map(|health| health.disk_used_percent)
            .collect();
        used.sort_unstable();
        used.get(self.voters / 2).copied().unwrap_or(0)
    }

    /// One full disk stops nothing while a majority has room.
    pub fn lacks_room(&self) -> bool {
        let full = self.heard.iter().filter(|health| health.disk_full).count();
        full > 0 && self.heard.len() - full <= self.voters / 2
    }
}

/// This node's own health.
pub(super) struct Vitals {
    machine: Arc<Machine>,
    clock: Arc<dyn Clock>,
    full_percent: u8,
    used_percent: watch::Sender<u8>,
    last_hung: parking_lot::Mutex<Option<Instant>>,
    stopping: AtomicBool,
}

impl Vitals {
    pub async fn new(machine: Arc<Machine>, clock: Arc<dyn Clock>, full_percent: u8) -> Arc<Self> {
        let vitals = Self {
            machine,
            clock,
            full_percent,
            used_percent: watch::Sender::new(0),
            last_hung: None.into(),
            stopping: AtomicBool::new(false),
        };
        vitals.measure_disk().await;
        Arc::new(vitals)
    }

    pub fn now(&self) -> Health {
        let disk_hung = self.machine.log().stuck_for() >= HUNG_AFTER;
        let mut last_hung = self.last_hung.lock();
        if disk_hung {
            *last_hung = Some(Instant::now());
        }
        let disk_used_percent = *self.used_percent.borrow();
        Health {
            disk_used_percent,
            disk_full: disk_used_percent >= self.full_percent,
            disk_hung,
            disk_hung_lately: last_hung.is_some_and(|at| at.elapsed() < PROBATION),
            stopping: self.stopping.load(Ordering::Relaxed),
            clock_millis: self.clock.now_millis(),
        }
    }

    pub fn mark_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Never returns. It is a task of its own because a hung disk can block it.
    pub async fn watch_disk(self: Arc<Self>) {
        loop {
            sleep(SAMPLE_INTERVAL).await;
            self.measure_disk().await;
        }
    }

    async fn measure_disk(&self) {
        let dir = self.machine.dir().clone();
        let used = match blocking(move || dir.measure_space()).await {
            Ok(used) => used,
            Err(error) => return tracing::debug!("cannot measure the disk: {error}"),
        };
        let limit = self.full_percent;
        match (self.used_percent.send_replace(used) >= limit, used >= limit) {
            (false, true) => tracing::error!(
                "the disk is {used}% full; the limit is {limit}% (diskSpaceWarningLevelRatio)"
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
