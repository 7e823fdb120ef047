//! The thread that changes the log's files: one write for each group of appends.
//!
//! Votes, truncations and purges share the queue with appends, because Raft needs all of them
//! on disk in order. The first failure stops the writer and the node.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SendError, Sender, SyncSender, channel, sync_channel};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Vote;
use super::flush::{Flusher, OnDurable, Progress, Syncer};
use super::frame::{Boundary, Frame, Position};
use super::options::{Flush, LogOptions};
use super::segment::{self, Segment};
use super::spare::Spare;
use crate::env::Fatal;
use crate::store::Directory;
use crate::store::small_file::SmallFile;

/// The writer waits once this many have gathered during one sync.
const MAX_SYNC_REQUESTS: usize = 4096;

/// A sync that lengthens the file must write its inode too. So a run of small writes goes over
/// zeros that were written ahead; for large ones that would cost more than it saves.
const SMALL_WRITE_BYTES: u64 = 16 << 10;
const SMALL_WRITES_IN_A_ROW: u32 = 8;
const ZEROS_AHEAD_BYTES: u64 = 256 << 10;

pub enum Command {
    Append {
        frame: Frame,
        starts_segment: bool,
    },
    /// Like every command but an append, ends the wait of pooled appends.
    Hurry,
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

/// What the writer shares with the log.
pub struct Setup {
    pub dir: Arc<Directory>,
    pub options: LogOptions,
    pub syncer: Arc<Syncer>,
    pub spare: Arc<Mutex<Option<Spare>>>,
    /// When the work in hand began.
    pub busy_since: Arc<Mutex<Option<Instant>>>,
    pub marking_since: Arc<Mutex<Option<Instant>>>,
}

struct Writer {
    setup: Setup,
    active: Option<Arc<Segment>>,
    /// How far its file has been filled with zeros.
    filled_bytes: u64,
    small_writes: u32,
    page_lock: Option<Box<dyn Send + Sync>>,
    sync_requests: SyncSender<Vec<OnDurable>>,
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

/// Starts the writer and the flusher. `newest` is the segment that ends the log.
pub fn start(setup: Setup, newest: Option<Position>, fatal: Fatal) -> io::Result<Commands> {
    let ((sender, queue), (sync_requests, requested)) =
        (channel(), sync_channel(MAX_SYNC_REQUESTS));
    let commands = Commands {
        sender,
        #[cfg(test)]
        sent: Arc::default(),
    };
    let mut flusher = Flusher::new(
        setup.syncer.clone(),
        setup.options.flush,
        setup.marking_since.clone(),
    );
    let mut writer = Writer {
        setup,
        active: None,
        filled_bytes: 0,
        small_writes: 0,
        page_lock: None,
        sync_requests,
    };
    writer.activate(newest)?;
    let report = move |ended: io::Result<()>| {
        if let Err(error) = ended {
            fatal.raise(format!("writing the commit log failed: {error}"));
        }
    };
    #[cfg(test)]
    if crate::env::sim::is_running() {
        let sent = commands.sent.clone();
        let run = async move { writer.run_simulated(queue, &sent, flusher, requested).await };
        tokio::spawn(async move { report(run.await) });
        return Ok(commands);
    }
    let thread = |name: &str| std::thread::Builder::new().name(name.into());
    let report_too = report.clone();
    thread("log-flusher").spawn(move || report_too(flusher.run(&requested)))?;
    thread("log-writer").spawn(move || report(writer.run(&queue)))?;
    Ok(commands)
}

impl Writer {
    fn run(&mut self, queue: &Receiver<Vec<Command>>) -> io::Result<()> {
        loop {
            let mut group = queue.recv().unwrap_or_else(|_| vec![Command::Stop]);
            self.linger(queue, &mut group);
            group.extend(queue.try_iter().flatten());
            *self.setup.busy_since.lock() = Some(Instant::now());
            let written = self.write_group(group)?;
            if self.finish_group(written)?.is_break() {
                return Ok(());
            }
        }
    }

    /// Both threads as one task. Other tasks, and power cuts, get their turn while the disk takes
    /// its time.
    #[cfg(test)]
    async fn run_simulated(
        &mut self,
        queue: Receiver<Vec<Command>>,
        sent: &tokio::sync::Notify,
        mut flusher: Flusher,
        requested: Receiver<Vec<OnDurable>>,
    ) -> io::Result<()> {
        loop {
            let _ = tokio::time::timeout(flusher.patience(), sent.notified()).await;
            let mut group = match queue.try_recv() {
                Err(std::sync::mpsc::TryRecvError::Disconnected) => vec![Command::Stop],
                first => first.unwrap_or_default(),
            };
            group.extend(queue.try_iter().flatten());
            *self.setup.busy_since.lock() = Some(Instant::now());
            crate::env::sim::disk_delay().await;
            let written = self.write_group(group)?;
            crate::env::sim::disk_delay().await;
            if self.finish_group(written)?.is_break() {
                return Ok(());
            }
            flusher.step(requested.try_iter().collect())?;
        }
    }

    /// With a pool, waits until the group is worth a write.
    fn linger(&self, queue: &Receiver<Vec<Command>>, group: &mut Vec<Command>) {
        let Some(pool) = self.setup.options.pool else {
            return;
        };
        let (began, mut counted, mut bytes) = (Instant::now(), 0, 0);
        loop {
            for command in &group[counted..] {
                let Command::Append { frame, .. } = command else {
                    return;
                };
                bytes += frame.len();
            }
            counted = group.len();
            if bytes >= pool.least_bytes.min(pool.capacity_bytes) {
                return;
            }
            match queue.recv_timeout(pool.linger.saturating_sub(began.elapsed())) {
                Ok(more) => group.extend(more),
                Err(_) => return,
            }
        }
    }

    fn write_group(&mut self, group: Vec<Command>) -> io::Result<Written> {
        let stop = group.iter().any(|command| matches!(command, Command::Stop));
        let mut frames = Vec::new();
        let mut waiting = Vec::new();
        for command in group {
            if !matches!(
                command,
                Command::Append { .. } | Command::Hurry | Command::Notify(_)
            ) {
                self.write(&mut frames)?;
                self.setup.syncer.sync()?;
            }
            let dir = &self.setup.dir;
            match command {
                Command::Append {
                    frame,
                    starts_segment,
                } => {
                    if starts_segment {
                        self.write(&mut frames)?;
                        self.roll(frame.position)?;
                    }
                    frames.push(frame);
                }
                Command::Hurry => {}
                Command::Notify(on_durable) => waiting.push(on_durable),
                Command::SaveVote(vote) => vote.replace(&*dir.disk, &dir.path("vote"))?,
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
        let Progress { written, synced } = self.setup.syncer.progress();
        let wanted = match self.setup.options.flush {
            Flush::Lazily(rules) => !rules.timed && written - synced >= rules.least_bytes,
            Flush::InWriter | Flush::Promptly => true,
        };
        if stop || matches!(self.setup.options.flush, Flush::InWriter) {
            self.setup.syncer.sync()?;
            waiting.into_iter().for_each(|on_durable| on_durable());
        } else if !waiting.is_empty() || (wanted && self.setup.syncer.nudge()) {
            let asked = self.sync_requests.send(waiting);
            asked.map_err(|_| io::Error::other("an earlier sync failed"))?;
        }
        *self.setup.busy_since.lock() = None;
        if !stop {
            return Ok(ControlFlow::Continue(()));
        }
        self.setup.syncer.save_marks()?;
        self.seal(written).map(ControlFlow::Break)
    }

    fn write(&mut self, frames: &mut Vec<Frame>) -> io::Result<()> {
        let (Some(first), Some(last)) = (frames.first(), frames.last()) else {
            return Ok(());
        };
        let (segment, end) = (self.active.as_ref(), last.end().position);
        let segment = segment.ok_or_else(|| io::Error::other("no segment is open"))?;
        segment.write(frames)?;
        let (options, offset) = (self.setup.options, segment.file_offset(end));
        let is_synced_alone =
            end - first.position <= SMALL_WRITE_BYTES && !matches!(options.flush, Flush::Lazily(_));
        self.small_writes = if is_synced_alone {
            self.small_writes.saturating_add(1)
        } else {
            0
        };
        if offset > self.filled_bytes && self.small_writes >= SMALL_WRITES_IN_A_ROW {
            self.filled_bytes = options.segment_bytes.min(offset + ZEROS_AHEAD_BYTES);
            segment::write_zeros(&*segment.file, offset..self.filled_bytes)?;
        }
        (self.setup.syncer.progress).send_modify(|it| it.written = end);
        frames.clear();
        Ok(())
    }

    /// Gives back the space that the active segment will not use.
    fn seal(&self, end: Position) -> io::Result<()> {
        (self.active.as_ref()).map_or(Ok(()), |it| it.file.cut(it.file_offset(end)))
    }

    fn roll(&mut self, base: Position) -> io::Result<()> {
        self.seal(base)?;
        let dir = &*self.setup.dir;
        // Locked until the file has its name, or the next spare would be made in it.
        let mut spare = self.setup.spare.lock();
        (self.page_lock, self.filled_bytes) = (None, 0);
        match spare.take() {
            // An operator who is short of space may have deleted it.
            Some(spare)
                if dir.log_dirs.takes_segments(spare.home)
                    && dir.disk.open(&spare.path(dir)).is_ok() =>
            {
                dir.log_dirs.settle(base.0, spare.home);
                (dir.disk).rename(&spare.path(dir), &segment::path(dir, base, "log"))?;
                self.page_lock = spare.page_lock;
                self.filled_bytes = (self.setup.options.warm_step_bytes)
                    .map_or(0, |_| self.setup.options.segment_bytes);
            }
            unusable => {
                unusable.map_or(Ok(()), |spare| dir.disk.remove(&spare.path(dir)))?;
                dir.log_dirs.settle(base.0, dir.log_dirs.next_home());
            }
        }
        drop(spare);
        let segment = Arc::new(Segment::create(dir, base)?);
        self.active = Some(segment.clone());
        self.setup.syncer.roll_to(segment)
    }

    fn activate(&mut self, base: Option<Position>) -> io::Result<()> {
        let segment = base.map(|base| Segment::open_writable(&self.setup.dir, base));
        self.active = segment.transpose()?.map(Arc::new);
        (self.page_lock, self.filled_bytes) = (None, 0);
        self.setup.syncer.resume(self.active.clone());
        Ok(())
    }

    /// The mark goes first and the newest segment next, so a crash leaves a prefix of the log.
    fn truncate(
        &mut self,
        end: Position,
        last: Option<Position>,
        emptied: &[Position],
    ) -> io::Result<()> {
        self.setup.syncer.move_end(end);
        self.setup.syncer.save_marks()?;
        for &base in emptied.iter().rev() {
            segment::remove(&self.setup.dir, base)?;
        }
        self.activate(last)?;
        self.seal(end)?;
        self.active.as_ref().map_or(Ok(()), |it| it.file.sync())
    }

    fn purge(&mut self, start: Boundary, restart: bool) -> io::Result<()> {
        let dir = &self.setup.dir;
        start.replace(&*dir.disk, &dir.path("start"))?;
        if restart {
            self.setup.syncer.move_end(start.position);
        }
        Ok(())
    }
}
