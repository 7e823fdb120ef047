//! The thread that changes the log's files: one write and one sync for each group of appends.
//!
//! Votes, truncations and purges share the queue with appends, because Raft needs all of them
//! on disk in order. The first failure stops the writer and the node: a failed sync is never
//! retried, since the kernel may have dropped the pages.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SendError, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::frame::{Boundary, Frame, Position};
use super::marks::{Marks, MarksFile};
use super::segment::{self, Segment};
use super::{Flush, Vote};
use crate::env::Fatal;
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
    /// A repair may have made the newest segment's file anew.
    Reopen,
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
    pub last_sync: Instant,
    pub last_mark: Instant,
}

/// The way into the writer's queue.
pub struct Commands {
    sender: Sender<Vec<Command>>,
    /// Wakes a simulated writer.
    #[cfg(test)]
    sent: Arc<tokio::sync::Notify>,
}

impl Commands {
    pub fn send(&self, commands: Vec<Command>) -> Result<(), SendError<Vec<Command>>> {
        #[cfg(test)]
        self.sent.notify_one();
        self.sender.send(commands)
    }
}

/// A group of commands that is written and may yet need its sync.
struct Written {
    waiting: Vec<OnDurable>,
    stop: bool,
}

impl Writer {
    pub fn start(mut self, fatal: Fatal) -> io::Result<Commands> {
        let (sender, queue) = channel();
        let commands = Commands {
            sender,
            #[cfg(test)]
            sent: Arc::default(),
        };
        let report = move |ended: io::Result<()>| {
            if let Err(error) = ended {
                fatal.raise(format!("writing the commit log failed: {error}"));
            }
        };
        #[cfg(test)]
        if crate::env::sim::is_running() {
            let sent = commands.sent.clone();
            tokio::spawn(async move { report(self.run_simulated(queue, &sent).await) });
            return Ok(commands);
        }
        std::thread::Builder::new()
            .name("log-writer".into())
            .spawn(move || report(self.run(&queue)))?;
        Ok(commands)
    }

    fn run(&mut self, queue: &Receiver<Vec<Command>>) -> io::Result<()> {
        loop {
            let group = self.take_group(queue, self.tick());
            let written = self.write_group(group)?;
            if self.finish_group(written)?.is_break() {
                return Ok(());
            }
        }
    }

    /// `run` as a task. Other tasks, and power cuts, get their turn while the disk takes its time.
    #[cfg(test)]
    async fn run_simulated(
        &mut self,
        queue: Receiver<Vec<Command>>,
        sent: &tokio::sync::Notify,
    ) -> io::Result<()> {
        loop {
            let _ = tokio::time::timeout(self.tick(), sent.notified()).await;
            let group = self.take_group(&queue, Duration::ZERO);
            crate::env::sim::disk_delay().await;
            let written = self.write_group(group)?;
            crate::env::sim::disk_delay().await;
            if self.finish_group(written)?.is_break() {
                return Ok(());
            }
        }
    }

    fn tick(&self) -> Duration {
        match self.flush {
            Flush::EveryGroup => MARK_INTERVAL,
            Flush::Every(interval) => interval.min(MARK_INTERVAL),
        }
    }

    fn take_group(&self, queue: &Receiver<Vec<Command>>, patience: Duration) -> Vec<Command> {
        let mut group = match queue.recv_timeout(patience) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => vec![Command::Stop],
        };
        *self.busy_since.lock() = Some(Instant::now());
        group.extend(queue.try_iter().flatten());
        group
    }

    fn write_group(&mut self, group: Vec<Command>) -> io::Result<Written> {
        let stop = group.iter().any(|command| matches!(command, Command::Stop));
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
                Command::Reopen => self.activate(self.active.as_ref().map(|it| it.base))?,
                Command::Stop => break,
            }
        }
        self.write(&mut frames)?;
        Ok(Written { waiting, stop })
    }

    fn finish_group(&mut self, Written { waiting, stop }: Written) -> io::Result<ControlFlow<()>> {
        let due = match self.flush {
            Flush::EveryGroup => true,
            Flush::Every(interval) => self.last_sync.elapsed() >= interval,
        };
        if stop || due || !waiting.is_empty() {
            self.sync()?;
            self.last_sync = Instant::now();
        }
        waiting.into_iter().for_each(|on_durable| on_durable());
        if stop || self.last_mark.elapsed() >= MARK_INTERVAL {
            self.save_marks(self.progress().synced)?;
            self.last_mark = Instant::now();
        }
        *self.busy_since.lock() = None;
        Ok(match stop {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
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

    fn activate(&mut self, base: Option<Position>) -> io::Result<()> {
        let segment = base.map(|base| Segment::open_writable(&self.dir, base));
        self.active = segment.transpose()?;
        Ok(())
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
        self.activate(last)?;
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
