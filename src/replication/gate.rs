//! A budget of bytes for requests in progress.
//!
//! Waiting for it holds up the connection, which slows the sender down. But once a wait has run
//! out, requests are turned away at once until there is room again. A stall then costs a
//! connection one wait, and its requests of other kinds get through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub struct Gate {
    budget: Arc<Semaphore>,
    bytes: usize,
    /// `None` waits for as long as it takes.
    patience: Option<Duration>,
    jammed: AtomicBool,
}

impl Gate {
    pub fn new(bytes: usize, patience: Option<Duration>) -> Self {
        Self {
            budget: Arc::new(Semaphore::new(bytes)),
            bytes,
            patience,
            jammed: AtomicBool::new(false),
        }
    }

    /// A request that is larger than the budget takes all of it.
    pub async fn enter(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let cost = bytes.min(self.bytes) as u32;
        let mut permit = self.budget.clone().try_acquire_many_owned(cost).ok();
        if permit.is_none() && !self.jammed.load(Ordering::Relaxed) {
            let room = self.budget.clone().acquire_many_owned(cost);
            let patience = self.patience.unwrap_or(Duration::MAX);
            permit = timeout(patience, room).await.ok().and_then(Result::ok);
        }
        self.jammed.store(permit.is_none(), Ordering::Relaxed);
        permit
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stall_costs_one_wait() {
        let (patience, began) = (Duration::from_secs(1), Instant::now());
        let gate = Gate::new(10, Some(patience));
        for round in 1..=2 {
            let held = gate.enter(99).await.unwrap();
            for _ in 0..100 {
                assert!(gate.enter(1).await.is_none());
            }
            assert_eq!(began.elapsed(), patience * round);
            drop(held);
        }
    }
}
