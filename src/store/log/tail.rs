//! The newest frames, in memory. Replication, apply and consumers that keep up read here.
//!
//! Invariant: every frame that is not yet written is in the tail.

use std::collections::VecDeque;

use super::frame::{Frame, Position};

/// How much is kept of what has been applied.
const KEPT_BYTES: u64 = 8 << 20;
/// The most in all, unless more is unwritten. Apply has to read the rest back.
const MAX_BYTES: u64 = 32 << 20;
/// Tiny frames cost more in bookkeeping than in bytes.
const KEPT_FRAMES: usize = 8192;

#[derive(Default)]
pub struct Tail(VecDeque<Frame>);

impl Tail {
    pub fn push(&mut self, frame: Frame, written: Position, applied: Position) {
        let end = frame.end().position;
        self.0.push_back(frame);
        while let Some(oldest) = self.0.front()
            && oldest.end().position <= written
            && (applied - oldest.position > KEPT_BYTES
                || end - oldest.position > MAX_BYTES
                || self.0.len() > KEPT_FRAMES)
        {
            self.0.pop_front();
        }
    }

    pub fn start(&self) -> Option<Position> {
        Some(self.0.front()?.position)
    }

    /// The frames from `index` on, if the tail reaches back that far.
    pub fn since(&self, index: u64) -> Option<impl Iterator<Item = &Frame>> {
        let skipped = index.checked_sub(self.0.front()?.id.index)?;
        Some(self.0.iter().skip(skipped as usize))
    }

    /// `len` bytes inside one frame's payload.
    pub fn bytes_at(&self, position: Position, len: usize) -> Option<bytes::Bytes> {
        let after = self
            .0
            .partition_point(|frame| frame.payload_position() <= position);
        let frame = self.0.get(after.checked_sub(1)?)?;
        let from = (position - frame.payload_position()) as usize;
        let payload = frame.payload.bytes();
        Some(payload.slice_ref(payload.get(from..from.checked_add(len)?)?))
    }

    pub fn retain(&mut self, keep: impl FnMut(&Frame) -> bool) {
        self.0.retain(keep);
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::{EntryId, HEADER_BYTES, Kind, Payload};
    use super::*;

    #[test]
    fn frames_stay_until_written_and_within_a_bound_until_applied() {
        let payload = Payload::new(Kind::Data, vec![0; (1 << 20) - HEADER_BYTES].into());
        // All in MiB, of a log of 50.
        for (written, applied, start) in [(50, 50, 42), (50, 40, 32), (50, 0, 18), (5, 0, 5)] {
            let mut tail = Tail::default();
            for index in 0..50 {
                let frame = Frame {
                    id: EntryId { term: 1, index },
                    position: Position(index << 20),
                    payload: payload.clone(),
                };
                tail.push(frame, Position(written << 20), Position(applied << 20));
            }
            assert_eq!(tail.start(), Some(Position(start << 20)));
        }
    }
}
