//! The commit log: the one copy of every message, and the log that Raft replicates.
//!
//! An append takes its position at once and is readable from memory; background threads write
//! and sync it. Positions are ordered: start ≤ synced ≤ written ≤ end.
//!
//! Appends, truncations and purges come from one task at a time. Any task may read.

mod files;
mod flush;
mod frame;
mod marks;
mod options;
mod outline;
mod peek;
mod reader;
mod recovery;
mod repair;
mod segment;
mod spare;
mod tail;
#[cfg(test)]
mod tests;
mod walk;
mod writer;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

pub use files::{put_back, saved_committed, saved_start, stored_bytes, stored_frames};
pub use frame::{Boundary, EntryId, Frame, Kind, MAX_PAYLOAD_BYTES, Payload, Position};
pub use options::{Flush, LazyFlush, LogOptions, Pool};
pub use reader::{Extent, Reach};
pub use recovery::{Damaged, give_up_after};
pub use repair::{Replicas, Unmended};
pub use segment::is_damage;
pub use walk::{Step, walk};

use self::flush::{OnDurable, Progress, Syncer};
use self::marks::{Marks, MarksFile};
use self::outline::Outline;
use self::segment::SEGMENT_HEADER_BYTES;
use self::spare::Spare;
use self::tail::Tail;
use self::writer::{Command, Commands};
use super::Directory;
use super::small_file::SmallFile;
use crate::env::{Disk, Fatal, blocking};
use crate::planted;

/// Appends wait while the writer is this far behind, which bounds its queue.
const MAX_UNWRITTEN_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub voted_for: u64,
    /// A quorum has granted it: `voted_for` leads this term.
    pub committed: bool,
}

impl SmallFile for Option<Vote> {
    const MAGIC: [u8; 4] = *b"KVOT";
}

/// An entry on its way into the log. A follower's entries carry the leader's position, which
/// must match: a committed frame lies at the same place on every replica.
#[derive(Clone, Debug)]
pub struct NewEntry {
    pub id: EntryId,
    pub position: Option<Position>,
    pub payload: Payload,
}

pub struct CommitLog {
    dir: Arc<Directory>,
    options: LogOptions,
    spare: Arc<Mutex<Option<Spare>>>,
    inner: Mutex<Inner>,
    commands: Commands,
    progress: watch::Receiver<Progress>,
    committed: Arc<AtomicU64>,
    busy_since: Arc<Mutex<Option<Instant>>>,
    marking_since: Arc<Mutex<Option<Instant>>>,
    replicas: OnceLock<Arc<dyn Replicas>>,
    /// Keeps a repair from writing into a part that is being cut off.
    reshaping: tokio::sync::Mutex<()>,
    fatal: Fatal,
}

struct Inner {
    outline: Outline,
    tail: Tail,
    vote: Option<Vote>,
    indexed: Position,
    /// Counts truncations and purges. A disk read that overlapped one is done again.
    generation: u64,
}

/// Writes the files of an empty log.
pub(super) fn create(disk: &dyn Disk, root: &Path) -> io::Result<()> {
    MarksFile::open(disk, root)?.save(Marks::default())?;
    None::<Vote>.replace(disk, &root.join("vote"))?;
    Boundary::default().replace(disk, &root.join("start"))
}

/// How far recovery would know the log to have been synced.
#[cfg(test)]
pub fn synced_mark(dir: &Directory) -> io::Result<Position> {
    let marks = MarksFile::open(&*dir.disk, &dir.layout.root)?;
    Ok(marks.saved.unwrap_or_default().synced)
}

fn stopped<E>(_: E) -> io::Error {
    io::Error::other("the commit log has stopped")
}

impl CommitLog {
    /// Recovers the log and starts its writer. `checkpoint` is a position that is known to
    /// have been synced. Blocks.
    pub fn open(
        dir: Arc<Directory>,
        options: LogOptions,
        checkpoint: Position,
        fatal: Fatal,
    ) -> io::Result<Arc<Self>> {
        let vote = Option::<Vote>::read(&*dir.disk, &dir.path("vote"))?;
        let vote = vote.filter(|_| !planted::bug("forget-vote"));
        let recovery::Recovered {
            outline,
            marks,
            indexed,
        } = recovery::recover(&dir, checkpoint)?;
        let end = outline.end.position;
        let committed = Arc::new(AtomicU64::new(marks.saved.unwrap_or_default().committed.0));
        let syncer = Arc::new(Syncer::new(dir.clone(), end, marks, committed.clone()));
        let progress = syncer.progress.subscribe();
        let (spare, busy_since, marking_since) = Default::default();
        let setup = writer::Setup {
            dir: dir.clone(),
            options,
            syncer,
            spare: Arc::clone(&spare),
            busy_since: Arc::clone(&busy_since),
            marking_since: Arc::clone(&marking_since),
        };
        let commands = writer::start(setup, outline.segments.last().copied(), fatal.clone())?;
        let inner = Inner {
            outline,
            tail: Tail::default(),
            vote,
            indexed,
            generation: 0,
        };
        Ok(Arc::new(Self {
            dir,
            options,
            spare,
            inner: Mutex::new(inner),
            commands,
            progress,
            committed,
            busy_since,
            marking_since,
            replicas: OnceLock::new(),
            reshaping: tokio::sync::Mutex::default(),
            fatal,
        }))
    }

    pub fn start(&self) -> Boundary {
        self.inner.lock().outline.start
    }

    pub fn end(&self) -> Boundary {
        self.inner.lock().outline.end
    }

    /// Where the segment that is being written begins.
    pub fn newest_segment(&self) -> Position {
        self.inner
            .lock()
            .outline
            .segments
            .last()
            .copied()
            .unwrap_or_default()
    }

    /// How long the writer has been at its present write or sync.
    pub fn busy_for(&self) -> Duration {
        self.busy_since
            .lock()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The same, or how long the marks, which may be on another disk, have been waiting for theirs.
    pub fn stuck_for(&self) -> Duration {
        let marking = self.marking_since.lock().map(|since| since.elapsed());
        self.busy_for().max(marking.unwrap_or_default())
    }

    /// The id of the first entry, found without reading it.
    pub fn first_id(&self) -> Option<EntryId> {
        let outline = &self.inner.lock().outline;
        let index = outline.first_index();
        let term = outline.landmark_for(index)?.id.term;
        Some(EntryId { term, index })
    }

    /// The last entry of each term but the newest.
    pub fn term_ends(&self) -> Vec<EntryId> {
        self.inner.lock().outline.term_ends()
    }

    pub fn vote(&self) -> Option<Vote> {
        self.inner.lock().vote
    }

    /// How far the log is known to be committed. After a restart this may lag.
    pub fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::Relaxed))
    }

    pub fn mark_committed(&self, position: Position) {
        self.committed.fetch_max(position.0, Ordering::Relaxed);
    }

    /// Queues entries for writing and returns the last one's frame, without waiting for the
    /// disk. `on_durable` runs once they are synced, and never otherwise.
    pub async fn append(
        &self,
        entries: impl IntoIterator<Item = NewEntry>,
        on_durable: Option<OnDurable>,
    ) -> io::Result<Option<Frame>> {
        self.wait_written(self.written_for_room()).await?;
        let written = self.written();

        let mut inner = self.inner.lock();
        let (mut commands, mut last) = (Vec::new(), None);
        let mut outcome = Ok(());
        for NewEntry {
            id,
            position,
            payload,
        } in entries
        {
            let position = position.unwrap_or(inner.outline.end.position);
            let frame = Frame {
                id,
                position,
                payload,
            };
            outcome = inner.outline.check_continues(&frame);
            if outcome.is_err() {
                break;
            }
            let starts_segment = inner.outline.segments.last().is_none_or(|&base| {
                SEGMENT_HEADER_BYTES + (frame.end().position - base) > self.options.segment_bytes
                    || self.dir.log_dirs.is_closed(base.0)
            });
            inner.outline.extend(&frame, starts_segment);
            inner.tail.push(frame.clone(), written, self.committed());
            last = Some(frame.clone());
            commands.push(Command::Append {
                frame,
                starts_segment,
            });
        }
        commands.extend(on_durable.filter(|_| outcome.is_ok()).map(Command::Notify));
        self.commands.send(commands).map_err(stopped)?;
        outcome.map(|()| last)
    }

    /// How far the log must be written for an append not to wait.
    fn written_for_room(&self) -> Position {
        let room = (self.options.pool).map_or(MAX_UNWRITTEN_BYTES, |pool| pool.capacity_bytes);
        Position(self.end().position.0.saturating_sub(room))
    }

    pub fn has_room(&self) -> bool {
        self.written() >= self.written_for_room()
    }

    /// Whether appends wait in memory for more to come.
    pub fn is_pooled(&self) -> bool {
        self.options.pool.is_some()
    }

    /// Has what is pooled written now.
    pub fn hurry(&self) {
        if self.is_pooled() {
            let _ = self.commands.send(vec![Command::Hurry]);
        }
    }

    pub fn written(&self) -> Position {
        self.progress.borrow().written
    }

    pub fn synced(&self) -> Position {
        self.progress.borrow().synced
    }

    pub async fn wait_written(&self, position: Position) -> io::Result<()> {
        self.wait_for(|progress| progress.written >= position).await
    }

    /// Waits for the log's own next syncs, where `sync_to` asks for one.
    pub async fn wait_synced(&self, position: Position) -> io::Result<()> {
        self.wait_for(|progress| progress.synced >= position).await
    }

    async fn wait_for(&self, reached: impl FnMut(&Progress) -> bool) -> io::Result<()> {
        self.progress
            .clone()
            .wait_for(reached)
            .await
            .map(drop)
            .map_err(stopped)
    }

    /// Returns once everything up to `position`, which has been appended, is durable.
    pub async fn sync_to(&self, position: Position) -> io::Result<()> {
        if self.progress.borrow().synced >= position {
            return Ok(());
        }
        self.run(None).await
    }

    pub async fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.run(Some(Command::SaveVote(Some(vote)))).await?;
        self.inner.lock().vote = Some(vote);
        Ok(())
    }

    /// Durably removes the entries from `index` on.
    pub async fn truncate(&self, index: u64) -> io::Result<()> {
        if index >= self.end().next_index() {
            return Ok(());
        }
        let end = self.boundary_before(index).await?;
        let _reshaping = self.reshaping.lock().await;
        let command = {
            let mut inner = self.inner.lock();
            inner.generation += 1;
            inner.tail.retain(|frame| frame.position < end.position);
            Command::Truncate {
                end: end.position,
                emptied: inner.outline.cut_back(end),
                last: inner.outline.segments.last().copied(),
            }
        };
        self.run(Some(command)).await
    }

    /// Removes the entries before `start`, which is committed. A log that does not pass through
    /// `start` is emptied, and resumes there.
    pub async fn purge(&self, start: Boundary) -> io::Result<()> {
        let _reshaping = self.reshaping.lock().await;
        let (old_start, restart, emptied) = {
            let mut inner = self.inner.lock();
            let old_start = inner.outline.start;
            if start.next_index() <= old_start.next_index() {
                return Ok(());
            }
            inner.generation += 1;
            inner
                .tail
                .retain(|frame| frame.id.index >= start.next_index());
            let emptied = inner.outline.cut_front(start);
            (old_start, inner.outline.segments.is_empty(), emptied)
        };
        if restart {
            // Entries that were never committed may reach past the new start, so they go first.
            self.run(Some(Command::Truncate {
                end: old_start.position,
                last: None,
                emptied,
            }))
            .await?;
            return self.run(Some(Command::Purge { start, restart })).await;
        }
        // Raft sends no heartbeat while it waits for this call, so the disk work goes on behind it.
        // The base anchor is durable already, and the next start repeats a purge that was lost.
        let (dir, moved) = (
            self.dir.clone(),
            self.run(Some(Command::Purge { start, restart })),
        );
        tokio::spawn(async move {
            if moved.await.is_err() {
                return;
            }
            let removed = blocking(move || {
                emptied
                    .into_iter()
                    .try_for_each(|base| segment::remove(&dir, base))
            });
            if let Err(error) = removed.await {
                tracing::error!("cannot delete an expired segment: {error}");
            }
        });
        Ok(())
    }

    /// Where the entry `index` starts, or the nearer end of the log.
    pub async fn boundary_before(&self, index: u64) -> io::Result<Boundary> {
        if index >= self.end().next_index() {
            return Ok(self.end());
        }
        let previous = self.read(index.saturating_sub(1)..index, 0).await?;
        Ok(previous.first().map_or(self.start(), Frame::end))
    }

    /// Saves where entries lie up to `upto`, which is committed and synced, so that recovery
    /// need not scan them. Blocks.
    pub fn save_indexes(&self, upto: Boundary) -> io::Result<()> {
        let indexes = {
            let inner = self.inner.lock();
            inner
                .outline
                .indexes(self.dir.store_id, inner.indexed, upto)
        };
        for index in indexes {
            let Some(first) = index.landmarks.first() else {
                continue;
            };
            // Unsynced: recovery scans past an index that did not survive.
            let file =
                self.dir
                    .disk
                    .open_writable(&segment::path(&self.dir, first.position, "idx"))?;
            file.cut(0)?;
            file.write_at(&[&index.to_bytes()], 0)?;
        }
        self.inner.lock().indexed = upto.position;
        Ok(())
    }

    /// Syncs everything and waits for the writer to end.
    pub async fn close(&self) {
        let _ = self.commands.send(vec![Command::Stop]);
        let mut progress = self.progress.clone();
        while progress.changed().await.is_ok() {}
    }

    /// Queues the command at once. The future resolves when it is durable.
    fn run(&self, command: Option<Command>) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, durable) = oneshot::channel();
        let notify = Command::Notify(Box::new(move || {
            let _ = done.send(());
        }));
        let commands = command.into_iter().chain([notify]).collect();
        // If the writer is gone, so is `done`.
        let _ = self.commands.send(commands);
        async { durable.await.map_err(stopped) }
    }
}
