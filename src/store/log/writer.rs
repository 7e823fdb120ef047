//! The thread that changes the log's files: one write and one sync for each group of appends.
//!
//! Votes, truncations and purges share the queue with appends, because Raft needs all of them
//! on disk in order. The first failure stops the writer and the node: a failed sync is never
//! retried, since the kernel may have dropped the pages.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::frame::{Boundary, Frame, Position};
use super::marks::{Marks, MarksFile};
use super::segment::{self, Segment};
use super::{Flush, Vote};
use crate::planted;
use crate::store::Directory;
use crate::store::small_file::SmallFile;

const MARK_INTERVAL: Duration = Duration::from_millis(100);

/// Called once the command and all before it are durable; dropped if they fail.
pub type OnDurable = Box<dyn FnOnce() + Send>;

pub enum Command {
    Append {
        frame: Frame,
        starts_segment: bool,
    },
    Notify(OnDurable),
    SaveVote(Option<Vote>),
    /// `last` is the segment that ends the log afterwards.
    Truncate {
        end: Position,
        last: Option<Position>,
        emptied: Vec<Position>,
    },
    /// Moves the start of the log. `restart` says that the log is empty and resumes there.
    Purge {
        start: Boundary,
        restart: bool,
    },
    Stop,
}

/// `synced` ≤ `written` ≤ the end of the log.
#[derive(Clone, Copy)]
pub struct Progress {
    pub written: Position,
    pub synced: Position,
}

pub struct Writer {
    pub dir: Arc<Directory>,
    pub flush: Flush,
    pub active: Option<Segment>,
    pub marks: MarksFile,
    pub committed: Arc<AtomicU64>,
    /// When the work in hand began.
    pub busy_since: Arc<Mutex<Option<Instant>>>,
    pub progress: watch::Sender<Progress>,
}

impl Writer {
    pub fn run(&mut self, commands: &Receiver<Vec<Command>>) -> io::Result<()> {
        let (mut last_sync, mut last_mark) = (Instant::now(), Instant::now());
        let sync_interval = match self.flush {
            Flush::EveryGroup => Duration::ZERO,
            Flush::Every(interval) => interval,
        };
        let tick = match self.flush {
            Flush::EveryGroup => MARK_INTERVAL,
            Flush::Every(interval) => interval.min(MARK_INTERVAL),
        };
        loop {
            *self.busy_since.lock() = None;
            let mut group = match commands.recv_timeout(tick) {
                Ok(first) => first,
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => vec![Command::Stop],
            };
            *self.busy_since.lock() = Some(Instant::now());
            group.extend(commands.try_iter().flatten());
            let stop = group.iter().any(|command| matches!(command, Command::Stop));
            self.step(group)?;
            if stop || last_sync.elapsed() >= sync_interval {
                self.sync()?;
                last_sync = Instant::now();
            }
            if stop || last_mark.elapsed() >= MARK_INTERVAL {
                self.save_marks(self.progress().synced)?;
                last_mark = Instant::now();
            }
            if stop {
                return Ok(());
            }
        }
    }

    fn step(&mut self, group: Vec<Command>) -> io::Result<()> {
        let mut frames = Vec::new();
        let mut waiting = Vec::new();
        for command in group {
            if !matches!(
                command,
                Command::Append {
                    starts_segment: false,
                    ..
                } | Command::Notify(_)
            ) {
                self.write(&mut frames)?;
                self.sync()?;
            }
            match command {
                Command::Append {
                    frame,
                    starts_segment,
                } => {
                    if starts_segment {
                        self.active = Some(Segment::create(&self.dir, frame.position)?);
                    }
                    frames.push(frame);
                }
                Command::Notify(on_durable) => waiting.push(on_durable),
                Command::SaveVote(vote) => vote.replace(&*self.dir.disk, &self.dir.path("vote"))?,
                Command::Truncate { end, last, emptied } => self.truncate(end, last, &emptied)?,
                Command::Purge { start, restart } => self.purge(start, restart)?,
                Command::Stop => break,
            }
        }
        self.write(&mut frames)?;
        if !waiting.is_empty() {
            self.sync()?;
        }
        waiting.into_iter().for_each(|on_durable| on_durable());
        Ok(())
    }

    fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    fn write(&mut self, frames: &mut Vec<Frame>) -> io::Result<()> {
        let Some(last) = frames.last() else {
            return Ok(());
        };
        let segment = self.active.as_ref();
        segment
            .ok_or_else(|| io::Error::other("no segment is open"))?
            .write(frames)?;
        self.progress
            .send_modify(|progress| progress.written = last.end().position);
        frames.clear();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let Progress { written, synced } = self.progress();
        if let Some(segment) = self.active.as_ref().filter(|_| synced < written) {
            if !planted::bug("skip-sync") {
                segment.file.sync()?;
            }
            self.progress
                .send_modify(|progress| progress.synced = written);
        }
        Ok(())
    }

    fn save_marks(&mut self, synced: Position) -> io::Result<()> {
        let committed = Position(self.committed.load(Ordering::Relaxed)).min(synced);
        let marks = Marks { synced, committed };
        if self.marks.saved == Some(marks) || planted::bug("skip-sync") {
            return Ok(());
        }
        self.marks.save(marks)
    }

    /// The mark goes first and the newest segment next, so a crash leaves a prefix of the log.
    fn truncate(
        &mut self,
        end: Position,
        last: Option<Position>,
        emptied: &[Position],
    ) -> io::Result<()> {
        self.save_marks(end)?;
        for &base in emptied.iter().rev() {
            segment::remove(&self.dir, base)?;
        }
        self.active = last
            .map(|base| Segment::open_writable(&self.dir, base))
            .transpose()?;
        if let Some(segment) = &self.active {
            segment.file.cut(segment.file_offset(end))?;
            segment.file.sync()?;
        }
        self.progress.send_replace(Progress {
            written: end,
            synced: end,
        });
        Ok(())
    }

    fn purge(&mut self, start: Boundary, restart: bool) -> io::Result<()> {
        start.replace(&*self.dir.disk, &self.dir.path("start"))?;
        if restart {
            self.progress.send_replace(Progress {
                written: start.position,
                synced: start.position,
            });
        }
        Ok(())
    }
}
