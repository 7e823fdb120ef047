//! Gathers writes into entries, and sheds the sends that it cannot get to.
//!
//! An idle broker sends each write alone; under load, whatever
//! queued while the last entries were being synced makes up the next one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::backlog::{Backlog, Batch, Line, Waiter, WriteResult};
use super::{Doubt, Gate, Overload, Replicator, Submission, WriteError};
use crate::protocol::message::record::Head;
use crate::state::{Operation, Outcome, Write};

/// What a waiting write costs beyond its own bytes.
const WRITE_OVERHEAD_BYTES: usize = 256;
const OTHER_WRITES_BYTES: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The least time that an accepted entry gets to commit.
pub(super) const MIN_COMMIT_WAIT: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug)]
pub struct BatcherOptions {
    /// Of sends, like the next two.
    pub max_pending_bytes: usize,
    pub max_queued: usize,
    /// `None` never sheds for waiting.
    pub max_queue_time: Option<Duration>,
    /// How long a write is held while no leader takes it.
    pub leader_wait: Duration,
    /// How long the log may take over an entry before it has an answer of its own.
    pub log_wait: Duration,
}

pub struct Batcher {
    shared: Arc<Shared>,
    sends: Gate,
    others: Gate,
    _stop_on_drop: DropGuard,
}

struct Shared {
    replicator: Arc<dyn Replicator>,
    options: BatcherOptions,
    commit_wait: Duration,
    backlog: Mutex<Backlog>,
    ready: Notify,
}

/// Counts as an entry in flight until it is dropped.
struct InFlight {
    shared: Arc<Shared>,
    writes: usize,
    since: Instant,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut backlog = self.shared.backlog.lock();
        backlog.landed(self.writes, self.since.elapsed());
        if backlog.next_due().is_some() {
            self.shared.ready.notify_one();
        }
    }
}

impl Batcher {
    pub fn start(replicator: Arc<dyn Replicator>, options: BatcherOptions) -> Self {
        let commit_wait = (options.leader_wait.max(options.log_wait)).max(MIN_COMMIT_WAIT);
        let shared = Arc::new(Shared {
            replicator,
            options,
            commit_wait,
            backlog: Mutex::default(),
            ready: Notify::new(),
        });
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(shared.clone().run()));
        if let Some(limit) = options.max_queue_time {
            let shed = shared.clone().shed(limit);
            tokio::spawn(stop.clone().run_until_cancelled_owned(shed));
        }
        Self {
            shared,
            // Shorter than a wait in the queue, or shedding would make room just in time, and a
            // stall would hold the sender's connection up over and over.
            sends: Gate::new(
                options.max_pending_bytes,
                options.max_queue_time.map(|it| it / 2),
            ),
            others: Gate::new(OTHER_WRITES_BYTES, Some(commit_wait)),
            _stop_on_drop: stop.drop_guard(),
        }
    }

    /// Returns once the send is queued behind all earlier ones to its queue, or refused. That waits
    /// while the byte budget is spent. `on_result` must not block.
    pub async fn enqueue_send(
        &self,
        write: Write,
        on_result: impl FnOnce(WriteResult) + Send + 'static,
    ) {
        self.join(Line::Sends, write, Box::new(on_result)).await;
    }

    /// The same for any other write. It may overtake sends, and they it.
    pub async fn enqueue(
        &self,
        write: Write,
        on_result: impl FnOnce(WriteResult) + Send + 'static,
    ) {
        self.join(Line::Others, write, Box::new(on_result)).await;
    }

    /// How many sends are queued, and for how long the first has been.
    pub fn waiting_sends(&self) -> (usize, Duration) {
        let backlog = self.shared.backlog.lock();
        (backlog.sends(), backlog.longest_send_wait())
    }

    pub async fn write(&self, write: impl Into<Write>) -> WriteResult {
        let (done, result) = oneshot::channel();
        self.enqueue(write.into(), |result| drop(done.send(result)))
            .await;
        let stopped = |_| Err(WriteError::Unknown("the broker is stopping".into()));
        result.await.unwrap_or_else(stopped)
    }

    async fn join(&self, line: Line, write: Write, on_result: Box<dyn FnOnce(WriteResult) + Send>) {
        let options = &self.shared.options;
        let (gate, full, queue) = match line {
            Line::Sends => (
                &self.sends,
                Overload::SendBytes(options.max_pending_bytes),
                plain_queue(&write),
            ),
            Line::Others => (&self.others, Overload::OtherBytes(OTHER_WRITES_BYTES), None),
        };
        let size = write.size();
        let Some(permit) = gate.enter(size + WRITE_OVERHEAD_BYTES).await else {
            return on_result(Err(WriteError::Busy(full)));
        };
        let mut backlog = self.shared.backlog.lock();
        if line == Line::Sends && backlog.sends() >= options.max_queued {
            drop(backlog);
            return on_result(Err(WriteError::Busy(Overload::Sends(options.max_queued))));
        }
        let waiter = Waiter {
            size,
            queue,
            since: Instant::now(),
            on_result,
            _budget: permit,
        };
        if backlog.push(line, write, waiter) {
            self.shared.ready.notify_one();
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        loop {
            let (batch, due) = {
                let mut backlog = self.backlog.lock();
                (backlog.next_batch(), backlog.next_due())
            };
            match (batch, due) {
                (Some(batch), _) => {
                    let slot = InFlight {
                        shared: self.clone(),
                        writes: batch.writes.len(),
                        since: Instant::now(),
                    };
                    self.place(batch, slot).await;
                }
                (None, Some(due)) => drop(timeout_at(due, self.ready.notified()).await),
                (None, None) => self.ready.notified().await,
            }
        }
    }

    async fn shed(self: Arc<Self>, limit: Duration) {
        loop {
            let (overdue, next) = self.backlog.lock().take_overdue(limit);
            for waiter in overdue {
                (waiter.on_result)(Err(WriteError::Busy(Overload::Waited(limit))));
            }
            sleep_until(next).await;
        }
    }

    /// Offers a batch until it is accepted or all of it has expired. Later writes wait behind
    /// it, so a retry never reorders them.
    async fn place(&self, mut batch: Batch, slot: InFlight) {
        let commit_wait = self.commit_wait;
        let too_slow = move || format!("the write was not committed within {commit_wait:?}").into();
        let mut role = self.replicator.role();
        while !batch.writes.is_empty() {
            let deadline = Instant::now() + commit_wait;
            match timeout_at(deadline, self.replicator.submit(&batch.writes)).await {
                Ok(Submission::Accepted(applied)) => {
                    let waiters = batch.waiters;
                    tokio::spawn(async move {
                        let outcomes = timeout_at(deadline, applied).await;
                        drop(slot);
                        finish(waiters, outcomes.unwrap_or_else(|_| Err(too_slow())));
                    });
                    return;
                }
                Ok(Submission::Declined(reason)) => {
                    self.backlog.lock().last_leaderless = Some(Instant::now());
                    // No election will make a slave take them.
                    let hopeless = role.borrow().is_slave();
                    let offered = std::mem::take(&mut batch);
                    for (write, waiter) in offered.writes.into_iter().zip(offered.waiters) {
                        if hopeless || waiter.since.elapsed() >= self.options.leader_wait {
                            (waiter.on_result)(Err(WriteError::Unavailable(reason.clone())));
                        } else {
                            batch.writes.push(write);
                            batch.waiters.push(waiter);
                        }
                    }
                    if !batch.writes.is_empty() {
                        let _ = timeout(RETRY_PAUSE, role.changed()).await;
                    }
                }
                Err(_) => return finish(batch.waiters, Err(too_slow())),
            }
        }
    }
}

/// Two queues that get the same number merely stay interleaved.
fn plain_queue(write: &Write) -> Option<u64> {
    let Operation::Append = write.operation else {
        return None;
    };
    let head = Head::parse(&write.records).ok()?;
    let topic = head
        .topic(write.records.get(head.topic_at as usize..)?)
        .ok()?;
    Some(xxh3_64_with_seed(topic.as_bytes(), head.queue_id.into()))
}

fn finish(waiters: Vec<Waiter>, outcomes: Result<Vec<Outcome>, Doubt>) {
    let (outcomes, synced, failure) = match outcomes {
        Ok(outcomes) => (outcomes, true, None),
        Err(Doubt::Unsynced(outcomes)) => (outcomes, false, None),
        Err(Doubt::Unknown(failure)) => (Vec::new(), false, Some(failure)),
    };
    let failure = failure.as_deref().unwrap_or("the leader gave no result");
    let mut outcomes = outcomes.into_iter();
    for waiter in waiters {
        (waiter.on_result)(match outcomes.next() {
            Some(outcome) if synced => Ok(outcome),
            Some(outcome) => Err(WriteError::Unsynced(outcome)),
            None => Err(WriteError::Unknown(failure.into())),
        });
    }
}
