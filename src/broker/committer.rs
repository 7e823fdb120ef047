//! Takes consumer offsets to the log.
//!
//! Every commit passes through one map and one task, so the last to arrive is the one that
//! stays. A commit that awaits a reply is written at once. The others are gathered for a
//! moment: losing them to a crash means redelivery, never loss.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::catalog::{QueueName, find_group};
use super::{Broker, forbidden, stopping};
use crate::protocol::Refusal;
use crate::state::{OffsetCommit, Operation};
use crate::store::queue::QueueKey;

const GATHER_TIME: Duration = Duration::from_millis(100);
const COMMITS_PER_OPERATION: usize = 512;
const MAX_STORED_OFFSETS: usize = 1_000_000;

pub fn check_room_for_offset(stored: usize) -> Result<(), Refusal> {
    match stored < MAX_STORED_OFFSETS {
        true => Ok(()),
        false => Err(forbidden(format!(
            "the broker has reached its limit of {MAX_STORED_OFFSETS} consumer offsets"
        ))),
    }
}

type Waiter = oneshot::Sender<Result<(), Refusal>>;

#[derive(Default)]
pub struct Committer {
    pending: Mutex<Pending>,
    awaited: Notify,
}

#[derive(Default)]
struct Pending {
    commits: BTreeMap<(String, QueueKey), OffsetCommit>,
    waiters: Vec<Waiter>,
    writing: bool,
}

impl Broker {
    /// Queues a commit that nobody waits for.
    pub(super) fn note_offset(
        &self,
        group: &str,
        queue: &QueueName,
        offset: u64,
    ) -> Result<(), Refusal> {
        self.queue_offset(group, queue, offset, None)
    }

    /// Queues a commit now. The future resolves when it is committed.
    pub(super) fn commit_offset(
        &self,
        group: &str,
        queue: &QueueName,
        offset: u64,
    ) -> Result<impl Future<Output = Result<(), Refusal>> + use<>, Refusal> {
        let (waiter, committed) = oneshot::channel();
        self.queue_offset(group, queue, offset, Some(waiter))?;
        self.committer.awaited.notify_one();
        Ok(async move { committed.await.unwrap_or_else(|_| Err(stopping())) })
    }

    fn queue_offset(
        &self,
        group: &str,
        name: &QueueName,
        offset: u64,
        waiter: Option<Waiter>,
    ) -> Result<(), Refusal> {
        let mut pending = self.committer.pending.lock();
        let image = self.machine.view();
        if !self.is_slave() {
            find_group(&image.state, group)?;
        }
        let key = (group.to_owned(), name.find(&image)?.key);
        let stored = image.state.offsets.get(&key).map(|it| it.offset);
        if stored.is_none() {
            check_room_for_offset(image.state.offsets.len() + pending.commits.len())?;
        }
        // Idle consumers repeat their offsets for ever, which must not grow the log.
        if waiter.is_none()
            && stored == Some(offset)
            && !pending.writing
            && !pending.commits.contains_key(&key)
        {
            return Ok(());
        }
        let commit = OffsetCommit {
            group: group.to_owned(),
            topic: name.topic.clone(),
            queue: key.1,
            offset,
            reset_serial: image.state.reset_serial,
        };
        pending.commits.insert(key, commit);
        pending.waiters.extend(waiter);
        Ok(())
    }

    /// Waits until the commits that this node has taken so far are written, or have failed.
    pub(super) async fn settle_offsets(&self) {
        let (waiter, settled) = oneshot::channel();
        {
            let mut pending = self.committer.pending.lock();
            if pending.commits.is_empty() && !pending.writing {
                return;
            }
            pending.waiters.push(waiter);
        }
        self.committer.awaited.notify_one();
        let _ = settled.await;
    }

    pub(super) async fn commit_offsets(self: Arc<Self>) {
        loop {
            let _ = timeout(GATHER_TIME, self.committer.awaited.notified()).await;
            self.flush_offsets().await;
        }
    }

    /// Failed commits are not tried again: by then another node may have taken newer ones.
    pub(super) async fn flush_offsets(&self) {
        let Pending {
            commits, waiters, ..
        } = {
            let mut pending = self.committer.pending.lock();
            let writing = !pending.commits.is_empty();
            std::mem::replace(
                &mut *pending,
                Pending {
                    writing,
                    ..Pending::default()
                },
            )
        };
        let commits: Vec<_> = commits.into_values().collect();
        let write = |chunk: &[OffsetCommit]| self.change(Operation::CommitOffsets(chunk.to_vec()));
        let result = match self.is_slave() {
            true => self.keep_offsets(commits).await,
            false => try_join_all(commits.chunks(COMMITS_PER_OPERATION).map(write))
                .await
                .map(drop),
        };
        self.committer.pending.lock().writing = false;
        for waiter in waiters {
            let _ = waiter.send(result.clone());
        }
    }
}
