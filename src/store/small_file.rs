//! Files that are replaced whole: `magic 4 | version 4 | bincode value | CRC 4`.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{self, invalid_data};
use crate::env::{Disk, DiskFile};

/// The version of every file in a store, and of the frames in its log.
pub const FORMAT_VERSION: u32 = 1;

const PIECE_BYTES: usize = 1 << 20;

pub trait SmallFile: Serialize + DeserializeOwned {
    const MAGIC: [u8; 4];

    fn to_bytes(&self) -> Vec<u8> {
        let version = FORMAT_VERSION.to_be_bytes();
        let mut bytes = [&Self::MAGIC[..], &version, &codec::encode(self)].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        codec::decode(unwrap(Self::MAGIC, bytes)?)
    }

    fn read(disk: &dyn Disk, path: &Path) -> io::Result<Self> {
        let file = disk.open(path)?;
        let mut bytes = vec![0; file.len()? as usize];
        file.read_at(&mut bytes, 0)?;
        Self::from_bytes(&bytes)
            .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    }

    /// After a crash the file holds the old value or the new one.
    fn replace(&self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let draft = path.with_file_name(match path.extension() {
            // Numbered files share one draft, so crashes cannot pile drafts up.
            Some(extension) => Path::new(extension).with_extension("new"),
            None => Path::new(path.file_name().unwrap_or_default()).with_extension("new"),
        });
        let file = disk.open_writable(&draft)?;
        file.cut(0)?;
        let mut pieces = Pieces {
            file,
            written: 0,
            piece: [Self::MAGIC, FORMAT_VERSION.to_be_bytes()].concat(),
            crc: crc32fast::Hasher::new(),
        };
        codec::encode_to(&mut pieces, self)?;
        pieces.finish()?;
        disk.rename(&draft, path)?;
        path.parent().map_or(Ok(()), |dir| disk.sync_dir(dir))
    }
}

/// Writes and syncs a large state piece by piece. So it is never in memory twice, and the log's
/// next sync does not wait behind all of it.
struct Pieces {
    file: Box<dyn DiskFile>,
    written: u64,
    piece: Vec<u8>,
    crc: crc32fast::Hasher,
}

impl Pieces {
    fn finish(mut self) -> io::Result<()> {
        self.crc.update(&self.piece);
        self.piece.extend(self.crc.finalize().to_be_bytes());
        self.file.write_at(&[&self.piece], self.written)?;
        self.file.sync()
    }
}

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.piece.extend_from_slice(bytes);
        if self.piece.len() >= PIECE_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.crc.update(&self.piece);
        self.file.write_at(&[&self.piece], self.written)?;
        self.written += self.piece.len() as u64;
        self.piece.clear();
        self.file.sync()
    }
}

/// Checks magic, CRC and version, and returns what they enclose.
pub fn unwrap(magic: [u8; 4], bytes: &[u8]) -> io::Result<&[u8]> {
    let damaged = || invalid_data("damaged: its checksum or magic is wrong");
    let (content, crc) = bytes.split_last_chunk().ok_or_else(damaged)?;
    if crc32fast::hash(content) != u32::from_be_bytes(*crc) {
        return Err(damaged());
    }
    let versioned = content
        .strip_prefix(&magic)
        .and_then(<[u8]>::split_first_chunk);
    let (version, value) = versioned.ok_or_else(damaged)?;
    match u32::from_be_bytes(*version) {
        FORMAT_VERSION => Ok(value),
        other => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!(
                "has format version {other}, and this keelmq reads version {FORMAT_VERSION}; \
                 run the release that wrote it, or a later one"
            ),
        )),
    }
}

/// The name of a numbered file, which sorts as its number does.
pub fn numbered(number: u64, extension: &str) -> String {
    format!("{number:020}.{extension}")
}

/// The numbers of the files in `dir` with this extension, ascending.
pub fn list_numbered(disk: &dyn Disk, dir: &Path, extension: &str) -> io::Result<Vec<u64>> {
    let number = |name: String| {
        let number = name.split_once('.')?.0.parse().ok()?;
        (name == numbered(number, extension)).then_some(number)
    };
    Ok(disk.list(dir)?.into_iter().filter_map(number).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::OsDisk;

    impl SmallFile for Vec<u32> {
        const MAGIC: [u8; 4] = *b"TEST";
    }

    #[test]
    fn a_file_of_several_pieces_is_the_same_as_one_written_whole() {
        let dir = tempfile::tempdir().unwrap();
        let (value, path) = (Vec::from_iter(0..500_000), dir.path().join("file"));
        value.replace(&OsDisk, &path).unwrap();
        let stored = std::fs::read(&path).unwrap();
        assert!(stored.len() > 2 * PIECE_BYTES && stored == value.to_bytes());
    }
}
