//! A limit on the bytes that all of a server's connections buffer in one direction.
//!
//! Past half of it the budget is *crowded*: whatever is large and can wait queues for room, and
//! connections whose peers have kept bytes waiting for [`STALE_AFTER`] are evicted. So a rush of
//! sound clients is slowed, and only stuck ones are lost. A connection that would pass the whole
//! limit is evicted itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::throttle::Throttle;

/// Bytes are counted in whole steps, so light traffic touches nothing shared and is never evicted.
pub(super) const STEP_BYTES: usize = 8 << 10;
const STALE_AFTER: Duration = Duration::from_secs(3);
const SCAN_INTERVAL: Duration = Duration::from_millis(100);
const NOT_WAITING: u64 = u64::MAX;

/// Keeps the next in line waiting, so hold it until the room is taken.
pub type Turn<'a> = tokio::sync::MutexGuard<'a, ()>;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    /// The setting behind `limit`.
    key: &'static str,
    used: AtomicUsize,
    holders: Mutex<Slab<Arc<Holder>>>,
    /// Held by the first of those who wait for room.
    queue: tokio::sync::Mutex<()>,
    eased: Notify,
    born: Instant,
    scans: Throttle,
    warnings: Throttle,
}

#[derive(Debug)]
struct Holder {
    /// The budget's age in milliseconds when the peer began to keep bytes waiting.
    waiting_since: AtomicU64,
    evicted: AtomicBool,
    on_eviction: CancellationToken,
}

impl Budget {
    pub fn new(limit: usize, key: &'static str) -> Arc<Self> {
        Arc::new(Self {
            limit,
            key,
            used: AtomicUsize::new(0),
            holders: Mutex::default(),
            queue: tokio::sync::Mutex::new(()),
            eased: Notify::new(),
            born: Instant::now(),
            scans: Throttle::new(SCAN_INTERVAL),
            warnings: Throttle::for_warnings(),
        })
    }

    /// For a connection that we opened, whose calls bound what it holds.
    pub fn unlimited() -> Arc<Self> {
        Self::new(usize::MAX, "")
    }

    pub fn share(self: &Arc<Self>, on_eviction: CancellationToken) -> Share {
        let holder = Arc::new(Holder {
            waiting_since: AtomicU64::new(NOT_WAITING),
            evicted: AtomicBool::new(false),
            on_eviction,
        });
        Share {
            slot: self.holders.lock().insert(holder.clone()),
            budget: self.clone(),
            holder,
            counted: 0,
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.used.load(Relaxed) > self.half()
    }

    /// Resolves, in order of arrival, once the budget is not crowded. The first in line gives up
    /// when evictions have had their time, since the line itself may be what holds the bytes.
    pub async fn room(&self) -> Turn<'_> {
        let first = self.queue.lock().await;
        let began = Instant::now();
        loop {
            let eased = self.eased.notified();
            if !self.is_crowded() || began.elapsed() > STALE_AFTER + 2 * SCAN_INTERVAL {
                return first;
            }
            self.evict_stale();
            let _ = timeout(SCAN_INTERVAL, eased).await;
        }
    }

    fn half(&self) -> usize {
        self.limit / 2
    }

    fn age_millis(&self) -> u64 {
        self.born.elapsed().as_millis() as u64
    }

    fn evict_stale(&self) {
        if !self.scans.is_due() {
            return;
        }
        let now = self.age_millis();
        for (_, holder) in self.holders.lock().iter() {
            let waited = now.saturating_sub(holder.waiting_since.load(Relaxed));
            if Duration::from_millis(waited) >= STALE_AFTER {
                self.evict(holder);
            }
        }
    }

    fn evict(&self, holder: &Holder) {
        if !holder.evicted.swap(true, Relaxed) {
            holder.on_eviction.cancel();
            if self.warnings.is_due() {
                let Self { limit, key, .. } = self;
                tracing::warn!("closing slow connections to stay within {limit} bytes ({key})");
            }
        }
    }
}

/// One connection's part. Its bytes count until it gives them up, even after its eviction.
#[derive(Debug)]
pub struct Share {
    budget: Arc<Budget>,
    holder: Arc<Holder>,
    slot: usize,
    counted: usize,
}

impl Share {
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn is_evicted(&self) -> bool {
        self.holder.evicted.load(Relaxed)
    }

    /// Notes what the connection holds now, which may evict it.
    pub fn set(&mut self, bytes: usize) {
        let (budget, bytes) = (&*self.budget, bytes / STEP_BYTES * STEP_BYTES);
        let before = std::mem::replace(&mut self.counted, bytes);
        if bytes > before {
            let used = budget.used.fetch_add(bytes - before, Relaxed) + (bytes - before);
            if used > budget.half() {
                budget.evict_stale();
            }
            if used > budget.limit {
                budget.evict(&self.holder);
            }
        } else if bytes < before {
            let was_crowded = budget.used.fetch_sub(before - bytes, Relaxed) > budget.half();
            if was_crowded && !budget.is_crowded() {
                budget.eased.notify_waiters();
            }
        }
        if (before == 0) != (bytes == 0) {
            self.restart_clock();
        }
    }

    /// From now on it is the peer that keeps the bytes here.
    pub fn restart_clock(&self) {
        let since = match self.counted {
            0 => NOT_WAITING,
            _ => self.budget.age_millis(),
        };
        self.holder.waiting_since.store(since, Relaxed);
    }

    /// From now on it is the server that keeps them.
    pub fn stop_clock(&self) {
        self.holder.waiting_since.store(NOT_WAITING, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
        self.budget.holders.lock().remove(self.slot);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const LIMIT: usize = 100 * STEP_BYTES;

    fn holding(budget: &Arc<Budget>, percent: usize) -> Share {
        let mut share = budget.share(CancellationToken::new());
        share.set(LIMIT / 100 * percent);
        share
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_stale_are_evicted_and_only_from_a_crowd() {
        let budget = Budget::new(LIMIT, "");
        let [stuck, moving, served, empty] = [10, 10, 10, 0].map(|it| holding(&budget, it));
        served.stop_clock();
        sleep(STALE_AFTER).await;
        moving.restart_clock();
        let _fits = holding(&budget, 20);
        assert!(!stuck.is_evicted());
        let crowds = holding(&budget, 1);
        let evicted = [stuck, moving, served, empty, crowds].map(|it| it.is_evicted());
        assert_eq!(evicted, [true, false, false, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn nobody_passes_the_limit() {
        let budget = Budget::new(LIMIT, "");

        let [first, second, third] = [50, 50, 1].map(|it| holding(&budget, it));
        assert!(!first.is_evicted() && !second.is_evicted() && third.is_evicted());
        let mut light = holding(&budget, 0);
        light.set(STEP_BYTES - 1);
        assert!(!light.is_evicted());
    }

    #[tokio::test(start_paused = true)]
    async fn room_comes_when_a_holder_finishes_or_has_been_evicted() {
        let (budget, began) = (Budget::new(LIMIT, ""), Instant::now());
        let [stuck, brief] = [50, 1].map(|it| holding(&budget, it));
        let moment = Duration::from_millis(7);
        tokio::join!(async { drop(budget.room().await) }, async {
            sleep(moment).await;
            drop(brief);
        });
        assert_eq!(began.elapsed(), moment);

        let served = holding(&budget, 1);
        served.stop_clock();
        tokio::join!(async { drop(budget.room().await) }, async {
            stuck.holder.on_eviction.cancelled().await;
            assert!(began.elapsed() >= STALE_AFTER);
            drop(stuck);
        });
        assert!(!budget.is_crowded());
    }
}
