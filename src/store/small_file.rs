//! Files that are replaced whole: `magic 4 | version 4 | bincode value | CRC 4`.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{self, invalid_data};
use crate::env::Disk;

/// The version of every file in a store, and of the frames in its log.
pub const FORMAT_VERSION: u32 = 1;

pub trait SmallFile: Serialize + DeserializeOwned {
    const MAGIC: [u8; 4];

    fn to_bytes(&self) -> Vec<u8> {
        let version = FORMAT_VERSION.to_be_bytes();
        let mut bytes = [Self::MAGIC, version].concat();
        codec::encode_onto(&mut bytes, self);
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
        file.write_at(&[&self.to_bytes()], 0)?;
        file.sync()?;
        disk.rename(&draft, path)?;
        path.parent().map_or(Ok(()), |dir| disk.sync_dir(dir))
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
