//! Gathers writes into entries, in the order they came.
//!
//! There is no linger timer. An idle broker sends each write alone; under load, whatever
//! queued while the last entries were being synced makes up the next one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Replicator, Submission, WriteError};
use crate::state::{Outcome, Write};

/// A larger write goes alone and whole.
const ENTRY_BYTES: usize = 512 << 10;
/// One entry is filled and sent while the one before is synced.
const ENTRIES_IN_FLIGHT: usize = 2;
/// What a waiting write costs beyond its own bytes.
const WRITE_OVERHEAD_BYTES: usize = 256;
const BUSY_AFTER: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The least time that an accepted entry gets to commit.
pub(super) const MIN_COMMIT_WAIT: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug)]
pub struct BatcherOptions {
    pub max_pending_bytes: usize,
    /// How long a write is held while no leader takes it.
    pub leader_wait: Duration,
}

type WriteResult = Result<Outcome, WriteError>;

pub struct Batcher {
    /// Bounded by `budget`.
    queue: mpsc::UnboundedSender<(Write, Waiter)>,
    budget: Arc<Semaphore>,
    options: BatcherOptions,
}

struct Waiter {
    size: usize,
    deadline: Instant,
    on_result: Box<dyn FnOnce(WriteResult) + Send>,
    _budget: OwnedSemaphorePermit,
}

impl Batcher {
    /// Its task ends when the batcher is dropped.
    pub fn start(replicator: Arc<dyn Replicator>, options: BatcherOptions) -> Self {
        let (queue, pending) = mpsc::unbounded_channel();
        tokio::spawn(run(
            replicator,
            pending,
            options.leader_wait.max(MIN_COMMIT_WAIT),
        ));
        let budget = Arc::new(Semaphore::new(options.max_pending_bytes));
        Self {
            queue,
            budget,
            options,
        }
    }

    /// Returns once the write is queued behind all earlier ones, which waits while the byte
    /// budget is spent. `on_result` must not block.
    pub async fn enqueue(
        &self,
        write: Write,
        on_result: impl FnOnce(WriteResult) + Send + 'static,
    ) {
        let size = write.size();
        let limit = self.options.max_pending_bytes;
        let cost = (size + WRITE_OVERHEAD_BYTES).min(limit) as u32;
        let permit = match self.budget.clone().try_acquire_many_owned(cost) {
            Ok(permit) => permit,
            Err(_) => match timeout(BUSY_AFTER, self.budget.clone().acquire_many_owned(cost)).await
            {
                Ok(Ok(permit)) => permit,
                _ => return on_result(Err(WriteError::Busy(limit))),
            },
        };
        let waiter = Waiter {
            size,
            deadline: Instant::now() + self.options.leader_wait,
            on_result: Box::new(on_result),
            _budget: permit,
        };
        if let Err(mpsc::error::SendError((_, waiter))) = self.queue.send((write, waiter)) {
            (waiter.on_result)(Err(WriteError::Unavailable(
                "the broker is stopping".into(),
            )));
        }
    }

    pub async fn write(&self, write: impl Into<Write>) -> WriteResult {
        let (done, result) = oneshot::channel();
        self.enqueue(write.into(), |result| drop(done.send(result)))
            .await;
        let stopped = |_| Err(WriteError::Unknown("the broker is stopping".into()));
        result.await.unwrap_or_else(stopped)
    }
}

async fn run(
    replicator: Arc<dyn Replicator>,
    mut pending: mpsc::UnboundedReceiver<(Write, Waiter)>,
    commit_wait: Duration,
) {
    let in_flight = Arc::new(Semaphore::new(ENTRIES_IN_FLIGHT));
    let mut held_over = None;
    while let Ok(slot) = in_flight.clone().acquire_owned().await {
        let mut next = match held_over.take() {
            None => pending.recv().await,
            held => held,
        };
        let (mut writes, mut waiters, mut size) = (Vec::new(), Vec::new(), 0);
        while let Some((write, waiter)) = next {
            size += waiter.size;
            if size > ENTRY_BYTES && !writes.is_empty() {
                held_over = Some((write, waiter));
                break;
            }
            writes.push(write);
            waiters.push(waiter);
            next = pending.try_recv().ok();
        }
        if writes.is_empty() {
            return;
        }
        place(&*replicator, writes, waiters, commit_wait, slot).await;
    }
}

/// Offers a batch until it is accepted or all of it has expired. Later writes wait behind
/// it, so a retry never reorders them.
async fn place(
    replicator: &dyn Replicator,
    mut writes: Vec<Write>,
    mut waiters: Vec<Waiter>,
    commit_wait: Duration,
    slot: OwnedSemaphorePermit,
) {
    let too_slow = move || format!("the write was not committed within {commit_wait:?}");
    let mut role = replicator.role();
    while !writes.is_empty() {
        let deadline = Instant::now() + commit_wait;
        match timeout_at(deadline, replicator.submit(&writes)).await {
            Ok(Submission::Accepted(applied)) => {
                tokio::spawn(async move {
                    let outcomes = timeout_at(deadline, applied).await;
                    drop(slot);
                    finish(waiters, outcomes.unwrap_or_else(|_| Err(too_slow())));
                });
                return;
            }
            Ok(Submission::Declined(reason)) => {
                // No election will make a slave take them.
                let (now, hopeless) = (Instant::now(), role.borrow().is_slave());
                let expired = waiters
                    .iter()
                    .take_while(|waiter| hopeless || waiter.deadline <= now)
                    .count();
                writes.drain(..expired);
                for waiter in waiters.drain(..expired) {
                    (waiter.on_result)(Err(WriteError::Unavailable(reason.clone())));
                }
                if !writes.is_empty() {
                    let _ = timeout(RETRY_PAUSE, role.changed()).await;
                }
            }
            Err(_) => return finish(waiters, Err(too_slow())),
        }
    }
}

fn finish(waiters: Vec<Waiter>, outcomes: Result<Vec<Outcome>, String>) {
    let (outcomes, failure) = match outcomes {
        Ok(outcomes) => (outcomes, "the leader gave no result".to_owned()),
        Err(failure) => (Vec::new(), failure),
    };
    let mut outcomes = outcomes.into_iter();
    for waiter in waiters {
        (waiter.on_result)(
            outcomes
                .next()
                .ok_or_else(|| WriteError::Unknown(failure.clone())),
        );
    }
}
