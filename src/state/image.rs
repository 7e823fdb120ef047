//! The state at one place in the log: what a checkpoint or an anchor holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::light::CELLS;
use super::{State, Topic};
use crate::store::log::{Boundary, EntryId};
use crate::store::queue::QueueKey;
use crate::store::small_file::SmallFile;

/// The payload of a membership entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// Two sets while a change is under way.
    pub voters: Vec<BTreeSet<u64>>,
    /// Voters and learners. A founder has no address here: each node's settings give it.
    pub addresses: BTreeMap<u64, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Everything before this is applied.
    pub end: Boundary,
    pub members: Option<(EntryId, Members)>,
    pub state: State,
    /// The first offset that this node holds of each queue, where that is not 0.
    pub floors: BTreeMap<QueueKey, u64>,
}

impl SmallFile for Image {
    const MAGIC: [u8; 4] = *b"KIMG";
}

impl Image {
    /// The index of the last entry applied.
    pub fn index(&self) -> u64 {
        self.end.index()
    }

    /// The offsets that can be read from a queue.
    pub fn bounds(&self, topic: &Topic, queue_id: u32) -> Range<u64> {
        self.floor(topic.key(queue_id))..topic.end(queue_id)
    }

    pub fn light_bounds(&self, key: QueueKey) -> Range<u64> {
        match self.state.light.queues.get(&key) {
            Some(queue) if queue.first_cell() < self.floor(CELLS) => self.floor(key)..queue.end(),
            // Any floor under its key is that of a deleted queue.
            Some(queue) => 0..queue.end(),
            None => 0..0,
        }
    }

    pub fn floor(&self, queue: QueueKey) -> u64 {
        self.floors.get(&queue).copied().unwrap_or(0)
    }

    /// An anchor stands in for the log before it, so it holds none of that log's messages.
    pub fn into_anchor(mut self) -> Self {
        let light = self.state.light.queues.iter();
        let ends = self
            .state
            .queue_ends()
            .chain(light.map(|(&key, queue)| (key, queue.end())));
        self.floors = ends.filter(|&(_, end)| end > 0).collect();
        self
    }
}
