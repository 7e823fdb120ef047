//! The files of consume queues: `queue/<topic id>/<queue id>/<first offset>.slots`.
//!
//! A file is a header and up to 262,144 slots, 24 bytes each. Files are opened per use, and
//! only a few stay open briefly, so descriptors do not grow with queues.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BufMut;

use super::{QueueKey, Slot};
use crate::codec::invalid_data;
use crate::env::DiskFile;
use crate::store::Directory;
use crate::store::log::Reach;
use crate::store::open_files::FileName;

use crate::store::small_file::{FORMAT_VERSION, list_numbered, numbered};

const MAGIC: [u8; 4] = *b"KQUE";
const SLOT_BYTES: usize = Slot::BYTES + 4;
const SLOTS_PER_FILE: u64 = 1 << 18;
/// Each costs two flushes of the disk, which the log's syncs queue behind.
const MAX_QUEUES_SYNCED_SINGLY: usize = 64;

pub fn topics_dir(dir: &Directory) -> PathBuf {
    dir.path("queue")
}

fn queue_dir(dir: &Directory, key: QueueKey) -> PathBuf {
    topics_dir(dir).join(format!("{}/{}", key.topic_id, key.queue_id))
}

/// Splits `offsets` at file boundaries.
fn spans(dir: &Directory, key: QueueKey, offsets: Range<u64>) -> Vec<(PathBuf, Range<u64>)> {
    let mut spans = Vec::new();
    let mut next = offsets.start;
    while next < offsets.end {
        let first = next - next % SLOTS_PER_FILE;
        let end = offsets.end.min(first.saturating_add(SLOTS_PER_FILE));
        spans.push((
            queue_dir(dir, key).join(numbered(first, "slots")),
            next..end,
        ));
        next = end;
    }
    spans
}

fn file_offset(queue_offset: u64) -> u64 {
    (1 + queue_offset % SLOTS_PER_FILE) * SLOT_BYTES as u64
}

fn header(key: QueueKey) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.put_u32(FORMAT_VERSION);
    header.put_u64(key.topic_id);
    header.put_u32(key.queue_id);
    header.put_u32(crc32fast::hash(&header));
    header
}

/// Covers the slot's place too, so a slot from elsewhere does not pass.
fn checksum(key: QueueKey, offset: u64, fields: &[u8]) -> u32 {
    let mut covered = [0; 40];
    let mut rest = &mut covered[..];
    rest.put_u64(key.topic_id);
    rest.put_u32(key.queue_id);
    rest.put_u64(offset);
    rest.put_slice(fields);
    crc32fast::hash(&covered)
}

/// Writes slots from `first` on, unsynced.
pub fn write(dir: &Directory, key: QueueKey, first: u64, slots: &[Slot]) -> io::Result<()> {
    for (path, span) in spans(dir, key, first..first + slots.len() as u64) {
        let mut bytes = Vec::with_capacity((span.end - span.start) as usize * SLOT_BYTES);
        for offset in span.clone() {
            let fields = slots[(offset - first) as usize].to_bytes();
            bytes.put_slice(&fields);
            bytes.put_u32(checksum(key, offset, &fields));
        }
        let file = open_writable(dir, key, &path)?;
        // Writing it again would give each sync a second page.
        let (header, mut stored) = (header(key), [0; SLOT_BYTES]);
        if file.read_at(&mut stored, 0).is_err() || stored != *header {
            file.write_at(&[&header], 0)?;
        }
        file.write_at(&[&bytes], file_offset(span.start))?;
    }
    Ok(())
}

fn open_writable(dir: &Directory, key: QueueKey, path: &Path) -> io::Result<Box<dyn DiskFile>> {
    match dir.disk.open_writable(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            dir.disk.create_dir_unsynced(&queue_dir(dir, key))?;
            dir.disk.open_writable(path)
        }
        other => other,
    }
}

/// Makes these stretches of queues durable.
pub fn sync(dir: &Directory, written: &[(QueueKey, Range<u64>)]) -> io::Result<()> {
    // An error there may be about another program's file.
    if written.len() > MAX_QUEUES_SYNCED_SINGLY && dir.disk.sync_all(&topics_dir(dir)).is_ok() {
        return Ok(());
    }
    let mut parents = BTreeSet::new();
    for (key, offsets) in written {
        for (path, _) in spans(dir, *key, offsets.clone()) {
            // If someone has removed the files, the next read has them rebuilt.
            open_writable(dir, *key, &path)?.sync()?;
            parents.extend(path.ancestors().skip(1).take(3).map(Path::to_owned));
        }
    }
    parents.iter().try_for_each(|it| dir.disk.sync_dir(it))
}

pub fn read(
    dir: &Directory,
    reach: Reach,
    key: QueueKey,
    offsets: Range<u64>,
) -> io::Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for (path, span) in spans(dir, key, offsets) {
        let file: Arc<dyn DiskFile> = dir.disk.open(&path)?.into();
        let mut bytes = vec![0; (span.end - span.start) as usize * SLOT_BYTES];
        let offset = file_offset(span.start);
        match (reach == Reach::Memory).then(|| file.read_cached(&mut bytes, offset)) {
            Some(Ok(())) => {}
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            _ => file.read_at(&mut bytes, offset)?,
        }
        dir.open_files.keep(file_name(key, span.start), file);
        slots.extend(decode(key, span.start, &bytes).map_err(|offset| {
            let path = path.display();
            invalid_data(format!(
                "{path}: the slot of offset {offset} fails its checksum"
            ))
        })?);
    }
    Ok(slots)
}

/// The first slots of `offsets`, if they can be had without waiting.
pub fn read_cached(dir: &Directory, key: QueueKey, offsets: Range<u64>) -> Option<Vec<Slot>> {
    let file = dir.open_files.get(file_name(key, offsets.start))?;
    let count = (offsets.end - offsets.start).min(SLOTS_PER_FILE - offsets.start % SLOTS_PER_FILE);
    let mut bytes = vec![0; count as usize * SLOT_BYTES];
    file.read_cached(&mut bytes, file_offset(offsets.start))
        .ok()?;
    decode(key, offsets.start, &bytes).ok()
}

fn file_name(queue: QueueKey, offset: u64) -> FileName {
    let first = offset - offset % SLOTS_PER_FILE;
    FileName::Slots { queue, first }
}

/// Fails with the offset of a damaged slot.
fn decode(key: QueueKey, first: u64, bytes: &[u8]) -> Result<Vec<Slot>, u64> {
    let stored = bytes.as_chunks::<SLOT_BYTES>().0;
    let mut slots = Vec::with_capacity(stored.len());
    for (offset, &[ref fields @ .., a, b, c, d]) in (first..).zip(stored) {
        if checksum(key, offset, fields) != u32::from_be_bytes([a, b, c, d]) {
            return Err(offset);
        }
        slots.push(Slot::from_bytes(fields));
    }
    Ok(slots)
}

/// Checks that the last file for `offsets` is there, is ours and reaches far enough. Damage to
/// earlier ones is left for a read to find, so that a start takes no longer as they add up.
pub fn check(dir: &Directory, key: QueueKey, offsets: Range<u64>) -> io::Result<()> {
    if let Some((path, span)) = spans(dir, key, offsets).pop() {
        let mut stored = [0; SLOT_BYTES];
        dir.disk.open(&path)?.read_at(&mut stored, 0)?;
        if stored != *header(key) {
            return Err(invalid_data(format!(
                "{}: the header is damaged",
                path.display()
            )));
        }
        read(dir, Reach::Disk, key, span.end - 1..span.end)?;
    }
    Ok(())
}

/// Reads all of `offsets`, a file at a time.
pub fn verify(dir: &Directory, key: QueueKey, offsets: Range<u64>) -> io::Result<()> {
    for (_, span) in spans(dir, key, offsets) {
        check(dir, key, span.clone())?;
        read(dir, Reach::Disk, key, span)?;
    }
    Ok(())
}

/// Removes the files that hold only offsets below `floor`.
pub fn remove_below(dir: &Directory, key: QueueKey, floor: u64) -> io::Result<()> {
    if floor < SLOTS_PER_FILE {
        return Ok(());
    }
    let queue = queue_dir(dir, key);
    let firsts = match list_numbered(&*dir.disk, &queue, "slots") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other?,
    };
    let mut expired = firsts
        .into_iter()
        .filter(|&first| first <= floor - SLOTS_PER_FILE);
    expired.try_for_each(|first| dir.disk.remove(&queue.join(numbered(first, "slots"))))
}
