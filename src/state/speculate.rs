//! Looks past the commit point, which only a planted bug has any business doing.

use super::apply::Effects;
use super::{Machine, Outcome};
use crate::protocol::message::record;
use crate::store::queue::QueueKey;

impl Machine {
    /// The effects that the log's unapplied entries would have, by payload CRC.
    async fn speculate(&self) -> Vec<(u32, Effects)> {
        let mut image = self.view().clone();
        let frames = self
            .log
            .read(image.end.next_index()..u64::MAX, u64::MAX)
            .await
            .unwrap_or_default();
        frames
            .iter()
            .filter_map(|frame| Some((frame.payload.crc(), image.state.apply(frame).ok()?)))
            .collect()
    }

    pub async fn uncommitted_outcomes(&self, payload_crc: u32) -> Option<Vec<Outcome>> {
        let found = self
            .speculate()
            .await
            .into_iter()
            .find(|(crc, _)| *crc == payload_crc);
        Some(found?.1.outcomes)
    }

    pub async fn uncommitted_record(&self, queue: QueueKey, offset: u64) -> Option<Vec<u8>> {
        let mut slots = self
            .speculate()
            .await
            .into_iter()
            .flat_map(|(_, effects)| effects.slots);
        let (.., slot) = slots.find(|&(key, at, _)| (key, at) == (queue, offset))?;
        let mut bytes = self.log.read_extents(&[slot.extent]).await.ok()?;
        record::set_offsets(&mut bytes, offset, slot.extent.position.0);
        Some(bytes)
    }
}
