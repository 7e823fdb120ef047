//! Making what is written durable, and saving the marks that say how far that is.
//!
//! Under Raft the writer syncs for itself. Otherwise a thread of its own does, so that a slow sync
//! holds up no write. Syncs run one at a time and none follows a failed one: the kernel reports a
//! lost page only once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::frame::Position;
use super::marks::{Marks, MarksFile};
use super::options::Flush;
use super::segment::Segment;
use crate::planted;
use crate::store::Directory;

const MARK_INTERVAL: Duration = Duration::from_millis(100);
/// Each holds a descriptor.
const MAX_UNSYNCED_SEGMENTS: usize = 16;

/// Called once the command and all before it are durable; dropped if they fail.
pub type OnDurable = Box<dyn FnOnce() + Send>;

/// `synced` ≤ `written` ≤ the end of the log.
#[derive(Clone, Copy)]
pub struct Progress {
    pub written: Position,
    pub synced: Position,
}

pub struct Syncer {
    dir: Arc<Directory>,
    pub progress: watch::Sender<Progress>,
    /// The segments that may hold unsynced bytes. The last is being written.
    unsynced: Mutex<Vec<Unsynced>>,
    /// Held during a sync.
    failed: Mutex<bool>,
    nudged: AtomicBool,
    marks: Mutex<MarksFile>,
    committed: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Unsynced {
    segment: Arc<Segment>,
    /// Its name has yet to be synced too.
    is_new: bool,
}

impl Syncer {
    pub fn new(
        dir: Arc<Directory>,
        end: Position,
        marks: MarksFile,
        committed: Arc<AtomicU64>,
    ) -> Self {
        Self {
            dir,
            progress: watch::Sender::new(Progress {
                written: end,
                synced: end,
            }),
            unsynced: Mutex::default(),
            failed: Mutex::new(false),
            nudged: AtomicBool::new(false),
            marks: Mutex::new(marks),
            committed,
        }
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    /// Later writes go to this segment, which has just been made.
    pub fn roll_to(&self, segment: Arc<Segment>) -> io::Result<()> {
        if self.unsynced.lock().len() >= MAX_UNSYNCED_SEGMENTS {
            self.sync()?;
        }
        let is_new = true;
        self.unsynced.lock().push(Unsynced { segment, is_new });
        Ok(())
    }

    /// Later writes go to this old segment. All that is written has been synced.
    pub fn resume(&self, segment: Option<Arc<Segment>>) {
        let is_new = false;
        *self.unsynced.lock() = Vec::from_iter(segment.map(|segment| Unsynced { segment, is_new }));
    }

    /// Whether the flusher has yet to be asked for the sync that will cover all that is written.
    pub fn nudge(&self) -> bool {
        !self.nudged.swap(true, Ordering::SeqCst)
    }

    pub fn sync(&self) -> io::Result<()> {
        let mut failed = self.failed.lock();
        if *failed {
            return Err(io::Error::other("an earlier sync failed"));
        }
        let Progress { written, synced } = self.progress();
        if synced >= written {
            return Ok(());
        }
        let segments = self.unsynced.lock().clone();
        *failed = true;
        self.dir.meters.begin_sync();
        for Unsynced { segment, is_new } in &segments {
            if !planted::bug("skip-sync") {
                segment.file.sync()?;
            }
            if *is_new {
                self.dir.disk.sync_dir(segment.dir())?;
            }
        }
        *failed = false;
        self.dir.meters.end_sync();
        if let Some(finished) = segments.len().checked_sub(1) {
            let mut unsynced = self.unsynced.lock();
            unsynced.drain(..finished);
            unsynced[0].is_new = false;
        }
        self.progress
            .send_modify(|progress| progress.synced = written);
        Ok(())
    }

    /// Says that the log ends at `end` from now on. All that is written has been synced.
    pub fn move_end(&self, end: Position) {
        self.progress.send_replace(Progress {
            written: end,
            synced: end,
        });
    }

    pub fn save_marks(&self) -> io::Result<()> {
        let mut file = self.marks.lock();
        // Read under the lock, or a mark from before a truncation could be saved after it.
        let synced = self.progress().synced;
        let committed = Position(self.committed.load(Ordering::Relaxed)).min(synced);
        let marks = Marks { synced, committed };
        if file.saved == Some(marks) || planted::bug("skip-sync") {
            return Ok(());
        }
        file.save(marks)
    }
}

/// Syncs when asked or when it is due, and saves the marks.
pub struct Flusher {
    syncer: Arc<Syncer>,
    flush: Flush,
    marking_since: Arc<Mutex<Option<Instant>>>,
    last_look: Instant,
    last_sync: Instant,
    last_mark: Instant,
}

impl Flusher {
    pub fn new(
        syncer: Arc<Syncer>,
        flush: Flush,
        marking_since: Arc<Mutex<Option<Instant>>>,
    ) -> Self {
        let now = Instant::now();
        Self {
            syncer,
            flush,
            marking_since,
            last_look: now,
            last_sync: now,
            last_mark: now,
        }
    }

    /// Any request, even one that nobody waits for, asks for a sync. Ends with the writer.
    pub fn run(&mut self, requests: &Receiver<Vec<OnDurable>>) -> io::Result<()> {
        loop {
            match requests.recv_timeout(self.patience()) {
                Ok(first) => self.step([first].into_iter().chain(requests.try_iter()).collect())?,
                Err(RecvTimeoutError::Timeout) => self.step(Vec::new())?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// The time until the next step is due.
    pub fn patience(&self) -> Duration {
        let mark = MARK_INTERVAL.saturating_sub(self.last_mark.elapsed());
        match self.flush {
            Flush::Lazily(rules) => {
                mark.min(rules.interval.saturating_sub(self.last_look.elapsed()))
            }
            Flush::InWriter | Flush::Promptly => mark,
        }
    }

    pub fn step(&mut self, requests: Vec<Vec<OnDurable>>) -> io::Result<()> {
        if self.is_due() || !requests.is_empty() {
            self.syncer.nudged.store(false, Ordering::SeqCst);
            self.syncer.sync()?;
            self.last_sync = Instant::now();
        }
        let waiting = requests.into_iter().flatten();
        waiting.for_each(|on_durable| on_durable());
        if self.last_mark.elapsed() >= MARK_INTERVAL {
            *self.marking_since.lock() = Some(Instant::now());
            self.syncer.save_marks()?;
            *self.marking_since.lock() = None;
            self.last_mark = Instant::now();
        }
        Ok(())
    }

    fn is_due(&mut self) -> bool {
        let Flush::Lazily(rules) = self.flush else {
            return false;
        };
        if self.last_look.elapsed() < rules.interval {
            return false;
        }
        self.last_look = Instant::now();
        let Progress { written, synced } = self.syncer.progress();
        written - synced >= rules.least_bytes || self.last_sync.elapsed() >= rules.thorough_interval
    }
}
