//! Reading and mending a log through its files alone, which works on one that cannot be opened.
//!
//! A committed frame lies at the same position on every replica, so a position is enough to
//! find it, whatever damage comes before. Everything here blocks.

use std::io;

use super::frame::{Boundary, Frame, Position};
use super::marks::MarksFile;
use super::segment::{self, SEGMENT_HEADER_BYTES, Segment};
use crate::store::Directory;
use crate::store::small_file::SmallFile;

pub fn saved_start(dir: &Directory) -> io::Result<Boundary> {
    Boundary::read(&*dir.disk, &dir.path("start"))
}

/// How far the marks show the log to be committed.
pub fn saved_committed(dir: &Directory) -> io::Result<Position> {
    let marks = MarksFile::open(&*dir.disk, &dir.layout.root)?;
    Ok(marks.saved.unwrap_or_default().committed)
}

/// What the segments hold, with any zeros at their ends.
pub fn stored_bytes(dir: &Directory) -> io::Result<u64> {
    let size = |base| Ok(Segment::open(dir, base)?.end()? - base);
    segment::bases(dir)?.into_iter().map(size).sum()
}

/// The good frames that one segment holds from `position` on: about `max_bytes`, but at least
/// one if there is any.
pub fn stored_frames(dir: &Directory, position: Position, max_bytes: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut read = || {
        let Some(base) = segment::bases(dir)?.into_iter().rfind(|&it| it <= position) else {
            return Ok(());
        };
        let segment = Segment::open(dir, base)?;
        let mut reader = segment.frames(position, segment.end()?);
        while let Some(frame) = reader.next()? {
            if frame.end().position - position > max_bytes && !frames.is_empty() {
                break;
            }
            frames.push(frame);
        }
        io::Result::Ok(())
    };
    if let Err(error) = read() {
        tracing::debug!("the stored frames from position {position} end early: {error}");
    }
    frames
}

/// Writes consecutive committed frames in their place, as many as belong in one segment, and
/// returns where those end. A segment that is missing is made again.
pub fn put_back(
    dir: &Directory,
    frames: &[Frame],
    segment_bytes: u64,
) -> io::Result<Option<Position>> {
    let Some(first) = frames.first() else {
        return Ok(None);
    };
    let bases = segment::bases(dir)?;
    let (before, after) = bases.split_at(bases.partition_point(|&it| it <= first.position));
    let full_at = |base: Position| base + segment_bytes.saturating_sub(SEGMENT_HEADER_BYTES);
    let (mut base, mut limit) = (first.position, full_at(first.position));
    if let Some(&last) = before.last() {
        let end = Segment::open(dir, last)?.end()?;
        if end > first.position || (end == first.position && first.end().position <= full_at(last))
        {
            (base, limit) = (last, full_at(last).max(end));
        }
    }
    let limit = limit.max(first.end().position);
    let limit = after.first().map_or(limit, |&next| limit.min(next));
    let frames = &frames[..frames.partition_point(|frame| frame.end().position <= limit)];
    if !frames.is_empty() {
        segment::rewrite(dir, base, frames)?;
    }
    Ok(frames.last().map(|last| last.end().position))
}
