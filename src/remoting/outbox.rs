//! Frames on their way to a socket. Small ones are copied together, and a large body is shared.

use std::io::IoSlice;

use bytes::{Bytes, BytesMut};

use crate::protocol::Command;
use crate::protocol::frame::MAX_FRAME_BYTES;

const SHARED_BODY_BYTES: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
#[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
pub struct OversizedFrame(usize);

#[derive(Debug, Default)]
pub struct Outbox {
    parts: Vec<Bytes>,
    /// Follows `parts`.
    open: BytesMut,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.open.is_empty()
    }

    /// Returns the frame's length.
    pub fn push(&mut self, command: &Command) -> Result<usize, OversizedFrame> {
        let (start, body) = (self.open.len(), &command.body);
        command.encode_head(&mut self.open);
        let frame_bytes = self.open.len() - start + body.len();
        if frame_bytes > MAX_FRAME_BYTES {
            self.open.truncate(start);
            return Err(OversizedFrame(frame_bytes));
        }
        match body.len() < SHARED_BODY_BYTES {
            true => self.open.extend_from_slice(body),
            false => (self.parts).extend([self.open.split().freeze(), body.clone()]),
        }
        Ok(frame_bytes)
    }

    /// None is empty.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let all = self.parts.iter().map(|part| &**part).chain([&*self.open]);
        all.filter(|it| !it.is_empty()).map(IoSlice::new).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_their_bytes_and_order_whatever_their_size() {
        let (mut outbox, mut expected) = (Outbox::default(), BytesMut::new());
        let large = SHARED_BODY_BYTES;
        for (code, size) in (0..).zip([0, large, large, large - 1, MAX_FRAME_BYTES, 1, large]) {
            let command = Command::request(code).with_body(vec![code as u8; size]);
            let before = expected.len();
            let length = (size < MAX_FRAME_BYTES).then(|| {
                command.encode(&mut expected);
                expected.len() - before
            });
            assert_eq!(outbox.push(&command).ok(), length);
        }
        let written: Vec<u8> = outbox.slices().iter().flat_map(|it| it.to_vec()).collect();
        assert_eq!(written, expected);
    }
}
