//! A log entry as bytes, the same on disk and between peers.
//!
//! `magic 4 | version 1 | kind 1 | flags 2 | length 4 | payload CRC 4 | term 8 | index 8 |
//! position 8 | header CRC 4 | payload`, big-endian.

use std::io::Read;
use std::ops::{Add, Sub};
use std::{fmt, io};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::codec::invalid_data;
use crate::store::small_file::FORMAT_VERSION;

pub const HEADER_BYTES: usize = 44;
pub const MAX_PAYLOAD_BYTES: usize = 48 << 20;
pub(super) const MAGIC: u32 = u32::from_be_bytes(*b"KFRM");

/// A byte position in the log, counted over the frames of all segments: RocketMQ's
/// physical offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Add<u64> for Position {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl Sub for Position {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub term: u64,
    pub index: u64,
}

/// A place between two entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boundary {
    /// The entry that ends here.
    pub after: Option<EntryId>,
    pub position: Position,
}

impl Boundary {
    /// Of the entry that ends here, or 0.
    pub fn index(&self) -> u64 {
        self.after.map_or(0, |id| id.index)
    }

    pub fn next_index(&self) -> u64 {
        self.after.map_or(0, |id| id.index.saturating_add(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Blank = 0,
    Membership = 1,
    Data = 2,
}

/// An entry's content. Its CRC is computed once, by the leader, and travels to every disk.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload {
    pub kind: Kind,
    bytes: Bytes,
    crc: u32,
}

impl Payload {
    pub fn new(kind: Kind, bytes: Bytes) -> Self {
        let crc = crc32fast::hash(&bytes);
        Self { kind, bytes, crc }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn crc(&self) -> u32 {
        self.crc
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?}({} bytes, CRC {:08x})",
            self.kind,
            self.bytes.len(),
            self.crc
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub id: EntryId,
    pub position: Position,
    pub payload: Payload,
}

impl Frame {
    pub fn len(&self) -> u64 {
        (HEADER_BYTES + self.payload.bytes.len()) as u64
    }

    pub fn payload_position(&self) -> Position {
        self.position + HEADER_BYTES as u64
    }

    pub fn end(&self) -> Boundary {
        Boundary {
            after: Some(self.id),
            position: self.position + self.len(),
        }
    }

    pub fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let mut fields = &mut header[..];
        fields.put_u32(MAGIC);
        fields.put_u8(FORMAT_VERSION as u8);
        fields.put_u8(self.payload.kind as u8);
        fields.put_u16(0);
        fields.put_u32(self.payload.bytes.len() as u32);
        fields.put_u32(self.payload.crc);
        fields.put_u64(self.id.term);
        fields.put_u64(self.id.index);
        fields.put_u64(self.position.0);
        let crc = crc32fast::hash(&header[..HEADER_BYTES - 4]);
        header[HEADER_BYTES - 4..].copy_from_slice(&crc.to_be_bytes());
        header
    }

    /// Reads one verified frame.
    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        input.take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        let payload_len = Header::decode(&bytes)?.frame_len - HEADER_BYTES;
        bytes.reserve_exact(payload_len);
        input.take(payload_len as u64).read_to_end(&mut bytes)?;
        Self::decode(&mut bytes.into())
    }

    /// Splits one verified frame off `bytes`, without copying its payload.
    pub fn decode(bytes: &mut Bytes) -> io::Result<Self> {
        let header = Header::decode(bytes)?;
        if bytes.len() < header.frame_len {
            return Err(invalid_data("the frame is cut short"));
        }
        let content = bytes.split_to(header.frame_len).split_off(HEADER_BYTES);
        let payload = Payload::new(header.kind, content);
        if payload.crc != header.payload_crc {
            return Err(invalid_data("the frame's payload fails its checksum"));
        }
        Ok(Self {
            id: header.id,
            position: header.position,
            payload,
        })
    }
}

pub(super) struct Header {
    pub id: EntryId,
    pub position: Position,
    pub frame_len: usize,
    kind: Kind,
    payload_crc: u32,
}

impl Header {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let header = bytes.get(..HEADER_BYTES);
        let header = header.ok_or_else(|| invalid_data("the frame header is cut short"))?;
        let (mut fields, mut crc) = header.split_at(HEADER_BYTES - 4);
        if crc32fast::hash(fields) != crc.get_u32() || fields.get_u32() != MAGIC {
            return Err(invalid_data("the frame header fails its checksum"));
        }
        let kind = match (
            u32::from(fields.get_u8()),
            fields.get_u8(),
            fields.get_u16(),
        ) {
            (FORMAT_VERSION, 0, 0) => Kind::Blank,
            (FORMAT_VERSION, 1, 0) => Kind::Membership,
            (FORMAT_VERSION, 2, 0) => Kind::Data,
            // Not `InvalidData`: recovery must not mistake a later release's frame for a torn one.
            (version, kind, flags) => {
                let text = format!("unknown frame: version {version}, kind {kind}, flags {flags}");
                return Err(io::Error::new(io::ErrorKind::Unsupported, text));
            }
        };
        let payload_len = fields.get_u32() as usize;
        if payload_len > MAX_PAYLOAD_BYTES {
            return Err(invalid_data(format!(
                "the frame claims {payload_len} bytes"
            )));
        }
        Ok(Self {
            kind,
            frame_len: HEADER_BYTES + payload_len,
            payload_crc: fields.get_u32(),
            id: EntryId {
                term: fields.get_u64(),
                index: fields.get_u64(),
            },
            position: Position(fields.get_u64()),
        })
    }
}
