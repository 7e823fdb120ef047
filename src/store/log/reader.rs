//! Reading the log: by entry for replication and apply, by position for consumers.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::CommitLog;
use super::frame::{Frame, Position};
use super::segment::Segment;
use crate::codec::invalid_data;
use crate::env::blocking;

/// Stored bytes, and the checksum that they had when their entry was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub position: Position,
    pub len: u32,
    pub crc: u32,
}

impl CommitLog {
    /// The first entries of `indexes` that the log holds: up to `max_bytes`, but at least one
    /// if there is any.
    pub async fn read(&self, indexes: Range<u64>, max_bytes: u64) -> io::Result<Vec<Frame>> {
        loop {
            let (wanted, from, base, end, generation) = {
                let inner = self.inner.lock();
                let outline = &inner.outline;
                let wanted = indexes.start.max(outline.first_index())
                    ..indexes.end.min(outline.end.next_index());
                if wanted.is_empty() {
                    return Ok(Vec::new());
                }
                if let Some(mut frames) = inner.tail.since(wanted.start) {
                    return collect(wanted, max_bytes, || Ok(frames.next().cloned()));
                }
                let unmapped = || invalid_data(format!("entry {} is in no segment", wanted.start));
                let from = outline
                    .landmark_for(wanted.start)
                    .ok_or_else(unmapped)?
                    .position;
                let (base, end) = outline.segment_at(from).ok_or_else(unmapped)?;
                let end = inner.tail.start().map_or(end, |tail| end.min(tail));
                (wanted, from, base, end, inner.generation)
            };
            let dir = self.dir.clone();
            let frames = blocking(move || {
                let segment = Segment::open(&dir, base)?;
                let mut frames = segment.frames(from, end);
                collect(wanted, max_bytes, || frames.next())
            });
            let frames = frames.await;
            if self.inner.lock().generation == generation {
                return frames;
            }
        }
    }

    /// The extents, which must be committed and ascending, back to back. What comes from disk
    /// is verified.
    pub async fn read_extents(self: &Arc<Self>, extents: &[Extent]) -> io::Result<Vec<u8>> {
        let recent: Vec<_> = {
            let inner = self.inner.lock();
            let in_tail =
                |extent: &Extent| inner.tail.bytes_at(extent.position, extent.len as usize);
            extents.iter().rev().map_while(in_tail).collect()
        };
        let mut bytes = Vec::with_capacity(extents.iter().map(|extent| extent.len as usize).sum());
        let older = extents[..extents.len() - recent.len()].to_vec();
        if !older.is_empty() {
            let log = self.clone();
            bytes = blocking(move || log.read_from_disk(&older, bytes)).await?;
        }
        recent
            .iter()
            .rev()
            .for_each(|part| bytes.extend_from_slice(part));
        Ok(bytes)
    }

    fn read_from_disk(&self, extents: &[Extent], mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut rest = extents;
        while let Some(first) = rest.first() {
            let found = self.inner.lock().outline.segment_at(first.position);
            let (base, end) = found
                .filter(|&(_, end)| first.position < end)
                .ok_or_else(|| {
                    let text = format!("position {} is not in the log", first.position);
                    io::Error::new(io::ErrorKind::NotFound, text)
                })?;
            let segment = Segment::open(&self.dir, base)?;
            let here;
            (here, rest) = rest.split_at(rest.iter().take_while(|e| e.position < end).count());
            for run in here.chunk_by(|a, b| a.position + a.len.into() == b.position) {
                read_run(&segment, run, &mut bytes)?;
            }
        }
        Ok(bytes)
    }
}

/// Reads adjacent extents with one call.
fn read_run(segment: &Segment, run: &[Extent], bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut at = bytes.len();
    bytes.resize(
        at + run.iter().map(|extent| extent.len as usize).sum::<usize>(),
        0,
    );
    segment
        .file
        .read_at(&mut bytes[at..], segment.file_offset(run[0].position))?;
    for extent in run {
        let end = at + extent.len as usize;
        if crc32fast::hash(&bytes[at..end]) != extent.crc {
            let cause = invalid_data("the record fails its checksum");
            return Err(segment.locate(extent.position, cause));
        }
        at = end;
    }
    Ok(())
}

fn collect(
    wanted: Range<u64>,
    max_bytes: u64,
    mut next: impl FnMut() -> io::Result<Option<Frame>>,
) -> io::Result<Vec<Frame>> {
    let (mut frames, mut bytes) = (Vec::new(), 0);
    while let Some(frame) = next()? {
        if frame.id.index < wanted.start {
            continue;
        }
        bytes += frame.len();
        if bytes > max_bytes && !frames.is_empty() {
            break;
        }
        let last = frame.id.index + 1 >= wanted.end;
        frames.push(frame);
        if last {
            break;
        }
    }
    match frames.first() {
        Some(first) if first.id.index == wanted.start => Ok(frames),
        _ => Err(invalid_data(format!(
            "entry {} is missing from its segment",
            wanted.start
        ))),
    }
}
