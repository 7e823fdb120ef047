//! Rebuilding damaged consume queues while the node runs.
//!
//! The log does not hold queue offsets, so a scratch copy of the state is replayed from the
//! base anchor. It gives the slots that apply gave, and they are written over the bad ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Machine;
use super::machine::REPLAY_READ_BYTES;
use crate::store::log::Kind;
use crate::store::meters::Part;
use crate::store::queue::{QueueKey, Slot};

const SLOTS_PER_WRITE: usize = 1 << 16;
/// Keeps a queue that cannot be rebuilt from occupying the disk.
const PAUSE: Duration = Duration::from_secs(1);

type Runs = BTreeMap<QueueKey, (u64, Vec<Slot>)>;

impl Machine {
    /// Never returns.
    pub async fn rebuild_damaged_queues(self: Arc<Self>) {
        loop {
            let damaged = self.queues.take_damaged().await;
            match self.rebuild(&damaged).await {
                Ok(()) => {
                    self.dir.meters.repairs.add(Part::Queue);
                    tracing::warn!("rebuilt damaged consume queues from the log: {damaged:?}")
                }
                Err(error) => {
                    self.dir.meters.failed_repairs.add(Part::Queue);
                    tracing::error!("cannot rebuild the consume queues {damaged:?}: {error}")
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn rebuild(self: &Arc<Self>, damaged: &BTreeSet<QueueKey>) -> io::Result<()> {
        let mut scratch = self.base_anchor().await?.unwrap_or_default();
        let end = self.view().end.next_index();
        let (mut runs, mut held) = (Runs::new(), 0);
        while scratch.end.next_index() < end {
            let frames = self
                .log
                .read(scratch.end.next_index()..end, REPLAY_READ_BYTES)
                .await?;
            if frames.first().map(|first| first.id.index) != Some(scratch.end.next_index()) {
                return Err(io::Error::other("the log was trimmed meanwhile"));
            }
            for frame in frames {
                scratch.end = frame.end();
                if frame.payload.kind != Kind::Data {
                    continue;
                }
                let slots = scratch.state.apply(&frame)?.slots.into_iter();
                for (queue, offset, slot) in slots.filter(|(queue, ..)| damaged.contains(queue)) {
                    runs.entry(queue)
                        .or_insert((offset, Vec::new()))
                        .1
                        .push(slot);
                    held += 1;
                }
            }
            if held >= SLOTS_PER_WRITE || scratch.end.next_index() >= end {
                let runs = std::mem::take(&mut runs);
                held = 0;
                self.with_files(move |machine, _| {
                    runs.iter().try_for_each(|(&queue, (first, slots))| {
                        machine.queues.overwrite(queue, *first, slots)
                    })
                })
                .await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
