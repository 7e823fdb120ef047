//! A run: the postings of one stretch of the log, sorted, in a file that never changes.
//!
//! The file is made of 4 KiB blocks. The first holds `length 2 | KRUN small file`, and is
//! written last. Each of the others holds up to 170 of `hash 8 | time 8 | position 8`, zeros,
//! and a CRC that also covers the block's place.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::{Mark, Posting, Search};
use crate::codec::invalid_data;
use crate::env::{Disk, DiskFile};
use crate::store::log::{Position, is_damage};
use crate::store::small_file::SmallFile;

const BLOCK_BYTES: usize = 4096;
const POSTING_BYTES: usize = 24;
const POSTINGS_PER_BLOCK: usize = (BLOCK_BYTES - 4) / POSTING_BYTES;
const BLOCKS_PER_WRITE: usize = 64;

/// Bounds on the store times in a stretch of the log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Times {
    pub oldest: i64,
    pub newest: i64,
    /// How far a time can be below one that came before it: leaders' clocks differ.
    setback: i64,
}

impl Times {
    pub const NONE: Self = Self {
        oldest: i64::MAX,
        newest: i64::MIN,
        setback: 0,
    };

    pub fn at(millis: i64) -> Self {
        Self {
            oldest: millis,
            newest: millis,
            setback: 0,
        }
    }

    pub fn then(self, later: Self) -> Self {
        let between = self.newest.saturating_sub(later.oldest);
        Self {
            oldest: self.oldest.min(later.oldest),
            newest: self.newest.max(later.newest),
            setback: self.setback.max(later.setback).max(between),
        }
    }
}

/// What a run stands for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cover {
    pub from: Position,
    pub to: Mark,
    pub times: Times,
}

#[derive(Serialize, Deserialize)]
struct Header {
    store_id: u64,
    /// Random, so that a block of another run does not pass.
    salt: u32,
    postings: u64,
    cover: Cover,
}

impl SmallFile for Header {
    const MAGIC: [u8; 4] = *b"KRUN";
}

impl Header {
    fn checksum(&self, block: u64, content: &[u8]) -> u32 {
        let mut crc = crc32fast::Hasher::new_with_initial(self.salt);
        crc.update(&block.to_be_bytes());
        crc.update(content);
        crc.finalize()
    }
}

fn file_offset(block: u64) -> u64 {
    (1 + block) * BLOCK_BYTES as u64
}

/// The file is opened per use, so a run holds no descriptor.
pub struct Run {
    pub path: PathBuf,
    header: Header,
    damaged: AtomicBool,
}

impl Run {
    pub fn load(disk: &dyn Disk, path: PathBuf, store_id: u64) -> io::Result<Self> {
        let (file, mut block) = (disk.open(&path)?, vec![0; BLOCK_BYTES]);
        file.read_at(&mut block, 0)?;
        let mut rest = &block[..];
        let len = rest.get_u16().into();
        let run = Self {
            path,
            header: Header::from_bytes(rest.get(..len).unwrap_or_default())?,
            damaged: AtomicBool::new(false),
        };
        if run.header.store_id != store_id {
            Err(invalid_data("it belongs to another store"))
        } else if file.len()? != file_offset(run.blocks()) {
            Err(invalid_data("its length is wrong"))
        } else {
            Ok(run)
        }
    }

    pub fn cover(&self) -> &Cover {
        &self.header.cover
    }

    pub fn postings(&self) -> u64 {
        self.header.postings
    }

    pub fn blocks(&self) -> u64 {
        self.postings().div_ceil(POSTINGS_PER_BLOCK as u64)
    }

    /// Whether a read has found the file wrong or gone.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    fn note(&self, error: &io::Error) {
        self.damaged.fetch_or(is_damage(error), Ordering::Relaxed);
    }

    pub fn open(&self, disk: &dyn Disk) -> io::Result<Box<dyn DiskFile>> {
        disk.open(&self.path).inspect_err(|error| self.note(error))
    }

    pub fn read(&self, file: &dyn DiskFile, blocks: Range<u64>) -> io::Result<Vec<Posting>> {
        self.decode(file, blocks)
            .inspect_err(|error| self.note(error))
    }

    fn decode(&self, file: &dyn DiskFile, blocks: Range<u64>) -> io::Result<Vec<Posting>> {
        let mut bytes = vec![0; (blocks.end - blocks.start) as usize * BLOCK_BYTES];
        file.read_at(&mut bytes, file_offset(blocks.start))?;
        let mut postings = Vec::with_capacity(bytes.len() / POSTING_BYTES);
        for (block, bytes) in blocks.zip(bytes.chunks_exact(BLOCK_BYTES)) {
            let (content, mut crc) = bytes.split_at(BLOCK_BYTES - 4);
            if self.header.checksum(block, content) != crc.get_u32() {
                let path = self.path.display();
                return Err(invalid_data(format!(
                    "{path}: block {block} fails its checksum"
                )));
            }
            let left = self.postings() - block * POSTINGS_PER_BLOCK as u64;
            let stored = content.chunks_exact(POSTING_BYTES).take(left as usize);
            postings.extend(stored.map(|mut fields| Posting {
                hash: fields.get_u64(),
                millis: fields.get_i64(),
                position: Position(fields.get_u64()),
            }));
        }
        Ok(postings)
    }

    /// The newest matches, newest first.
    pub fn search(&self, disk: &dyn Disk, search: &Search) -> io::Result<Vec<Posting>> {
        let Cover { to, times, .. } = self.cover();
        let in_time = times.newest >= search.since && times.oldest <= search.newest.millis;
        if !in_time || to.position < search.floor {
            return Ok(Vec::new());
        }
        self.search_in(&*self.open(disk)?, search)
    }

    pub fn search_in(&self, file: &dyn DiskFile, search: &Search) -> io::Result<Vec<Posting>> {
        let (setback, mut since, mut found) =
            (self.cover().times.setback, search.since, Vec::new());
        let Some((mut block, mut postings)) = self.seek(file, search.newest)? else {
            return Ok(found);
        };
        loop {
            for &posting in postings.iter().rev().skip_while(|&&it| it > search.newest) {
                if posting.hash != search.newest.hash || posting.millis < since {
                    return Ok(found);
                }
                if posting.position < search.floor {
                    // All that is wanted came later in the log, so it cannot be much older.
                    since = since.max(posting.millis.saturating_sub(setback));
                    continue;
                }
                found.push(posting);
                if found.len() == search.limit {
                    return Ok(found);
                }
            }
            if block == 0 {
                return Ok(found);
            }
            block -= 1;
            postings = self.read(file, block..block + 1)?;
        }
    }

    /// The last block that starts at or before `target`.
    ///
    /// Hashes are spread evenly, so interpolation takes about three reads at any size, and
    /// nothing need be held in memory. Past those, every other probe halves the range, as a
    /// much-used key bends the distribution.
    fn seek(
        &self,
        file: &dyn DiskFile,
        target: Posting,
    ) -> io::Result<Option<(u64, Vec<Posting>)>> {
        let (mut blocks, mut hashes) = (0..self.blocks(), 0..u64::MAX);
        let (mut best, mut probes) = (None, 0);
        while !blocks.is_empty() {
            probes += 1;
            let share = if hashes.is_empty() || (probes > 3 && probes % 2 == 0) {
                0.5
            } else {
                target.hash.saturating_sub(hashes.start) as f64 / (hashes.end - hashes.start) as f64
            };
            let skipped = ((blocks.end - blocks.start) as f64 * share.min(1.0)) as u64;
            let block = (blocks.start + skipped).min(blocks.end - 1);
            let postings = self.read(file, block..block + 1)?;
            let (first, last) = (postings[0], postings[postings.len() - 1]);
            if first > target {
                (blocks.end, hashes.end) = (block, first.hash);
                continue;
            }
            best = Some((block, postings));
            if last >= target {
                break;
            }
            (blocks.start, hashes.start) = (block + 1, last.hash);
        }
        Ok(best)
    }
}

/// Takes postings in order. Until it has finished, its file has no header and is not a run.
pub struct Writer {
    path: PathBuf,
    file: Box<dyn DiskFile>,
    header: Header,
    last: Option<Posting>,
    /// The blocks before those in `buffer`.
    written: u64,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn create(disk: &dyn Disk, path: PathBuf, store_id: u64, cover: Cover) -> io::Result<Self> {
        Ok(Self {
            file: disk.open_writable(&path)?,
            path,
            header: Header {
                store_id,
                salt: fastrand::u32(..),
                postings: 0,
                cover,
            },
            last: None,
            written: 0,
            buffer: Vec::with_capacity(BLOCKS_PER_WRITE * BLOCK_BYTES),
        })
    }

    /// Drops repeats, and postings from before the run's start.
    pub fn push(&mut self, posting: Posting) -> io::Result<()> {
        if self.last.replace(posting) == Some(posting) || posting.position < self.header.cover.from
        {
            return Ok(());
        }
        self.buffer.put_u64(posting.hash);
        self.buffer.put_i64(posting.millis);
        self.buffer.put_u64(posting.position.0);
        self.header.postings += 1;
        if (self.header.postings).is_multiple_of(POSTINGS_PER_BLOCK as u64) {
            self.close_block();
        }
        if self.buffer.len() == BLOCKS_PER_WRITE * BLOCK_BYTES {
            self.write()?;
        }
        Ok(())
    }

    fn close_block(&mut self) {
        let buffered = self.buffer.len() / BLOCK_BYTES;
        self.buffer.resize((buffered + 1) * BLOCK_BYTES - 4, 0);
        let content = &self.buffer[buffered * BLOCK_BYTES..];
        let crc = self
            .header
            .checksum(self.written + buffered as u64, content);
        self.buffer.put_u32(crc);
    }

    fn write(&mut self) -> io::Result<()> {
        self.file
            .write_at(&[&self.buffer], file_offset(self.written))?;
        self.written += (self.buffer.len() / BLOCK_BYTES) as u64;
        self.buffer.clear();
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    /// The caller syncs the directory.
    pub fn finish(mut self) -> io::Result<Run> {
        if !self.buffer.len().is_multiple_of(BLOCK_BYTES) {
            self.close_block();
        }
        self.write()?;
        self.sync()?;
        let header = self.header.to_bytes();
        self.buffer.put_u16(header.len() as u16);
        self.buffer.put_slice(&header);
        self.buffer.resize(BLOCK_BYTES, 0);
        self.file.write_at(&[&self.buffer], 0)?;
        self.sync()?;
        Ok(Run {
            path: self.path,
            header: self.header,
            damaged: AtomicBool::new(false),
        })
    }
}
