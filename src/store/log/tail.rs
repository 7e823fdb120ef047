//! The newest frames, in memory. Replication, apply and consumers that keep up read here.
//!
//! Invariant: every frame that is not yet written is in the tail.

use std::collections::VecDeque;

use super::frame::{Frame, Position};

/// How much is kept beyond what is unwritten.
const KEPT_BYTES: u64 = 8 << 20;
/// Tiny frames cost more in bookkeeping than in bytes.
const KEPT_FRAMES: usize = 8192;

#[derive(Default)]
pub struct Tail(VecDeque<Frame>);

impl Tail {
    pub fn push(&mut self, frame: Frame, written: Position) {
        let end = frame.end().position;
        self.0.push_back(frame);
        while let Some(oldest) = self.0.front()
            && oldest.end().position <= written
            && (end - oldest.position > KEPT_BYTES || self.0.len() > KEPT_FRAMES)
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
