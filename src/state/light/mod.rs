//! Light queues: many queues that share one file of slots.
//!
//! A message in a light queue takes two cells of that file: its slot, and links to earlier
//! messages of the same queue. One link is to the message before. The other jumps back by
//! 2^k - 1 messages, in the skew-binary pattern, so any offset is reached in O(log n) reads and
//! the state keeps only O(log n) numbers for each queue.

mod read;

use bytes::{Buf, BufMut};
use imbl::OrdMap;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::append::Records;
use super::apply::Effects;
use crate::protocol::message::{names, properties, record};
use crate::store::queue::{QueueKey, Slot};

/// Set in the topic id of a light queue's key. Real ids count up from 0.
const LIGHT_BIT: u64 = 1 << 63;
/// The consume queue that holds the cells.
pub const CELLS: QueueKey = QueueKey {
    topic_id: LIGHT_BIT - 1,
    queue_id: 0,
};
const LINK_BYTES: usize = 6;

/// A hash of the name, so a queue can be waited on, locked and committed to before it exists. It is a
/// strong one because whoever could make two names collide would read another's queue.
pub fn key_of(topic: &str) -> Option<QueueKey> {
    names::is_light_queue(topic).then(|| {
        let hash = digest(&SHA256, topic.as_bytes());
        let mut hash = hash.as_ref();
        QueueKey {
            topic_id: hash.get_u64() | LIGHT_BIT,
            queue_id: hash.get_u32(),
        }
    })
}

pub fn is_light(queue: QueueKey) -> bool {
    queue.topic_id & LIGHT_BIT != 0
}

pub fn keys_in(properties: &str) -> impl Iterator<Item = QueueKey> {
    properties::light_queues(properties).filter_map(key_of)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LightQueues {
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub queues: OrdMap<QueueKey, LightQueue>,
    /// How many there are.
    pub cells: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LightQueue {
    /// The jumps from the newest message down to the first, the first one first.
    chain: Vec<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stop {
    offset: u64,
    cell: u64,
}

/// The second cell of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Links {
    offset: u64,
    previous_cell: u64,
    jump_cell: u64,
    /// The jump is over 2^this - 1 messages.
    jump_order: u8,
}

impl From<Links> for Slot {
    fn from(links: Links) -> Self {
        let mut bytes = [0; Slot::BYTES];
        let mut rest = &mut bytes[..];
        for number in [links.offset, links.previous_cell, links.jump_cell] {
            rest.put_uint(number, LINK_BYTES);
        }
        rest.put_u8(links.jump_order);
        Self::from_bytes(&bytes)
    }
}

impl From<Slot> for Links {
    fn from(slot: Slot) -> Self {
        let mut bytes = &slot.to_bytes()[..];
        Self {
            offset: bytes.get_uint(LINK_BYTES),
            previous_cell: bytes.get_uint(LINK_BYTES),
            jump_cell: bytes.get_uint(LINK_BYTES),
            jump_order: bytes.get_u8(),
        }
    }
}

impl LightQueue {
    pub fn end(&self) -> u64 {
        self.chain.last().map_or(0, |newest| newest.offset + 1)
    }

    /// Tells a queue from an earlier one of its name.
    pub fn first_cell(&self) -> u64 {
        self.chain.first().map_or(0, |first| first.cell)
    }

    fn push(&mut self, cell: u64) -> Links {
        let offset = self.end();
        let mut links = Links::default();
        if let Some(&previous) = self.chain.last() {
            if let [.., far, near, _] = self.chain[..]
                && previous.offset - near.offset == near.offset - far.offset
            {
                self.chain.truncate(self.chain.len() - 2);
            }
            let jump = self.chain[self.chain.len() - 1];
            links = Links {
                offset,
                previous_cell: previous.cell,
                jump_cell: jump.cell,
                jump_order: (offset - jump.offset + 1).ilog2() as u8,
            };
        }
        self.chain.push(Stop { offset, cell });
        links
    }
}

impl LightQueues {
    /// For an anchor: makes the queue one whose messages before `offset` have all expired.
    pub fn start_at(&mut self, key: QueueKey, offset: u64) {
        if let Some(offset) = offset.checked_sub(1) {
            let chain = vec![Stop { offset, cell: 0 }];
            self.queues.insert(key, LightQueue { chain });
            self.cells = self.cells.max(2);
        }
    }

    /// Adds records that were just stored, with the slots from `first_slot` on, to the queues
    /// that they name.
    pub(super) fn dispatch(&mut self, records: Records, first_slot: usize, effects: &mut Effects) {
        for ((record, _), at) in record::split(records.bytes).flatten().zip(first_slot..) {
            let (.., slot) = effects.slots[at];
            for key in keys_in(record.properties) {
                let cell = self.cells;
                let links = self.queues.entry(key).or_default().push(cell);
                let cells = [(CELLS, cell, slot), (CELLS, cell + 1, links.into())];
                effects.slots.extend(cells);
                effects.stirred.push(key);
                self.cells += 2;
            }
        }
    }
}

#[cfg(test)]
mod tests;
