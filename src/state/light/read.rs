//! Finding a light queue's messages by their links.

use std::io;
use std::ops::Range;

use super::{CELLS, Links, Stop, keys_in};
use crate::codec::invalid_data;
use crate::env::blocking;
use crate::protocol::message::properties;
use crate::protocol::message::record::{self, Record};
use crate::state::Machine;
use crate::store::queue::{ConsumeQueues, QueueKey, Slot};

/// Visits no message before `offsets`, so none that retention has taken.
fn walk(cells: &ConsumeQueues, from: Stop, offsets: Range<u64>) -> io::Result<Vec<(Slot, u64)>> {
    let (mut cell, mut offset, mut found) = (from.cell, from.offset, Vec::new());
    loop {
        let pair = cells.read_all(CELLS, cell..cell + 2)?;
        let links = Links::from(pair[1]);
        if offset < offsets.end {
            found.push((pair[0], cell));
        }
        if offset == offsets.start {
            found.reverse();
            return Ok(found);
        }
        let jump = 2_u64.saturating_pow(links.jump_order.into()) - 1;
        (cell, offset) = match offset.checked_sub(jump) {
            Some(landing) if jump > 0 && landing >= offsets.end - 1 => (links.jump_cell, landing),
            _ => (links.previous_cell, offset - 1),
        };
    }
}

impl Machine {
    /// The slots of `offsets`, which is not empty, each with its cell.
    pub(in crate::state) async fn light_slots(
        &self,
        queue: QueueKey,
        offsets: Range<u64>,
    ) -> io::Result<Vec<(Slot, u64)>> {
        let reaching = |stop: &&Stop| stop.offset >= offsets.end - 1;
        let from = (self.view().state.light.queues.get(&queue))
            .and_then(|queue| queue.chain.iter().find(reaching).copied());
        let from = from.ok_or_else(|| io::Error::other("the light queue has been deleted"))?;
        let cells = self.queues.clone();
        blocking(move || walk(&cells, from, offsets)).await
    }

    /// Tells each record its offsets in all its light queues, as RocketMQ does. They are in the
    /// cells around its own.
    pub(in crate::state) async fn with_light_offsets(
        &self,
        queue: QueueKey,
        records: Vec<u8>,
        own_cells: Vec<u64>,
    ) -> io::Result<Vec<u8>> {
        let cells = self.queues.clone();
        blocking(move || {
            let mut told = Vec::with_capacity(records.len());
            for (next, cell) in record::split(&records).zip(own_cells) {
                let (record, _) = next.map_err(invalid_data)?;
                let keys: Vec<_> = keys_in(record.properties).collect();
                let before = keys.iter().position(|&key| key == queue);
                let first = before.and_then(|before| cell.checked_sub(2 * before as u64));
                let first = first.ok_or_else(|| invalid_data("it is not in this light queue"))?;
                let pairs = cells.read_all(CELLS, first..first + 2 * keys.len() as u64)?;
                let offset = |pair: &[Slot]| Links::from(pair[1]).offset.to_string();
                let offsets: Vec<_> = pairs.chunks_exact(2).map(offset).collect();
                let added = [(properties::LIGHT_OFFSETS, &*offsets.join(","))];
                let properties = &properties::edited(record.properties, &[], &added);
                Record {
                    properties,
                    ..record
                }
                .encode(&mut told);
            }
            Ok(told)
        })
        .await
    }
}
