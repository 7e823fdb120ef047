//! Checkpoints (`state/<index>.ckpt`), each of which spares a restart the replay before it.
//!
//! Invariant: the log and the consume queues are synced past a checkpoint before it appears.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::anchor::read_base;
use super::{Image, Machine};
use crate::env::blocking;
use crate::store::Directory;
use crate::store::log::{self, Boundary, Position};
use crate::store::queue::ConsumeQueues;
use crate::store::small_file::{SmallFile, list_numbered, numbered};

const CHECKPOINTS_KEPT: usize = 2;
const MIN_SLOTS_PER_WRITE: usize = 1 << 16;
const MAX_SLOTS_PER_WRITE: usize = 1 << 20;
// Each queue that has grown costs a write of its file, and at a checkpoint a page on disk. These
// keep that cost per message from growing with the number of queues.
const SLOTS_PER_QUEUE_WRITE: usize = 64;
const QUEUES_PER_CHECKPOINT_SPAN: usize = 2500;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct CheckpointPolicy {
    pub interval: Duration,
    pub log_bytes: u64,
}

pub struct StateFiles {
    /// Where the newest checkpoint, or the base anchor, stands.
    pub(super) saved: Boundary,
    /// A trim point whose anchor could not be read.
    pub(super) lost_anchor: Option<Boundary>,
}

impl StateFiles {
    pub fn at(saved: Boundary) -> Self {
        Self {
            saved,
            lost_anchor: None,
        }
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

fn checkpoints(dir: &Directory) -> io::Result<Vec<u64>> {
    list_numbered(&*dir.disk, &dir.path("state"), "ckpt")
}

pub(super) fn remove_checkpoints(dir: &Directory, kept: usize) -> io::Result<()> {
    checkpoints(dir)?
        .iter()
        .rev()
        .skip(kept)
        .try_for_each(|&old| dir.disk.remove(&checkpoint_path(dir, old)))
}

/// Lets the next start cut the log at `position`. Safe only once another copy of the rest is
/// certain.
pub async fn give_up_log_after(dir: Arc<Directory>, position: Position) -> io::Result<()> {
    blocking(move || {
        for path in checkpoints(&dir)?
            .into_iter()
            .map(|index| checkpoint_path(&dir, index))
        {
            if !Image::read(&*dir.disk, &path).is_ok_and(|image| image.end.position <= position) {
                dir.disk.remove(&path)?;
            }
        }
        dir.disk.sync_dir(&dir.path("state"))?;
        log::give_up_after(&dir, position)
    })
    .await
}

/// Finds the newest state whose consume queues are whole. Replay rebuilds the rest.
pub fn restore(dir: &Directory, queues: &ConsumeQueues) -> io::Result<Restored> {
    dir.disk.create_dir(&dir.path("state"))?;
    // The log is about to be purged up to the base, whose rename a kill may have left unsynced.
    dir.disk.sync_dir(&dir.path("state"))?;
    let base = read_base(dir)?.unwrap_or_default();
    let mut restored = Restored {
        base: base.end,
        image: base,
        synced: Position::default(),
    };
    let after_base = checkpoints(dir)?
        .into_iter()
        .filter(|&index| index >= restored.base.next_index());
    for index in after_base.rev().collect::<Vec<_>>() {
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
            Ok(image) => {
                restored.image = image;
                break;
            }

            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
            Err(error) => {
                tracing::warn!("replaying the log from before checkpoint {index}: {error}")
            }
        }
    }
    Ok(restored)
}

impl Machine {
    /// Writes slots, checkpoints and anchors as the log grows. Returns only if that fails.
    pub async fn keep_files(self: Arc<Self>, policy: CheckpointPolicy) -> io::Error {
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(POLL_INTERVAL.min(policy.interval)).await;
            let saved = self.files.lock().await.saved;
            let grown = self.view().end.position - saved.position;
            let spans = 1 + (self.queues.grown() / QUEUES_PER_CHECKPOINT_SPAN) as u64;
            let done = if grown >= policy.log_bytes * spans || last.elapsed() >= policy.interval {
                last = Instant::now();
                self.checkpoint().await
            } else if self.queues.unwritten() >= self.slots_per_write() {
                self.write_slots().await
            } else {
                Ok(())
            };
            if let Err(error) = done.and(self.follow_trim().await) {
                return error;
            }
        }
    }

    pub(super) fn slots_per_write(&self) -> usize {
        (self.queues.grown() * SLOTS_PER_QUEUE_WRITE)
            .clamp(MIN_SLOTS_PER_WRITE, MAX_SLOTS_PER_WRITE)
    }

    pub(super) async fn write_slots(self: &Arc<Self>) -> io::Result<()> {
        self.with_files(|machine, _| machine.save_anchors().and_then(|()| machine.queues.write()))
            .await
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
            machine.save_anchors()?;
            machine.queues.sync()?;
            machine.log.save_indexes(image.end)?;
            image.replace(&*dir.disk, &checkpoint_path(dir, image.index()))?;
            files.saved = image.end;

            remove_checkpoints(dir, CHECKPOINTS_KEPT)?;
            let live: BTreeSet<_> = image.state.topics.values().map(|topic| topic.id).collect();
            let deleted = |id| id < image.state.next_topic_id && !live.contains(&id);
            machine.queues.remove_topics(deleted)
        })
        .await
    }

    pub(super) async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut StateFiles) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (machine, mut files) = (self.clone(), self.files.clone().lock_owned().await);
        blocking(move || work(&machine, &mut files)).await
    }
}
