//! Joins the log, the state and the consume queues: applies entries and tells who waits.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::apply::Effects;
use super::checkpoint::{self, StateFiles};
use super::{Image, Outcome};
use crate::codec::{self, invalid_data};
use crate::env::{Fatal, blocking};
use crate::store::Directory;
use crate::store::log::{Boundary, CommitLog, Frame, Kind, LogOptions, Position};
use crate::store::queue::{ConsumeQueues, QueueKey};

/// Apply stops to write slots itself if the background task falls this far behind.
const MAX_OVERDUE_SLOTS: usize = 1 << 19;
const MAX_UNSAVED_ANCHORS: usize = 4;
pub(super) const REPLAY_READ_BYTES: u64 = 1 << 20;

pub struct Machine {
    pub(super) dir: Arc<Directory>,
    pub(super) log: Arc<CommitLog>,
    pub(super) queues: Arc<ConsumeQueues>,
    pub(super) image: RwLock<Image>,
    /// Held for all work on state and queue files.
    pub(super) files: Arc<tokio::sync::Mutex<StateFiles>>,
    pub(super) unsaved_anchors: Mutex<Vec<Image>>,
    pub(super) base: watch::Sender<Boundary>,
    applied: watch::Sender<Boundary>,
    metadata_version: watch::Sender<u64>,
    next_due: watch::Sender<Option<i64>>,
    /// Dropping a sender wakes the readers of its queue.
    arrivals: Mutex<HashMap<QueueKey, watch::Sender<()>>>,
}

impl Machine {
    /// Opens the store, and applies what its log is known to have committed.
    pub async fn open(
        dir: Arc<Directory>,
        options: LogOptions,
        fatal: Fatal,
    ) -> io::Result<Arc<Self>> {
        let machine = blocking(move || {
            let queues = ConsumeQueues::open(dir.clone())?;
            let restored = checkpoint::restore(&dir, &queues)?;
            // openraft would answer a state that is ahead of the log by erasing the log, so
            // the log is told how far it must reach, and refuses to open if it does not.
            let log = CommitLog::open(dir.clone(), options, restored.synced, fatal)?;
            let image = restored.image;
            let machine = Self {
                dir,
                log,
                queues,
                files: Arc::new(StateFiles::at(image.end).into()),
                unsaved_anchors: Mutex::default(),
                base: watch::Sender::new(restored.base),
                applied: watch::Sender::new(image.end),
                metadata_version: watch::Sender::new(image.state.metadata_version),
                next_due: watch::Sender::new(image.state.parked.next_due_millis()),
                image: RwLock::new(image),
                arrivals: Mutex::default(),
            };
            Ok(Arc::new(machine))
        })
        .await?;

        // An anchor is saved before the log is purged up to it, and a crash may come between.
        machine.log.purge(machine.base()).await?;
        let (start, applied) = (machine.log.start(), machine.view().end);
        if applied.next_index() < start.next_index() {
            return Err(invalid_data(format!(
                "the log starts at position {}, but no file in {} holds the state up to there",
                start.position,
                machine.dir.path("state").display()
            )));
        }
        // Replication applies the rest in any case, and may have a peer to repair it from.
        if let Err(error) = machine.replay_to(machine.log.committed()).await {
            tracing::warn!("replay stopped early: {error}");
        }
        Ok(machine)
    }

    pub fn dir(&self) -> &Arc<Directory> {
        &self.dir
    }

    pub fn log(&self) -> &Arc<CommitLog> {
        &self.log
    }

    /// Apply waits for the guard, so keep it briefly.
    pub fn view(&self) -> RwLockReadGuard<'_, Image> {
        self.image.read()
    }

    pub fn watch_applied(&self) -> watch::Receiver<Boundary> {
        self.applied.subscribe()
    }

    pub fn watch_metadata(&self) -> watch::Receiver<u64> {
        self.metadata_version.subscribe()
    }

    /// When the soonest timer is due.
    pub fn watch_next_due(&self) -> watch::Receiver<Option<i64>> {
        self.next_due.subscribe()
    }

    /// Resolves at the next message in the queue, or the next change of metadata, after this
    /// call. So call it first, then look at the queue.
    pub fn next_arrival(&self, queue: QueueKey) -> impl Future<Output = ()> + use<> {
        let mut arrivals = self.arrivals.lock();
        // Any name is a light queue, so some are waited on that never get a message.
        if arrivals.len() == arrivals.capacity() {
            arrivals.retain(|_, sender| sender.receiver_count() > 0);
            let waited_on = arrivals.len();
            arrivals.reserve(waited_on);
        }
        let mut arrival = arrivals.entry(queue).or_default().subscribe();
        async move {
            let _ = arrival.changed().await;
        }
    }

    /// Applies the log up to `position`, which the caller knows to be committed.
    pub async fn replay_to(self: &Arc<Self>, position: Position) -> io::Result<()> {
        loop {
            let next = self.view().end.next_index();
            let frames = self.log.read(next..u64::MAX, REPLAY_READ_BYTES).await?;
            if frames.is_empty() {
                return Ok(());
            }
            for frame in &frames {
                if frame.end().position > position {
                    return Ok(());
                }
                self.apply(frame).await?;
            }
        }
    }

    /// Applies the next committed entry of the log.
    pub async fn apply(self: &Arc<Self>, frame: &Frame) -> io::Result<Vec<Outcome>> {
        // An entry can be committed by others before it is in this node's files, and no
        // reader may be pointed at bytes that are not there.
        self.log.wait_written(frame.end().position).await?;
        if self.queues.unwritten() > self.slots_per_write() + MAX_OVERDUE_SLOTS
            || self.unsaved_anchors.lock().len() > MAX_UNSAVED_ANCHORS
        {
            self.write_slots().await?;
        }
        let outcomes = self.advance(frame)?;
        self.log.mark_committed(frame.end().position);
        Ok(outcomes)
    }

    /// The part of `apply` that needs no log.
    pub fn advance(&self, frame: &Frame) -> io::Result<Vec<Outcome>> {
        let undecodable = |cause| invalid_data(format!("cannot apply {:?}: {cause}", frame.id));
        let mut image = self.image.write();
        let effects = match frame.payload.kind {
            Kind::Blank => Effects::default(),
            Kind::Membership => {
                let members = codec::decode(frame.payload.bytes()).map_err(undecodable)?;
                image.members = Some((frame.id, members));
                Effects::default()
            }
            Kind::Data => image.state.apply(frame).map_err(undecodable)?,
        };
        self.queues.push(&effects.slots);
        image.end = frame.end();
        if effects.anchor {
            self.unsaved_anchors
                .lock()
                .push(image.clone().into_anchor());
        }
        drop(image);

        let mut arrivals = self.arrivals.lock();
        if !arrivals.is_empty() {
            let filled = effects.slots.iter().map(|(queue, ..)| queue);
            for queue in filled.chain(&effects.stirred) {
                arrivals.remove(queue);
            }
        }
        drop(arrivals);
        self.announce();
        Ok(effects.outcomes)
    }

    pub(super) fn announce(&self) {
        let (end, version, due) = {
            let image = self.view();
            let state = &image.state;
            (
                image.end,
                state.metadata_version,
                state.parked.next_due_millis(),
            )
        };
        self.applied.send_replace(end);
        self.next_due
            .send_if_modified(|known| std::mem::replace(known, due) != due);
        if *self.metadata_version.borrow() != version {
            self.metadata_version.send_replace(version);
            self.wake_all_readers();
        }
    }

    pub(super) fn wake_all_readers(&self) {
        self.arrivals.lock().clear();
    }
}
