//! Consume queues: one index per queue, from queue offset to record in the log.
//!
//! Invariant: a slot points only at a committed record, because only apply adds slots.
//!
//! New slots stay in memory until a background write, so apply does no I/O and a send never
//! waits for an index. After a crash, replay writes the same slots again.

mod files;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::files::verify;

use super::Directory;
use super::log::{Extent, Position, Reach, is_damage};
use crate::env::blocking;

/// Topic ids are never reused, and keep clients' names out of paths.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct QueueKey {
    pub topic_id: u64,
    pub queue_id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub extent: Extent,
    pub tag_hash: i32,
}

impl Slot {
    pub const BYTES: usize = 20;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut rest = &mut bytes[..];
        rest.put_u64(self.extent.position.0);
        rest.put_u32(self.extent.len);
        rest.put_i32(self.tag_hash);
        rest.put_u32(self.extent.crc);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let mut rest = &bytes[..];
        let (position, len) = (Position(rest.get_u64()), rest.get_u32());
        let (tag_hash, crc) = (rest.get_i32(), rest.get_u32());
        let extent = Extent { position, len, crc };
        Self { extent, tag_hash }
    }
}

pub struct ConsumeQueues {
    dir: Arc<Directory>,
    inner: Mutex<Inner>,
    damage_found: Notify,
}

#[derive(Default)]
struct Inner {
    /// Only queues with slots that are not yet synced.
    dirty: HashMap<QueueKey, Dirty>,
    unwritten: usize,
    damaged: BTreeSet<QueueKey>,
}

struct Dirty {
    /// Written to the files but not synced. `unwritten` follows it.
    unsynced: Range<u64>,
    unwritten: Vec<Slot>,
}

impl ConsumeQueues {
    /// Blocks.
    pub fn open(dir: Arc<Directory>) -> io::Result<Arc<Self>> {
        dir.disk.create_dir(&files::topics_dir(&dir))?;
        let inner = Mutex::default();
        Ok(Arc::new(Self {
            dir,
            inner,
            damage_found: Notify::new(),
        }))
    }

    /// Checks that the files reach the end of `offsets`. Blocks.
    pub fn check(&self, key: QueueKey, offsets: Range<u64>) -> io::Result<()> {
        files::check(&self.dir, key, offsets)
    }

    /// Adds slots, each at the next offset of its queue.
    pub fn push(&self, slots: &[(QueueKey, u64, Slot)]) {
        let mut inner = self.inner.lock();
        inner.unwritten += slots.len();
        for run in slots.chunk_by(|a, b| a.0 == b.0) {
            let (key, offset, _) = run[0];
            let dirty = inner.dirty.entry(key).or_insert_with(|| Dirty {
                unsynced: offset..offset,
                unwritten: Vec::new(),
            });
            dirty.unwritten.extend(run.iter().map(|&(.., slot)| slot));
        }
    }

    pub fn unwritten(&self) -> usize {
        self.inner.lock().unwritten
    }

    /// How many queues have grown since they were synced.
    pub fn grown(&self) -> usize {
        self.inner.lock().dirty.len()
    }

    /// The first slots of `offsets`, which is not empty and has been pushed.
    pub async fn read(
        self: &Arc<Self>,
        reach: Reach,
        key: QueueKey,
        mut offsets: Range<u64>,
    ) -> io::Result<Vec<Slot>> {
        let in_memory = self.read_memory(key, &mut offsets);
        if let Some(slots) =
            in_memory.or_else(|| files::read_cached(&self.dir, key, offsets.clone()))
        {
            return Ok(slots);
        }
        let queues = self.clone();
        blocking(move || queues.read_files(reach, key, offsets)).await
    }

    /// One slot for each of `offsets`. Blocks.
    pub fn read_all(&self, key: QueueKey, offsets: Range<u64>) -> io::Result<Vec<Slot>> {
        let mut slots = Vec::new();
        loop {
            let mut rest = offsets.start + slots.len() as u64..offsets.end;
            if rest.is_empty() {
                return Ok(slots);
            }
            slots.extend(match self.read_memory(key, &mut rest) {
                Some(more) if more.is_empty() => {
                    return Err(io::Error::other("the queue has been replaced"));
                }
                Some(more) => more,
                None => self.read_files(Reach::Disk, key, rest)?,
            });
        }
    }

    /// If the first of `offsets` is not in memory, shortens them to those in the files.
    fn read_memory(&self, key: QueueKey, offsets: &mut Range<u64>) -> Option<Vec<Slot>> {
        let inner = self.inner.lock();
        let dirty = inner.dirty.get(&key)?;
        let Some(skipped) = offsets.start.checked_sub(dirty.unsynced.end) else {
            offsets.end = offsets.end.min(dirty.unsynced.end);
            return None;
        };
        let slots = dirty.unwritten.iter().skip(skipped as usize);
        Some(
            slots
                .take((offsets.end - offsets.start) as usize)
                .copied()
                .collect(),
        )
    }

    fn read_files(
        &self,
        reach: Reach,
        key: QueueKey,
        offsets: Range<u64>,
    ) -> io::Result<Vec<Slot>> {
        files::read(&self.dir, reach, key, offsets).map_err(|error| {
            if !is_damage(&error) {
                return error;
            }
            self.inner.lock().damaged.insert(key);
            self.damage_found.notify_one();
            let text = format!("{error}; the queue is being rebuilt from the log");
            io::Error::new(error.kind(), text)
        })
    }

    /// Waits until reads have met damage, and returns the queues that have it.
    pub async fn take_damaged(&self) -> BTreeSet<QueueKey> {
        loop {
            let damaged = std::mem::take(&mut self.inner.lock().damaged);
            if !damaged.is_empty() {
                return damaged;
            }
            self.damage_found.notified().await;
        }
    }

    /// Moves slots from memory to the files. Blocks, like the methods below; call one at a time.
    pub fn write(&self) -> io::Result<()> {
        for key in self.dirty_keys() {
            let (first, slots) = match self.inner.lock().dirty.get(&key) {
                Some(dirty) if !dirty.unwritten.is_empty() => {
                    (dirty.unsynced.end, dirty.unwritten.clone())
                }
                _ => continue,
            };
            files::write(&self.dir, key, first, &slots)?;
            let mut inner = self.inner.lock();
            inner.unwritten -= slots.len();
            if let Some(dirty) = inner.dirty.get_mut(&key) {
                dirty.unsynced.end += slots.len() as u64;
                dirty.unwritten = dirty.unwritten.split_off(slots.len());
            }
        }
        Ok(())
    }

    /// Makes every slot pushed before the call durable.
    pub fn sync(&self) -> io::Result<()> {
        self.write()?;
        let mut written: Vec<_> = (self.inner.lock().dirty.iter())
            .map(|(&key, dirty)| (key, dirty.unsynced.clone()))
            .filter(|(_, offsets)| !offsets.is_empty())
            .collect();
        written.sort_by_key(|&(key, _)| key);
        files::sync(&self.dir, &written)?;
        let mut inner = self.inner.lock();
        for (key, offsets) in written {
            match inner.dirty.get_mut(&key) {
                Some(dirty) if !dirty.unwritten.is_empty() => dirty.unsynced.start = offsets.end,
                _ => drop(inner.dirty.remove(&key)),
            }
        }
        Ok(())
    }

    /// Durably writes slots that were pushed before.
    pub fn overwrite(&self, key: QueueKey, first: u64, slots: &[Slot]) -> io::Result<()> {
        files::write(&self.dir, key, first, slots)?;
        files::sync(&self.dir, &[(key, first..first + slots.len() as u64)])
    }

    pub fn remove_below(&self, key: QueueKey, floor: u64) -> io::Result<()> {
        files::remove_below(&self.dir, key, floor)
    }

    /// Forgets the slots and removes the files of the topics that `gone` selects.
    pub fn remove_topics(&self, gone: impl Fn(u64) -> bool) -> io::Result<()> {
        {
            let mut inner = self.inner.lock();
            inner.dirty.retain(|key, _| !gone(key.topic_id));
            inner.unwritten = inner
                .dirty
                .values()
                .map(|dirty| dirty.unwritten.len())
                .sum();
        }
        let topics = files::topics_dir(&self.dir);
        self.dir.disk.create_dir(&topics)?;
        for name in self.dir.disk.list(&topics)? {
            if name.parse().is_ok_and(&gone) {
                self.dir.disk.remove(&topics.join(name))?;
            }
        }
        Ok(())
    }

    fn dirty_keys(&self) -> Vec<QueueKey> {
        let mut keys: Vec<_> = self.inner.lock().dirty.keys().copied().collect();
        keys.sort();
        keys
    }
}
