//! The `marks` file, which tells recovery how far the log was synced and committed.
//!
//! Two slots are written in turn, so a torn write leaves the other. A mark may lag behind
//! the truth but never runs ahead of it.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::frame::Position;
use crate::codec::invalid_data;
use crate::env::{Disk, DiskFile};
use crate::store::small_file::SmallFile;

/// A page each, so that no sector holds both.
const SLOT_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub synced: Position,
    /// At most `synced`.
    pub committed: Position,
}

#[derive(Serialize, Deserialize)]
struct Slot {
    sequence: u64,
    marks: Marks,
}

impl SmallFile for Slot {
    const MAGIC: [u8; 4] = *b"KMRK";
}

pub struct MarksFile {
    file: Box<dyn DiskFile>,
    sequence: u64,
    /// `None` if neither slot could be read.
    pub saved: Option<Marks>,
}

impl MarksFile {
    pub fn open(disk: &dyn Disk, root: &Path) -> io::Result<Self> {
        let file = disk.open_writable(&root.join("marks"))?;
        let newest = newest_slot(&*file);
        Ok(Self {
            sequence: newest.as_ref().map_or(0, |slot| slot.sequence),
            saved: newest.map(|slot| slot.marks),
            file,
        })
    }

    /// Opens nothing for writing.
    pub fn read(disk: &dyn Disk, root: &Path) -> io::Result<Marks> {
        let path = root.join("marks");
        let unreadable = || invalid_data(format!("{}: neither slot is sound", path.display()));
        Ok(newest_slot(&*disk.open(&path)?)
            .ok_or_else(unreadable)?
            .marks)
    }

    pub fn save(&mut self, marks: Marks) -> io::Result<()> {
        // A higher mark left in the other slot would come back if this one were damaged.
        let lowers = self.saved.is_none_or(|saved| marks.synced < saved.synced);
        for _ in 0..=u8::from(lowers) {
            self.sequence = self.sequence.wrapping_add(1);
            let sequence = self.sequence;
            let mut bytes = Slot { sequence, marks }.to_bytes();
            bytes.insert(0, bytes.len() as u8);
            bytes.resize(64, 0);
            self.file.write_at(&[&bytes], sequence % 2 * SLOT_BYTES)?;
            self.file.sync()?;
        }
        self.saved = Some(marks);
        Ok(())
    }
}

fn newest_slot(file: &dyn DiskFile) -> Option<Slot> {
    let read = |slot: u64| {
        let mut bytes = [0; 64];
        file.read_at(&mut bytes, slot * SLOT_BYTES).ok()?;
        let (&len, content) = bytes.split_first()?;
        Slot::from_bytes(content.get(..len.into())?).ok()
    };
    (0..2).filter_map(read).max_by_key(|slot| slot.sequence)
}
