//! The log's shape, kept in memory: its ends, its segments, and a sparse map from entry
//! index to position.

use std::io;

use serde::{Deserialize, Serialize};

use super::frame::{Boundary, EntryId, Frame, Position};
use crate::codec::invalid_data;
use crate::store::small_file::SmallFile;

/// Bounds the scan from a landmark to any entry.
const LANDMARK_SPACING_BYTES: u64 = 512 << 10;

/// Where an entry starts. The first entry of each segment and of each term has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub id: EntryId,
    pub position: Position,
}

/// A segment's `.idx` file, which spares recovery a scan up to `end`. It covers only entries
/// that are committed and synced, so no truncation can outdate it.
#[derive(Serialize, Deserialize)]
pub struct SegmentIndex {
    pub store_id: u64,
    pub landmarks: Vec<Landmark>,
    pub end: Boundary,
}

impl SmallFile for SegmentIndex {
    const MAGIC: [u8; 4] = *b"KIDX";
}

/// The `start` file: everything before this place has been purged.
impl SmallFile for Boundary {
    const MAGIC: [u8; 4] = *b"KBEG";
}

#[derive(Default)]
pub struct Outline {
    /// May lie inside the first segment.
    pub start: Boundary,
    pub end: Boundary,
    /// The base of each segment, ascending.
    pub segments: Vec<Position>,
    pub landmarks: Vec<Landmark>,
}

impl Outline {
    pub fn empty_at(start: Boundary) -> Self {
        Self {
            start,
            end: start,
            ..Self::default()
        }
    }

    pub fn check_continues(&self, frame: &Frame) -> io::Result<()> {
        let follows = |last: EntryId| frame.id.index == self.end.next_index() && frame.id > last;
        if frame.position == self.end.position && self.end.after.is_none_or(follows) {
            return Ok(());
        }
        Err(invalid_data(format!(
            "{:?} at position {} does not continue the log, which ends with {:?} at {}",
            frame.id, frame.position, self.end.after, self.end.position
        )))
    }

    pub fn extend(&mut self, frame: &Frame, starts_segment: bool) {
        if starts_segment {
            self.segments.push(frame.position);
        }
        let far_from = |last: &Landmark| {
            last.id.term != frame.id.term
                || frame.position - last.position >= LANDMARK_SPACING_BYTES
        };
        if starts_segment || self.landmarks.last().is_none_or(far_from) {
            self.landmarks.push(Landmark {
                id: frame.id,
                position: frame.position,
            });
        }
        self.end = frame.end();
    }

    /// The index of the first entry held, or of the next one if there is none.
    pub fn first_index(&self) -> u64 {
        let first_stored = self.landmarks.first().map_or(0, |first| first.id.index);
        first_stored.max(self.start.next_index())
    }

    /// The nearest landmark at or before an entry.
    pub fn landmark_for(&self, index: u64) -> Option<Landmark> {
        let after = self
            .landmarks
            .partition_point(|mark| mark.id.index <= index);
        self.landmarks[..after]
            .last()
            .map(|&mark| self.not_before_start(mark))
    }

    /// Expired bytes are never read: no peer could repair them.
    pub fn not_before_start(&self, mark: Landmark) -> Landmark {
        if mark.position >= self.start.position {
            return mark;
        }
        Landmark {
            id: EntryId {
                term: mark.id.term,
                index: self.start.next_index(),
            },
            position: self.start.position,
        }
    }

    /// The base and end of the segment that holds `position`.
    pub fn segment_at(&self, position: Position) -> Option<(Position, Position)> {
        let after = self.segments.partition_point(|&base| base <= position);
        let end = self.segments.get(after).unwrap_or(&self.end.position);
        Some((*self.segments[..after].last()?, *end))
    }

    /// The last entry of each term that has ended.
    pub fn term_ends(&self) -> Vec<EntryId> {
        let changes = self
            .landmarks
            .array_windows()
            .filter(|[a, b]| a.id.term != b.id.term);
        changes
            .map(|[before, next]| last_before(before, next))
            .collect()
    }

    /// Drops everything from `end` on, and returns the segments that are left empty.
    pub fn cut_back(&mut self, end: Boundary) -> Vec<Position> {
        self.end = end;
        self.landmarks.retain(|mark| mark.position < end.position);
        let kept = self.segments.partition_point(|&base| base < end.position);
        self.segments.split_off(kept)
    }

    /// Drops everything before `start`, and returns the segments that are left empty.
    pub fn cut_front(&mut self, start: Boundary) -> Vec<Position> {
        // A peer's anchor may stand where this log has entries that were never committed.
        let forks = |last: EntryId| {
            self.landmark_for(last.index)
                .is_some_and(|mark| mark.id.term != last.term)
        };
        if start.next_index() >= self.end.next_index() || start.after.is_some_and(forks) {
            return std::mem::replace(self, Self::empty_at(start)).segments;
        }
        self.start = start;
        let keep_from = self.segment_at(start.position).unwrap_or_default().0;
        self.landmarks.retain(|mark| mark.position >= keep_from);
        let dropped = self.segments.partition_point(|&base| base < keep_from);
        self.segments.drain(..dropped).collect()
    }

    /// The `.idx` content, up to `upto`, of each segment with entries in `from..upto`.
    pub fn indexes(&self, store_id: u64, from: Position, upto: Boundary) -> Vec<SegmentIndex> {
        let mark_at = |at: Position| self.landmarks.partition_point(|mark| mark.position < at);
        let index_of = |&base: &Position| {
            let end = self.segment_at(base)?.1.min(upto.position);
            if end <= from.max(base) {
                return None;
            }
            let landmarks = self.landmarks[mark_at(base)..mark_at(end)].to_vec();
            let end = if end == upto.position {
                upto
            } else {
                let after = Some(last_before(
                    landmarks.last()?,
                    self.landmarks.get(mark_at(end))?,
                ));
                Boundary {
                    after,
                    position: end,
                }
            };
            Some(SegmentIndex {
                store_id,
                landmarks,
                end,
            })
        };
        self.segments.iter().filter_map(index_of).collect()
    }
}

/// The entry just before `next`, given the landmark before it.
fn last_before(before: &Landmark, next: &Landmark) -> EntryId {
    EntryId {
        term: before.id.term,
        index: next.id.index.saturating_sub(1),
    }
}
