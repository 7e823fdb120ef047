//! How far each slave has got, and the replies that wait for that.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::ClassicConfig;
use crate::replication::{Confirmation, Shortfall};
use crate::store::log::Position;

#[derive(Default)]
pub struct Slaves(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// By connection: the slave's store, and how far it has that.
    links: BTreeMap<u64, (u64, Position)>,
    /// Oldest first. Each holds a reply, and a connection may be owed only so many.
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    position: Position,
    slaves: usize,
    deadline: Instant,
    then: Confirmation,
}

impl Inner {
    /// A slave that has dialled again counts once.
    fn positions(&self) -> Vec<Position> {
        let by_store: BTreeMap<_, _> = self.links.values().copied().collect();
        let mut positions: Vec<_> = by_store.into_values().collect();
        positions.sort_unstable_by(|a, b| b.cmp(a));
        positions
    }
}

fn is_held(positions: &[Position], record: Position, slaves: usize) -> bool {
    slaves
        .checked_sub(1)
        .is_none_or(|last| positions.get(last).is_some_and(|&end| end > record))
}

impl Slaves {
    /// Highest first.
    pub fn positions(&self) -> Vec<Position> {
        self.0.lock().positions()
    }

    pub fn by_store(&self) -> BTreeMap<u64, Position> {
        self.0.lock().links.values().copied().collect()
    }

    pub fn report(&self, link: u64, store_id: u64, position: Position) {
        self.0.lock().links.insert(link, (store_id, position));
        self.answer_due();
    }

    pub fn remove(&self, link: u64) {
        self.0.lock().links.remove(&link);
    }

    /// Calls `then` once enough slaves hold the record at `position`, or cannot in time. Returns
    /// whether it has to wait.
    pub fn confirm(&self, config: &ClassicConfig, position: Position, then: Confirmation) -> bool {
        let mut inner = self.0.lock();
        let positions = inner.positions();
        let is_close = |&&end: &&Position| position.0.saturating_sub(end.0) < config.max_gap_bytes;
        let close = positions.iter().filter(is_close).count();
        let slaves = config.slaves_needed(close);
        let shortfall = (close < slaves).then_some(Shortfall::NoSlave);
        if shortfall.is_some() || is_held(&positions, position, slaves) {
            drop(inner);
            then(shortfall);
            return false;
        }
        let deadline = Instant::now() + config.slave_timeout;
        inner.waiting.push_back(Waiter {
            position,
            slaves,
            deadline,
            then,
        });
        true
    }

    pub fn answer_due(&self) {
        let (mut due, now) = (Vec::new(), Instant::now());
        let mut inner = self.0.lock();
        let positions = inner.positions();
        let held = |waiter: &Waiter| is_held(&positions, waiter.position, waiter.slaves);
        while let Some(waiter) = inner
            .waiting
            .pop_front_if(|it| held(it) || it.deadline <= now)
        {
            due.push(waiter);
        }
        drop(inner);
        for waiter in due {
            let shortfall = (!held(&waiter)).then_some(Shortfall::SlaveTimeout);
            (waiter.then)(shortfall);
        }
    }
}
