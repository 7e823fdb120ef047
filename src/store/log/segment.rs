//! One file of the log: a 64-byte header, then whole frames back to back, then perhaps zeros.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use super::frame::{Frame, HEADER_BYTES, Header, Position};
use crate::codec::invalid_data;
use crate::env::DiskFile;
use crate::store::Directory;
use crate::store::open_files::FileName;
use crate::store::small_file::{self, FORMAT_VERSION, numbered};

const MAGIC: [u8; 4] = *b"KSEG";
pub const SEGMENT_HEADER_BYTES: u64 = 64;
const READ_AHEAD_BYTES: u64 = 1 << 20;
/// The file that will be the next segment.
pub const SPARE: &str = "spare";
static ZEROS: [u8; 16 << 10] = [0; _];

pub struct Segment {
    pub base: Position,
    pub file: Box<dyn DiskFile>,
    path: PathBuf,
}

pub fn path(dir: &Directory, base: Position, extension: &str) -> PathBuf {
    home(dir, base).join(numbered(base.0, extension))
}

fn home(dir: &Directory, base: Position) -> &Path {
    dir.log_dirs.path(dir.log_dirs.home_of(base.0))
}

pub fn file_offset(base: Position, position: Position) -> u64 {
    SEGMENT_HEADER_BYTES + (position - base)
}

/// Says where in which file `cause` was found.
pub fn locate(path: &Path, base: Position, position: Position, cause: io::Error) -> io::Error {
    let (path, offset) = (path.display(), file_offset(base, position));
    io::Error::new(cause.kind(), format!("{path}, offset {offset}: {cause}"))
}

/// Whether an error from reading means that bytes are wrong or gone.
pub fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    matches!(error.kind(), InvalidData | NotFound | UnexpectedEof)
}

/// Of the segment files there are, ascending.
pub fn bases(dir: &Directory) -> io::Result<Vec<Position>> {
    let bases = dir.log_dirs.scan(&*dir.disk)?;
    Ok(bases.into_iter().map(Position).collect())
}

/// Durably writes frames over damage. The file itself, or its header, may be what is missing.
pub fn rewrite(dir: &Directory, base: Position, frames: &[Frame]) -> io::Result<()> {
    dir.log_dirs.settle(base.0, dir.log_dirs.home_of(base.0));
    let segment = Segment::create(dir, base)?;
    segment.write(frames)?;
    segment.file.sync()?;
    dir.disk.sync_dir(segment.dir())
}

pub fn remove(dir: &Directory, base: Position) -> io::Result<()> {
    dir.disk.remove(&path(dir, base, "idx"))?;
    dir.disk.remove(&path(dir, base, "log"))?;
    dir.open_files.close(FileName::Segment { base: base.0 });
    let home = home(dir, base);
    dir.log_dirs.forget(base.0);
    dir.disk.sync_dir(home)
}

/// A little at a time: the kernel would cache one large write in pages of that size, and a small
/// write into those is slow to sync.
pub fn write_zeros(file: &dyn DiskFile, offsets: Range<u64>) -> io::Result<()> {
    offsets.clone().step_by(ZEROS.len()).try_for_each(|offset| {
        let len = ZEROS.len().min((offsets.end - offset) as usize);
        file.write_at(&[&ZEROS[..len]], offset)
    })
}

impl Segment {
    pub fn open(dir: &Directory, base: Position) -> io::Result<Self> {
        let path = path(dir, base, "log");
        let file = dir.disk.open(&path)?;
        Ok(Self { base, file, path })
    }

    pub fn open_writable(dir: &Directory, base: Position) -> io::Result<Self> {
        let path = path(dir, base, "log");
        let file = dir.disk.open_writable(&path)?;
        Ok(Self { base, file, path })
    }

    /// Syncs nothing.
    pub fn create(dir: &Directory, base: Position) -> io::Result<Self> {
        let segment = Self::open_writable(dir, base)?;
        segment.write_header(dir).map(|()| segment)
    }

    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn write_header(&self, dir: &Directory) -> io::Result<()> {
        let mut header = MAGIC.to_vec();
        header.put_u32(FORMAT_VERSION);
        header.put_u64(dir.store_id);
        header.put_u64(self.base.0);
        header.resize(SEGMENT_HEADER_BYTES as usize - 4, 0);
        header.put_u32(crc32fast::hash(&header));
        self.file.write_at(&[&header], 0)
    }

    /// `InvalidData` means damage. A sound header from elsewhere is another kind of error.
    pub fn check_header(&self, dir: &Directory) -> io::Result<()> {
        let mut header = vec![0; self.file.len()?.min(SEGMENT_HEADER_BYTES) as usize];
        self.file.read_at(&mut header, 0)?;
        let located = |kind, cause: &dyn std::fmt::Display| {
            io::Error::new(kind, format!("{}, offset 0: {cause}", self.path.display()))
        };
        let mut fields = small_file::unwrap(MAGIC, &header).map_err(|e| located(e.kind(), &e))?;
        if (fields.try_get_u64(), fields.try_get_u64()) != (Ok(dir.store_id), Ok(self.base.0)) {
            let cause =
                "the file was renamed or belongs to another store; check storePathCommitLog";
            return Err(located(io::ErrorKind::Other, &cause));
        }
        Ok(())
    }

    /// Writes consecutive frames with one call.
    pub fn write(&self, frames: &[Frame]) -> io::Result<()> {
        let headers: Vec<_> = frames.iter().map(Frame::header).collect();
        let parts: Vec<&[u8]> = (headers.iter().zip(frames))
            .flat_map(|(header, frame)| [&header[..], frame.payload.bytes()])
            .collect();
        frames.first().map_or(Ok(()), |first| {
            self.file.write_at(&parts, self.file_offset(first.position))
        })
    }

    pub fn file_offset(&self, position: Position) -> u64 {
        file_offset(self.base, position)
    }

    /// The position at which the file ends.
    pub fn end(&self) -> io::Result<Position> {
        Ok(self.base + self.file.len()?.saturating_sub(SEGMENT_HEADER_BYTES))
    }

    /// Whether the file holds only zeros from `position` on.
    pub fn is_blank_from(&self, mut position: Position) -> io::Result<bool> {
        let (end, mut buffer) = (self.end()?, vec![0; READ_AHEAD_BYTES as usize]);
        while position < end {
            let part = &mut buffer[..(end - position).min(READ_AHEAD_BYTES) as usize];
            self.file.read_at(part, self.file_offset(position))?;
            if (part.chunks(ZEROS.len())).any(|chunk| *chunk != ZEROS[..chunk.len()]) {
                return Ok(false);
            }
            position = position + part.len() as u64;
        }
        Ok(true)
    }

    pub fn locate(&self, position: Position, cause: io::Error) -> io::Error {
        locate(&self.path, self.base, position, cause)
    }

    /// Reads the frames from `start`, which begins one, up to `end`.
    pub fn frames(&self, start: Position, end: Position) -> FrameReader<'_> {
        FrameReader {
            segment: self,
            next: start,
            end,
            buffered: Bytes::new(),
        }
    }
}

pub struct FrameReader<'a> {
    segment: &'a Segment,
    next: Position,
    end: Position,
    buffered: Bytes,
}

impl FrameReader<'_> {
    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        if self.next >= self.end {
            return Ok(None);
        }
        let frame = self
            .read()
            .map_err(|cause| self.segment.locate(self.next, cause))?;
        self.next = frame.end().position;
        Ok(Some(frame))
    }

    fn read(&mut self) -> io::Result<Frame> {
        self.fill(HEADER_BYTES)?;
        let header = Header::decode(&self.buffered)?;
        if header.position != self.next {
            return Err(invalid_data(format!(
                "the frame belongs at position {}",
                header.position
            )));
        }
        self.fill(header.frame_len)?;
        Frame::decode(&mut self.buffered)
    }

    /// Buffers `wanted` bytes, or as many as come before the end.
    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        let held = self.buffered.len();
        if held < wanted {
            // A file that was cut short still gives the frames before the cut.
            let end = self
                .end
                .min(self.segment.end()?)
                .max(self.next + held as u64);
            let len = (wanted as u64).max(READ_AHEAD_BYTES).min(end - self.next);
            let mut buffer = vec![0; len as usize];
            buffer[..held].copy_from_slice(&self.buffered);
            let offset = self.segment.file_offset(self.next + held as u64);
            self.segment.file.read_at(&mut buffer[held..], offset)?;
            self.buffered = buffer.into();
        }
        Ok(())
    }
}
