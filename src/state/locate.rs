//! Finding a message by its physical offset.
//!
//! Invariant: a position names a message only if a queue's slot points at it. The bytes there
//! merely suggest the queue, as they may be part of a body, or a record that apply refused.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Machine;
use crate::codec::invalid_data;
use crate::protocol::message::record::{self, Head};
use crate::store::log::{Position, Reach};
use crate::store::queue::{QueueKey, Slot};

const SLOTS_PER_PROBE: u64 = 128;

impl Machine {
    /// The applied and retained message that starts at `position`, with its offsets filled in.
    pub async fn message_at(self: &Arc<Self>, position: Position) -> io::Result<Option<Vec<u8>>> {
        if !self.retained().contains(&position) {
            return Ok(None);
        }
        if let Ok(Some(message)) = self.follow_peek(position).await {
            return Ok(Some(message));
        }
        // Damage looks like a wrong position, so only verified bytes may say no.
        let found = async {
            self.log.verify_around(position).await?;
            self.follow_peek(position).await
        };
        match found.await {
            Err(_) if !self.retained().contains(&position) => Ok(None),
            found => found,
        }
    }

    fn retained(&self) -> Range<Position> {
        self.base().position..self.view().end.position
    }

    async fn follow_peek(&self, position: Position) -> io::Result<Option<Vec<u8>>> {
        let Some((queue, offsets)) = self.queue_named_at(position).await? else {
            return Ok(None);
        };
        let Some((offset, slot)) = self.slot_at(queue, offsets, position).await? else {
            return Ok(None);
        };
        let mut message = self.log.read_extents(&[slot.extent]).await?;
        record::set_offsets(&mut message, offset, position.0);
        Ok(Some(message))
    }

    /// With the queue's bounds.
    async fn queue_named_at(
        &self,
        position: Position,
    ) -> io::Result<Option<(QueueKey, Range<u64>)>> {
        let applied = self.retained().end;
        let head = position..applied.min(position + Head::MAX_BYTES);
        let Ok(head) = Head::parse(&self.log.peek(head).await?) else {
            return Ok(None);
        };
        let (topic_at, end) = (position + head.topic_at, position + head.size.into());
        if topic_at >= end || end > applied {
            return Ok(None);
        }
        let name = topic_at..end.min(topic_at + Head::MAX_TOPIC_BYTES);
        let name = self.log.peek(name).await?;
        let image = self.view();
        let topic = head.topic(&name).ok();
        let topic = topic.and_then(|name| image.state.topics.get(name));
        Ok(topic.map(|topic| (topic.key(head.queue_id), image.bounds(topic, head.queue_id))))
    }

    /// Positions rise within a queue. Two probes in three go where an even flow of messages
    /// would have put the slot; the third halves the range, which bounds the worst case.
    async fn slot_at(
        &self,
        queue: QueueKey,
        mut offsets: Range<u64>,
        position: Position,
    ) -> io::Result<Option<(u64, Slot)>> {
        let (mut positions, mut probes) = (self.retained(), 0);
        while !offsets.is_empty() {
            probes += 1;
            let share = match probes % 3 {
                0 => 0.5,
                _ => (position - positions.start) as f64 / (positions.end - positions.start) as f64,
            };
            let guess = ((offsets.end - offsets.start) as f64 * share.min(1.0)) as u64;
            let from = offsets.start + guess.saturating_sub(SLOTS_PER_PROBE / 2);
            let wanted = from..offsets.end.min(from + SLOTS_PER_PROBE);
            let slots = self.queues.read(Reach::Disk, queue, wanted).await?;
            let (Some(first), Some(last)) = (slots.first(), slots.last()) else {
                return Err(invalid_data(format!("{queue:?} has no slot {from}")));
            };
            if position < first.extent.position {
                (offsets.end, positions.end) = (from, first.extent.position);
            } else if position > last.extent.position {
                offsets.start = from + slots.len() as u64;
                positions.start = last.extent.position;
            } else {
                let found = slots.binary_search_by_key(&position, |slot| slot.extent.position);
                return Ok(found.ok().map(|at| (from + at as u64, slots[at])));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests;
