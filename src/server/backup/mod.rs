//! A backup file: `header length 4 | header | base anchor | frames`.
//!
//! It holds all that a store cannot rebuild, and nothing of a node's identity or vote. The header
//! says where the frames end and what digest they lead to, so a file that is cut short, damaged or
//! pieced together from two histories does not pass.

mod restore;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::restore::{check_target, restore};

use crate::codec::invalid_data;
use crate::state::Image;
use crate::store::log::Frame;
use crate::store::small_file::SmallFile;

const MAX_HEADER_BYTES: u32 = 4096;
const READ_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub broker_name: String,
    /// By the broker's clock.
    pub taken_millis: i64,
    /// 0 if the log has never been trimmed.
    pub base_bytes: u64,
    pub log_bytes: u64,
    /// Of the state after the last frame.
    pub digest: u64,
}

impl SmallFile for Header {
    const MAGIC: [u8; 4] = *b"KBAK";
}

impl Header {
    /// The bytes with which the file begins.
    pub fn framed(&self) -> Vec<u8> {
        let bytes = self.to_bytes();
        [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
    }
}

/// `InvalidData` from any method means that the file is not a whole, sound backup.
pub struct Backup<R> {
    pub header: Header,
    pub base: Image,
    frames: io::Take<R>,
    file_bytes: u64,
}

impl Backup<BufReader<File>> {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        Self::read(BufReader::with_capacity(READ_BYTES, file), file_bytes)
    }
}

impl<R: Read> Backup<R> {
    pub fn read(mut input: R, file_bytes: u64) -> io::Result<Self> {
        let mut take = |len: u64| {
            let mut bytes = Vec::new();
            input.by_ref().take(len).read_to_end(&mut bytes)?;
            io::Result::Ok(bytes)
        };
        let header_bytes = take(4)?.try_into().map_or(0, u32::from_be_bytes);
        let header = take(header_bytes.min(MAX_HEADER_BYTES).into())?;
        if !header.starts_with(&Header::MAGIC) {
            return Err(invalid_data("it is not a keelmq backup"));
        }
        let header = Header::from_bytes(&header).map_err(within("its header"))?;
        let whole = (4 + u64::from(header_bytes))
            .saturating_add(header.base_bytes)
            .saturating_add(header.log_bytes);
        if file_bytes != whole {
            return Err(invalid_data(format!(
                "it has {file_bytes} bytes, and the whole backup had {whole}"
            )));
        }
        let base = match header.base_bytes {
            0 => Image::default(),
            len => Image::from_bytes(&take(len)?).map_err(within("its base anchor"))?,
        };
        Ok(Self {
            frames: input.take(header.log_bytes),
            header,
            base,
            file_bytes,
        })
    }

    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let left = self.frames.limit();
        let frame = (left > 0).then(|| Frame::read_from(&mut self.frames));
        let offset = format_args!("offset {}", self.file_bytes - left);
        frame.transpose().map_err(within(offset))
    }

    /// Replays it all. `progress` is told of each step in bytes.
    pub fn verify(mut self, mut progress: impl FnMut(u64)) -> io::Result<(Header, Image)> {
        let mut image = std::mem::take(&mut self.base);
        while let Some(frame) = self.next_frame()? {
            image.replay(&frame)?;
            progress(frame.len());
        }
        self.check_digest(&image)?;
        Ok((self.header, image))
    }

    fn check_digest(&self, image: &Image) -> io::Result<()> {
        match (image.state.digest, self.header.digest) {
            (ours, theirs) if ours == theirs => Ok(()),
            (ours, theirs) => Err(invalid_data(format!(
                "its log leads to the digest {ours:016x}, and the broker's was {theirs:016x}"
            ))),
        }
    }
}

fn within(part: impl std::fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{part}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Operation, seal};
    use crate::store::log::EntryId;

    /// A backup of two entries, whose header has the digest that `digest` makes of the true one.
    fn sample(digest: impl FnOnce(u64) -> u64) -> Vec<u8> {
        let (mut image, mut log) = (Image::default(), Vec::new());
        for index in 0..2 {
            let frame = Frame {
                id: EntryId { term: 1, index },
                position: image.end.position,
                payload: seal(&[Operation::Trim { index }.into()], 5).unwrap(),
            };
            image.replay(&frame).unwrap();
            log.extend([&frame.header()[..], frame.payload.bytes()].concat());
        }
        let header = Header {
            broker_name: "a".into(),
            taken_millis: 1,
            base_bytes: 0,
            log_bytes: log.len() as u64,
            digest: digest(image.state.digest),
        };
        [header.framed(), log].concat()
    }

    fn verify(bytes: &[u8]) -> io::Result<u64> {
        let (_, image) = Backup::read(bytes, bytes.len() as u64)?.verify(drop)?;
        Ok(image.end.next_index())
    }

    #[test]
    fn no_cut_flip_or_foreign_history_passes() {
        let whole = sample(|digest| digest);
        assert_eq!(verify(&whole).unwrap(), 2);
        let kind = |bytes: &[u8]| verify(bytes).unwrap_err().kind();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            let kinds = [kind(&whole[..at]), kind(&flipped)];
            assert_eq!(kinds, [io::ErrorKind::InvalidData; 2], "at {at}");
        }
        let foreign = verify(&sample(|digest| digest ^ 1)).unwrap_err();
        assert!(foreign.to_string().contains("digest"), "{foreign}");
    }

    #[test]
    fn the_stored_encoding_is_fixed() {
        let header = Header {
            broker_name: "a".into(),
            taken_millis: 1,
            base_bytes: 3,
            log_bytes: 4,
            digest: 5,
        };
        let framed = header.framed();
        assert_eq!(
            framed[..18],
            *b"\0\0\0\x12KBAK\0\0\0\x01\x01a\x02\x03\x04\x05"
        );
    }
}
