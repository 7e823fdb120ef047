//! Reading every frame of a stopped node's log, and writing nothing.
//!
//! Faults are judged as `recovery` judges them. Unlike it, a walk trusts no index, and goes on
//! after damage from the next sound frame, so that it names all of it.

use std::io;

use memchr::memmem;

use super::frame::{Boundary, Frame, HEADER_BYTES, Header, MAGIC, Position};
use super::marks::MarksFile;
use super::outline::SegmentIndex;
use super::segment::{self, Segment, is_damage};
use crate::codec::invalid_data;
use crate::store::Directory;
use crate::store::small_file::SmallFile;

const SEARCH_BYTES: u64 = 1 << 20;

pub enum Step {
    Frame(Frame),
    /// Synced frames are wrong or gone.
    Damage(io::Error),
    /// Damage to something that a start makes again.
    Rebuildable(io::Error),
    /// The log ends in a write that a crash tore, and that a start cuts off.
    Torn(io::Error),
}

struct Walk<'a, V> {
    dir: &'a Directory,
    visit: V,
    /// The log is known to have been synced this far.
    floor: Position,
    has_marks: bool,
    end: Boundary,
    /// Damage has been named, and no frame found since.
    astray: bool,
    torn: bool,
}

/// Gives `visit` all from `start` on. `checkpoint` is a position that is known to have been
/// synced. Blocks.
pub fn walk(
    dir: &Directory,
    start: Boundary,
    checkpoint: Position,
    mut visit: impl FnMut(Step) -> io::Result<()>,
) -> io::Result<()> {
    let marks = MarksFile::read(&*dir.disk, &dir.layout.root);
    let mut floor = checkpoint.max(marks.as_ref().map_or(start.position, |it| it.synced));
    let has_marks = marks.is_ok();
    if let Err(fault) = marks {
        visit(Step::Rebuildable(fault))?;
    }
    let bases = segment::bases(dir)?;
    let first = bases.partition_point(|&base| base <= start.position);
    let live = &bases[first.saturating_sub(1)..];
    for &base in live {
        match SegmentIndex::read(&*dir.disk, &segment::path(dir, base, "idx")) {
            Ok(index) if index.store_id == dir.store_id => floor = floor.max(index.end.position),
            Err(fault) if fault.kind() != io::ErrorKind::NotFound => {
                visit(Step::Rebuildable(fault))?;
            }
            _ => {}
        }
    }
    let mut walk = Walk {
        dir,
        visit,
        floor,
        has_marks,
        end: start,
        astray: false,
        torn: false,
    };
    for &base in live {
        walk.segment(base, base.max(start.position))?;
        if walk.torn {
            return Ok(());
        }
    }
    let end = walk.end.position;
    if end < floor && !walk.astray {
        let dirs = dir.log_dir_names();
        walk.fault(invalid_data(format!(
            "the log in {dirs} ends at position {end}, but was synced up to {floor}"
        )))?;
    }
    Ok(())
}

impl<V: FnMut(Step) -> io::Result<()>> Walk<'_, V> {
    fn segment(&mut self, base: Position, mut from: Position) -> io::Result<()> {
        let segment = Segment::open(self.dir, base)?;
        if from != self.end.position && !self.astray {
            let cause = format!("the segment before ends at position {}", self.end.position);
            self.fault(segment.locate(from, invalid_data(cause)))?;
        }
        match segment.check_header(self.dir) {
            _ if self.torn => {}
            Ok(()) => {}
            Err(fault) if self.is_unsynced(from) && is_damage(&fault) => self.fault(fault)?,
            Err(fault) => (self.visit)(Step::Damage(fault))?,
        }
        while !self.torn {
            let Some(fault) = self.frames(&segment, &mut from)? else {
                break;
            };
            self.fault(fault)?;
            match next_header(&segment, from + 1)? {
                Some(next) => from = next,
                None => break,
            }
        }
        Ok(())
    }

    /// Moves `next` over sound frames, and returns what is wrong there unless the segment ends.
    fn frames(&mut self, segment: &Segment, next: &mut Position) -> io::Result<Option<io::Error>> {
        let mut frames = segment.frames(*next, segment.end()?);
        loop {
            let frame = match frames.next() {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(None),
                Err(error) if !is_damage(&error) => return Err(error),
                Err(_) if segment.is_blank_from(*next).unwrap_or(false) => return Ok(None),
                Err(fault) => return Ok(Some(fault)),
            };
            let follows = |last| frame.id.index == self.end.next_index() && frame.id > last;
            if !self.astray && !self.end.after.is_none_or(follows) {
                let cause = format!("{:?} does not follow {:?}", frame.id, self.end.after);
                return Ok(Some(segment.locate(*next, invalid_data(cause))));
            }
            (self.end, self.astray) = (frame.end(), false);
            *next = self.end.position;
            (self.visit)(Step::Frame(frame))?;
        }
    }

    fn is_unsynced(&self, position: Position) -> bool {
        self.has_marks && position >= self.floor
    }

    /// Something is wrong after the last sound frame.
    fn fault(&mut self, fault: io::Error) -> io::Result<()> {
        (self.astray, self.torn) = (true, self.is_unsynced(self.end.position));
        (self.visit)(match self.torn {
            true => Step::Torn(fault),
            false => Step::Damage(fault),
        })
    }
}

/// The first sound header from `from` on. It names its own position, so the copy of one inside a
/// message does not pass.
fn next_header(segment: &Segment, mut from: Position) -> io::Result<Option<Position>> {
    let end = segment.end()?;
    while from < end {
        let mut bytes = vec![0; (end - from).min(SEARCH_BYTES + HEADER_BYTES as u64) as usize];
        let is_header = |bytes: &[u8], at: usize| {
            Header::decode(&bytes[at..]).is_ok_and(|it| it.position == from + at as u64)
        };
        let read = segment.file.read_at(&mut bytes, segment.file_offset(from));
        let magic = MAGIC.to_be_bytes();
        let found = memmem::find_iter(&bytes, &magic).find(|&at| is_header(&bytes, at));
        if let (Ok(()), Some(at)) = (read, found) {
            return Ok(Some(from + at as u64));
        }
        from = from + SEARCH_BYTES;
    }
    Ok(None)
}
