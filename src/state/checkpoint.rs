//! State files. A checkpoint (`state/<index>.ckpt`) spares a restart the replay before it.
//! The base anchor (`state/base`) is the state at the start of a log that has been purged.
//!
//! Invariant: the log and the consume queues are synced past a checkpoint before it appears.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Image, Machine};
use crate::env::blocking;
use crate::store::Directory;
use crate::store::log::{Boundary, Position};
use crate::store::queue::ConsumeQueues;
use crate::store::small_file::{SmallFile, list_numbered, numbered};

const CHECKPOINTS_KEPT: usize = 2;
const SLOTS_PER_WRITE: usize = 1 << 16;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct CheckpointPolicy {
    pub interval: Duration,
    pub log_bytes: u64,
}

pub struct StateFiles {
    /// Where the newest checkpoint, or the base anchor, stands.
    saved: Boundary,
}

impl StateFiles {
    pub fn at(saved: Boundary) -> Self {
        Self { saved }
    }
}

pub struct Restored {
    pub image: Image,
    pub base: Boundary,
    /// The log was synced at least this far.
    pub synced: Position,
}

fn checkpoint_path(dir: &Directory, index: u64) -> PathBuf {
    dir.path("state").join(numbered(index, "ckpt"))
}

fn base_path(dir: &Directory) -> PathBuf {
    dir.path("state").join("base")
}

fn checkpoints(dir: &Directory) -> io::Result<Vec<u64>> {
    list_numbered(&*dir.disk, &dir.path("state"), "ckpt")
}

fn read_base(dir: &Directory) -> io::Result<Option<Image>> {
    match Image::read(&*dir.disk, &base_path(dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Finds the newest state whose consume queues are whole. Replay rebuilds the rest.
pub fn restore(dir: &Directory, queues: &ConsumeQueues) -> io::Result<Restored> {
    dir.disk.create_dir(&dir.path("state"))?;
    let base = read_base(dir)?.unwrap_or_default();
    let mut restored = Restored {
        base: base.end,
        image: base,
        synced: Position::default(),
    };
    for index in checkpoints(dir)?.into_iter().rev() {
        let checked =
            Image::read(&*dir.disk, &checkpoint_path(dir, index)).and_then(|mut image| {
                restored.synced = restored.synced.max(image.end.position);
                image.floors.extend(&restored.image.floors);
                let mut ends = image.state.queue_ends();
                ends.try_for_each(|(queue, end)| queues.check(queue, image.floor(queue)..end))?;
                drop(ends);
                Ok(image)
            });
        match checked {
            Ok(image) if image.end.next_index() > restored.base.next_index() => {
                restored.image = image;
                break;
            }
            Ok(_) => break,
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
            Err(error) => {
                tracing::warn!("replaying the log from before checkpoint {index}: {error}")
            }
        }
    }
    Ok(restored)
}

impl Machine {
    /// Writes slots and checkpoints as the log grows. Returns only if that fails.
    pub async fn keep_files(self: Arc<Self>, policy: CheckpointPolicy) -> io::Error {
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(POLL_INTERVAL.min(policy.interval)).await;
            let saved = self.files.lock().await.saved;
            let grown = self.view().end.position - saved.position;
            let done = if grown >= policy.log_bytes || last.elapsed() >= policy.interval {
                last = Instant::now();
                self.checkpoint().await
            } else if self.queues.unwritten() >= SLOTS_PER_WRITE {
                self.write_slots().await
            } else {
                Ok(())
            };
            if let Err(error) = done {
                return error;
            }
        }
    }

    pub(super) async fn write_slots(self: &Arc<Self>) -> io::Result<()> {
        self.with_files(|machine, _| machine.queues.write()).await
    }

    pub async fn checkpoint(self: &Arc<Self>) -> io::Result<()> {
        let image = self.view().clone();
        // Commit does not wait for this node's disk, so the state can be ahead of it.
        self.log.sync_to(image.end.position).await?;
        self.with_files(move |machine, files| {
            if image.end.next_index() <= files.saved.next_index() {
                return Ok(());
            }
            let dir = &machine.dir;
            machine.queues.sync()?;
            machine.log.save_indexes(image.end)?;
            image.replace(
                &*dir.disk,
                &checkpoint_path(dir, image.end.next_index() - 1),
            )?;
            files.saved = image.end;

            for &old in checkpoints(dir)?.iter().rev().skip(CHECKPOINTS_KEPT) {
                dir.disk.remove(&checkpoint_path(dir, old))?;
            }
            let live: BTreeSet<_> = image.state.topics.values().map(|topic| topic.id).collect();
            let deleted = |id| id < image.state.next_topic_id && !live.contains(&id);
            machine.queues.remove_topics(deleted)
        })
        .await
    }

    pub async fn base_anchor(self: &Arc<Self>) -> io::Result<Option<Image>> {
        self.with_files(|machine, _| read_base(&machine.dir)).await
    }

    /// Makes the present state the base anchor, so that the log before it may be purged.
    pub async fn anchor_here(self: &Arc<Self>) -> io::Result<Image> {
        let anchor = self.view().clone().into_anchor();
        self.with_files(move |machine, _| {
            anchor.replace(&*machine.dir.disk, &base_path(&machine.dir))?;
            machine.image.write().floors = anchor.floors.clone();
            Ok(anchor)
        })
        .await
    }

    /// Replaces the state with a peer's base anchor, which is ahead of it. Apply is idle.
    pub async fn install(self: &Arc<Self>, anchor: Image) -> io::Result<()> {
        self.with_files(move |machine, files| {
            let dir = &machine.dir;
            anchor.replace(&*dir.disk, &base_path(dir))?;
            files.saved = anchor.end;
            *machine.image.write() = anchor;
            for old in checkpoints(dir)? {
                dir.disk.remove(&checkpoint_path(dir, old))?;
            }
            machine.queues.remove_topics(|_| true)
        })
        .await?;
        self.announce();
        self.wake_all_readers();
        Ok(())
    }

    async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut StateFiles) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (machine, mut files) = (self.clone(), self.files.clone().lock_owned().await);
        blocking(move || work(&machine, &mut files)).await
    }
}
