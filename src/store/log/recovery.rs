//! Finding the end of the log at start-up.
//!
//! The *floor* is the highest position known to have been synced: by the marks, by a
//! checkpoint or by a segment's index. The first bad or missing frame is judged against it.
//!
//! | First fault            | Meaning                   | Action                              |
//! |------------------------|---------------------------|-------------------------------------|
//! | none, end ≥ floor      | whole log                 | keep all                            |
//! | at or above the floor  | write torn by a crash     | cut there, even if valid frames follow: pages persist out of order |
//! | below the floor        | damage to synced data     | refuse to start, and change nothing |
//! | any, marks unreadable  | cannot be told apart      | refuse to start, and change nothing |
//!
//! Zeros from the end of a frame to the end of its file count as no bytes at all.

use std::io;

use super::files::saved_start;
use super::frame::{Boundary, Position};
use super::marks::{Marks, MarksFile};
use super::outline::{Outline, SegmentIndex};
use super::segment::{self, Segment};
use crate::codec::invalid_data;
use crate::store::Directory;
use crate::store::small_file::{SmallFile, list_numbered, numbered};

pub struct Recovered {
    pub outline: Outline,
    pub marks: MarksFile,
    /// The segments' index files reach this far.
    pub indexed: Position,
}

/// Synced data is damaged or missing from `position` on.
#[derive(Debug, thiserror::Error)]
#[error(
    "the commit log is damaged at position {position}, and was synced up to at least {floor} ({cause}); nothing was cut, because acknowledged messages may lie beyond"
)]
pub struct Damaged {
    pub position: Position,
    floor: Position,
    cause: String,
}

impl Damaged {
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

/// Forgets that the log was synced past `position`, so that the next recovery cuts it there.
/// Safe only once another copy of the rest is certain. Blocks.
pub fn give_up_after(dir: &Directory, position: Position) -> io::Result<()> {
    let start = saved_start(dir)?.position;
    for home in dir.log_dirs.all() {
        for base in list_numbered(&*dir.disk, home, "idx")? {
            let path = home.join(numbered(base, "idx"));
            let index = SegmentIndex::read(&*dir.disk, &path);
            if !index.is_ok_and(|index| index.end.position <= position) {
                dir.disk.remove(&path)?;
            }
        }
        dir.disk.sync_dir(home)?;
    }
    if position < start {
        segment::bases(dir)?
            .into_iter()
            .rev()
            .try_for_each(|base| segment::remove(dir, base))?;
    }
    let mut marks = MarksFile::open(&*dir.disk, &dir.layout.root)?;
    let synced = position.max(start);
    marks.save(Marks {
        synced,
        committed: marks.saved.unwrap_or_default().committed.min(synced),
    })
}

struct Scan<'a> {
    dir: &'a Directory,
    outline: Outline,
    floor: Position,
    indexed: Position,
}

/// On success, all that the log holds is durable.
pub fn recover(dir: &Directory, checkpoint: Position) -> io::Result<Recovered> {
    let start = saved_start(dir)?;
    let mut marks = MarksFile::open(&*dir.disk, &dir.layout.root)?;
    let saved = marks.saved.unwrap_or_default();
    let bases = segment::bases(dir)?;

    let mut scan = Scan {
        dir,
        outline: Outline::empty_at(start),
        floor: saved.synced.max(checkpoint),
        indexed: start.position,
    };
    let live = &bases[first_live(dir, &bases, start)?..];
    let fault = match live.iter().try_for_each(|&base| scan.segment(base)) {
        Ok(()) => None,
        Err(fault) if fault.kind() == io::ErrorKind::InvalidData => Some(fault),
        Err(error) => return Err(error),
    };
    let Scan {
        outline,
        floor,
        indexed,
        ..
    } = scan;
    let end = outline.end.position;
    if end < floor.max(start.position) || (fault.is_some() && marks.saved.is_none()) {
        let dirs = dir.log_dir_names();
        let cause = fault.map_or(format!("the log in {dirs} ends early"), |fault| {
            fault.to_string()
        });
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            Damaged {
                position: end,
                floor,
                cause,
            },
        ));
    }
    if let Some(fault) = fault {
        tracing::warn!("cutting a torn write off the commit log at position {end}: {fault}");
    }

    let unused = |base: &&Position| outline.segments.binary_search(base).is_err();
    for &base in bases.iter().rev().filter(unused) {
        segment::remove(dir, base)?;
    }
    make_durable(dir, &outline, floor)?;
    marks.save(Marks {
        synced: end,
        committed: saved.committed,
    })?;
    Ok(Recovered {
        outline,
        marks,
        indexed,
    })
}

/// How many segments an interrupted purge left behind.
fn first_live(dir: &Directory, bases: &[Position], start: Boundary) -> io::Result<usize> {
    let from_start = bases.partition_point(|&base| base < start.position);
    let straddles = match bases[..from_start].last() {
        Some(&base) => match Segment::open(dir, base)?.is_blank_from(start.position) {
            // There is something, if it cannot be read.
            Err(error) if segment::is_damage(&error) => true,
            blank => !blank?,
        },
        None => false,
    };
    Ok(from_start - usize::from(straddles))
}

impl Scan<'_> {
    fn segment(&mut self, base: Position) -> io::Result<()> {
        let segment = Segment::open(self.dir, base)?;
        let file_end = segment.end()?;
        let index = self.read_index(base);
        if let Some(index) = &index {
            self.floor = self.floor.max(index.end.position);
        }
        if self.outline.segments.is_empty() && base < self.outline.start.position {
            self.outline.end = Boundary {
                after: None,
                position: base,
            };
        }
        if base != self.outline.end.position {
            let cause = format!("the segment before ends at {}", self.outline.end.position);
            return Err(segment.locate(base, invalid_data(cause)));
        }
        let index = index.filter(|index| index.end.position <= file_end);
        match segment.check_header(self.dir) {
            // The index shows whose segment this is, and its frames have checksums of their own.
            Err(fault) if fault.kind() == io::ErrorKind::InvalidData && index.is_some() => {
                tracing::warn!("writing a damaged segment header again: {fault}");
                let segment = Segment::open_writable(self.dir, base)?;
                segment.write_header(self.dir)?;
                segment.file.sync()?;
            }
            other => other?,
        }

        if let Some(index) = index {
            if base <= self.indexed {
                self.indexed = index.end.position;
            }
            self.outline.segments.push(base);
            self.outline.landmarks.extend(index.landmarks);
            self.outline.end = index.end;
        }
        let mut frames = segment.frames(self.outline.end.position, file_end);
        loop {
            let frame = match frames.next() {
                Ok(Some(frame)) => frame,
                Err(fault) if !segment.is_blank_from(self.outline.end.position)? => {
                    return Err(fault);
                }
                _ => return Ok(()),
            };
            let continues = self.outline.check_continues(&frame);
            continues.map_err(|cause| segment.locate(frame.position, cause))?;
            self.outline.extend(&frame, frame.position == base);
        }
    }

    /// An index that is missing or damaged only costs a longer scan.
    fn read_index(&self, base: Position) -> Option<SegmentIndex> {
        let path = segment::path(self.dir, base, "idx");
        let index = SegmentIndex::read(&*self.dir.disk, &path).ok()?;
        (index.store_id == self.dir.store_id && index.landmarks.first()?.position == base)
            .then_some(index)
    }
}

/// Writes what lies above the floor again, and syncs it. After a failed sync the kernel may
/// hold pages that it will never write, yet Raft takes the log that it finds for durable.
fn make_durable(dir: &Directory, outline: &Outline, floor: Position) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    let spans = outline
        .segments
        .iter()
        .filter_map(|&base| outline.segment_at(base));
    for (base, end) in spans.filter(|&(_, end)| end >= floor) {
        let segment = Segment::open_writable(dir, base)?;
        if base >= floor {
            segment.write_header(dir)?;
        }
        let mut next = floor.max(base);
        while next < end {
            let chunk = &mut buffer[..(end - next).min(1 << 20) as usize];
            segment.file.read_at(chunk, segment.file_offset(next))?;
            segment.file.write_at(&[chunk], segment.file_offset(next))?;
            next = next + chunk.len() as u64;
        }
        segment.file.cut(segment.file_offset(end))?;
        segment.file.sync()?;
    }
    for home in dir.log_dirs.all() {
        dir.disk.remove(&home.join(segment::SPARE))?;
        dir.disk.sync_dir(home)?;
    }
    Ok(())
}
