//! RocketMQ's commit log: files of records, bare or each in a DLedger entry.
//!
//! Nothing marks its end, and what follows may be zeros, a torn write or the remains of an
//! earlier tail. So it ends at the first thing that is no sound record, and the caller asks the
//! queues whether it should have gone further.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Buf;

use super::{Part, naming};
use crate::codec::invalid_data;
use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::message::record::{self, Record};

const READ_BYTES: usize = 256 << 10;
/// Enough to tell a record, an entry and a blank apart, and to size each.
const HEAD_BYTES: usize = 8;
const BLANK_MAGIC: u32 = 0xCBD4_3194;
const ENTRY_MAGIC: u32 = 1;
const ENTRY_BLANK_MAGIC: u32 = u32::MAX;
const ENTRY_HEADER_BYTES: usize = 48;

/// Of a record in the log.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: u64,
    pub len: usize,
}

impl Place {
    pub fn fault(self, cause: impl Display) -> io::Error {
        invalid_data(format!("the record at position {}: {cause}", self.position))
    }
}

pub struct End {
    pub position: u64,
    /// The file and the offset in it, for a message.
    pub place: String,
    /// What is wrong with the bytes there, unless they are zeros.
    pub fault: Option<String>,
}

struct Segment {
    part: Part,
    has_entries: bool,
}

pub struct Log {
    /// In order, with no gaps, and none unused.
    segments: Vec<Segment>,
}

/// What lies at one position.
enum Item<'a> {
    Record(Place, Record<'a>),
    /// A blank, or an entry with no record, that reaches this far.
    Filler(u64),
    Zeros,
    Fault(String),
}

impl Log {
    pub fn open(dirs: &[PathBuf]) -> io::Result<Self> {
        let (mut segments, mut unused) = (Vec::new(), Vec::new());
        for dir in dirs {
            for part in Part::all_in(dir)? {
                let mut head = [0; HEAD_BYTES];
                if part.len > 0 {
                    let read = part.open()?.read_exact_at(&mut head, 0);
                    read.map_err(naming(&part.path))?;
                }
                let has_entries = [ENTRY_MAGIC, ENTRY_BLANK_MAGIC].contains(&(&head[..]).get_u32());
                match head == [0; HEAD_BYTES] {
                    true => unused.push(part),
                    false => segments.push(Segment { part, has_entries }),
                }
            }
        }
        segments.sort_by_key(|it| it.part.start);
        for [before, after] in segments.array_windows() {
            if before.part.end() != after.part.start {
                return Err(invalid_data(format!(
                    "{} ends at {}, but the next file with records is {}",
                    before.part.path.display(),
                    before.part.end(),
                    after.part.path.display()
                )));
            }
        }
        // RocketMQ makes files ahead of need, but none before the first.
        let log = Self { segments };
        match unused.iter().find(|part| part.start < log.start()) {
            Some(part) => Err(naming(&part.path)(invalid_data("it begins with zeros"))),
            None => Ok(log),
        }
    }

    pub fn start(&self) -> u64 {
        self.segments.first().map_or(0, |it| it.part.start)
    }

    /// No record lies at or after it.
    pub fn limit(&self) -> u64 {
        self.segments.last().map_or(0, |it| it.part.end())
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments.last().map_or(0, |it| it.part.len)
    }

    pub fn layout(&self) -> &'static str {
        let ends = [self.segments.first(), self.segments.last()];
        match ends.map(|it| it.is_some_and(|it| it.has_entries)) {
            [_, false] => "classic",
            [true, true] => "DLedger",
            [false, true] => "classic, then DLedger",
        }
    }

    /// Gives `visit` every record in order, each checked against its position and its body's CRC.
    pub fn scan(&self, mut visit: impl FnMut(Place, Record) -> io::Result<()>) -> io::Result<End> {
        let mut end = End {
            position: 0,
            place: "no file".into(),
            fault: None,
        };
        let mut last_entry = None;
        for (number, segment) in self.segments.iter().enumerate() {
            let part = &segment.part;
            let mut window = Window::onto(part, READ_BYTES)?;
            let (mut position, mut fault) = (part.start, None);
            while position < part.end() && fault.is_none() {
                let item = match segment.has_entries {
                    true => window.entry_at(position, &mut last_entry)?,
                    false => window.record_at(position)?,
                };
                match item {
                    Item::Record(place, record) => {
                        visit(place, record)?;
                        position = place.position + place.len as u64;
                    }
                    Item::Filler(end) => position = end,
                    Item::Zeros => break,
                    Item::Fault(cause) => fault = Some(cause),
                }
            }
            let place = format!("{}, byte {}", part.path.display(), position - part.start);
            if position < part.end() && number + 1 < self.segments.len() {
                let cause = fault.as_deref().unwrap_or("there are zeros");
                return Err(invalid_data(format!(
                    "{place}: {cause}, and the log goes on in the next file"
                )));
            }
            end = End {
                position,
                place,
                fault,
            };
        }
        Ok(end)
    }

    /// Reads again records that a scan gave, in the order of their places.
    pub fn revisit<T>(
        &self,
        places: impl IntoIterator<Item = (Place, T)>,
        mut visit: impl FnMut(Record, T) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut places = places.into_iter().peekable();
        for Segment { part, .. } in &self.segments {
            let mut window = Window::onto(part, 0)?;
            while let Some((place, note)) = places.next_if(|it| it.0.position < part.end()) {
                match window.record(place)? {
                    Item::Record(_, record) => visit(record, note)?,
                    _ => return Err(naming(&part.path)(invalid_data("it changed meanwhile"))),
                }
            }
        }
        Ok(())
    }
}

/// The stretch of one file that is in memory.
struct Window<'a> {
    part: &'a Part,
    file: File,
    read_ahead: usize,
    position: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    fn onto(part: &'a Part, read_ahead: usize) -> io::Result<Self> {
        Ok(Self {
            file: part.open()?,
            position: part.start,
            bytes: Vec::new(),
            read_ahead,
            part,
        })
    }

    /// `None` if the file ends first. Positions never fall from one call to the next.
    fn get(&mut self, position: u64, len: usize) -> io::Result<Option<&[u8]>> {
        let left = self.part.end().saturating_sub(position);
        if len as u64 > left {
            return Ok(None);
        }
        if position + len as u64 > self.position + self.bytes.len() as u64 {
            let wanted = left.min(len.max(self.read_ahead) as u64);
            self.bytes.resize(wanted as usize, 0);
            self.position = position;
            let read = (self.file).read_exact_at(&mut self.bytes, position - self.part.start);
            read.map_err(naming(&self.part.path))?;
        }
        Ok(Some(
            &self.bytes[(position - self.position) as usize..][..len],
        ))
    }

    fn head(&mut self, position: u64) -> io::Result<(u32, u32)> {
        let head = self.get(position, HEAD_BYTES)?;
        Ok(head.map_or((0, 0), |mut head| (head.get_u32(), head.get_u32())))
    }

    fn record_at(&mut self, position: u64) -> io::Result<Item<'_>> {
        match self.head(position)? {
            (0, 0) => Ok(Item::Zeros),
            (len, BLANK_MAGIC) => Ok(self.blank(position, len)),
            (len, _) => self.record(Place {
                position,
                len: len as usize,
            }),
        }
    }

    /// `last` is the index and term of the entry before.
    fn entry_at(&mut self, position: u64, last: &mut Option<(u64, u64)>) -> io::Result<Item<'_>> {
        let size = match self.head(position)? {
            (0, 0) => return Ok(Item::Zeros),
            (ENTRY_BLANK_MAGIC, len) => return Ok(self.blank(position, len)),
            (ENTRY_MAGIC, size) => size as usize,
            (magic, _) => return Ok(Item::Fault(format!("unknown entry magic {magic:#010x}"))),
        };
        let header = self.get(position, ENTRY_HEADER_BYTES)?;
        let (Some(header), Some(len)) = (header, size.checked_sub(ENTRY_HEADER_BYTES)) else {
            return Ok(Item::Fault("the entry is cut short".into()));
        };
        let mut fields = &header[HEAD_BYTES..];
        let (index, term) = (fields.get_u64(), fields.get_u64());
        let follows =
            last.is_none_or(|last| last.0.checked_add(1) == Some(index) && last.1 <= term);
        if !follows || fields.get_u64() != position {
            let cause = format!("entry {index} of term {term} does not belong here");
            return Ok(Item::Fault(cause));
        }
        *last = Some((index, term));
        let position = position + ENTRY_HEADER_BYTES as u64;
        match len {
            0 => Ok(Item::Filler(position)),
            len => self.record(Place { position, len }),
        }
    }

    fn blank(&self, position: u64, len: u32) -> Item<'static> {
        match position + u64::from(len) {
            end if end == self.part.end() => Item::Filler(end),
            _ => Item::Fault(format!("a blank of {len} bytes does not end the file")),
        }
    }

    fn record(&mut self, place: Place) -> io::Result<Item<'_>> {
        let (len, limit) = (place.len, MAX_FRAME_BYTES);
        if len > limit {
            let cause = format!("the record claims {len} bytes, and the limit is {limit}");
            return Ok(Item::Fault(cause));
        }
        let Some(bytes) = self.get(place.position, len)? else {
            return Ok(Item::Fault("the record is cut short".into()));
        };
        Ok(match Record::parse(bytes) {
            Err(malformed) => Item::Fault(malformed.0),
            Ok((record, rest)) if !rest.is_empty() || record.physical_offset != place.position => {
                Item::Fault("the record does not belong here".into())
            }
            Ok((record, _)) if bytes[record::BODY_CRC] != record.body_crc().to_be_bytes() => {
                Item::Fault("the record's body fails its checksum".into())
            }
            Ok((record, _)) => Item::Record(place, record),
        })
    }
}
