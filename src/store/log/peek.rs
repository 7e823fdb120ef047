//! Looking at a position that came from outside, where no checksum is known yet.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::CommitLog;
use super::frame::Position;
use super::segment::Segment;
use crate::env::blocking;

impl CommitLog {
    /// The written bytes of a short range, up to the end of its segment. They are not verified,
    /// so they can only tell where to look for a checksum.
    pub async fn peek(&self, range: Range<Position>) -> io::Result<Bytes> {
        let (base, end) = {
            let inner = self.inner.lock();
            let len = (range.end - range.start) as usize;
            if let Some(recent) = inner.tail.bytes_at(range.start, len) {
                return Ok(recent);
            }
            match inner.outline.segment_at(range.start) {
                Some(segment) => segment,
                None => return Ok(Bytes::new()),
            }
        };
        let dir = self.dir.clone();
        blocking(move || {
            let segment = Segment::open(&dir, base)?;
            let mut bytes = vec![0; (range.end.min(end) - range.start) as usize];
            let offset = segment.file_offset(range.start);
            segment.file.read_at(&mut bytes, offset)?;
            Ok(bytes.into())
        })
        .await
    }

    /// Checks the frames around `position`, repairing them if need be, so that a peek there
    /// can be believed.
    pub async fn verify_around(&self, position: Position) -> io::Result<()> {
        self.repair(position).await
    }
}
